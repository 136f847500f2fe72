"""Setting up pfp's processes: their share of the cores, their signals, their memory, and ending with their parent."""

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
_PARENT_POLL_SECONDS = 0.1

# The options of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_FREE_BYTES = 2**30
_LARGEST_HEAP_ALLOCATION_BYTES = (2**25, 2**27)  # Older versions refuse the second, and keep the first.

_is_command = threading.Event()


def usable_cores() -> int:
    """Count the cores that this process may use, once the other ranks on its machine have their share."""
    # os.process_cpu_count does this from Python 3.13 on. psutil's cpu_affinity is missing on macOS too.
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, cores // local_ranks)


def exit_with_parent(parent_id: int) -> None:
    """End this process as soon as `parent_id` is no longer its parent, even if that was killed.

    It polls, because multiprocessing.parent_process() is None in a rank that a launcher started, and psutil counts a
    killed parent as running until something reaps it.
    """

    def watch_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, name="exit-with-parent", daemon=True).start()


@contextmanager
def starting_workers() -> Iterator[None]:
    """Make processes that are spawned in this block hold back stop signals until they call `become_worker`.

    A worker's initializer alone would run too late: a signal could end the worker during its imports. Nor do they run
    the program's main module again, as they otherwise would, so a script that calls pfp needs no main guard.
    """
    resource_tracker.ensure_running()  # If it started inside the block, it would unblock the signals.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    main_module = vars(sys.modules["__main__"])
    origin: dict[str, object] = {name: main_module[name] for name in ("__file__", "__spec__") if name in main_module}
    main_module.update(dict.fromkeys(origin))  # multiprocessing finds the module by these.
    try:
        yield
    finally:
        main_module.update(origin)
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def become_worker(parent_id: int) -> None:
    """Ignore stop signals from now on, and end when the parent does.

    Ctrl-C and schedulers signal every process of a job, but the parent needs its workers until it has saved. It must
    therefore end them with SIGKILL.
    """
    exit_with_parent(parent_id)
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


def own_this_process() -> None:
    """Say that the process is one of pfp's commands, and not a program that calls pfp."""
    _is_command.set()


@contextmanager
def freezing_imports() -> Iterator[None]:
    """Collect no garbage in this block. In a command, then exempt all existing objects from its collection.

    Searching those objects again and again is a quarter of the time that importing Composer and exiting take.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
        if _is_command.is_set():
            gc.freeze()
    finally:
        gc.enable()


def import_and_freeze(name: str) -> None:
    """Import a large module under `freezing_imports`."""
    if name not in sys.modules:
        with freezing_imports():
            import_module(name)


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, which can cost a third of a step on a CPU.

    Python does not wrap mallopt, and glibc reads the matching environment variables only as a process starts.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
    for size in _LARGEST_HEAP_ALLOCATION_BYTES:
        libc.mallopt(_M_MMAP_THRESHOLD, size)
