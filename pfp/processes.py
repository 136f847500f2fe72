"""What a process needs to know of the machine and of its parent."""

import ctypes
import os
import platform
import signal
import threading
import time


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


def become_worker(parent_id: int) -> None:
    """Leave stop signals, which reach a whole process group or job, to the parent; it must end us with SIGKILL."""
    exit_with_parent(parent_id)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, which can cost a third of a step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
