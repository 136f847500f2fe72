"""What a process needs to know of the machine and of its parent."""

import ctypes
import gc
import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import resource_tracker

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


def usable_cores() -> int:
    """The cores that this process may count on, once the other ranks on its machine have their share."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def exit_with_parent(parent_id: int) -> None:
    """End this process as soon as `parent_id` is no longer its parent, however the parent went."""

    def watch() -> None:
        while os.getppid() == parent_id:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, name="exit-with-parent", daemon=True).start()


@contextmanager
def starting_workers() -> Iterator[None]:
    """Processes spawned in this block hold back stop signals until they call `become_worker`."""
    resource_tracker.ensure_running()  # Starting it later would unblock them.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def become_worker(parent_id: int) -> None:
    """Leave stop signals, which reach a whole process group or job, to the parent; it must end us with SIGKILL."""
    exit_with_parent(parent_id)
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


def import_for_good(name: str) -> None:
    """Import a large module, and hide all that exists by then from the garbage collector. For pfp's own commands.

    Searching those objects again and again is a quarter of the time that importing Composer and exiting take.
    """
    if name in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        import_module(name)
        gc.freeze()
    finally:
        gc.enable()


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, which can cost a third of a step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
