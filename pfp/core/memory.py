"""How much memory a process may count on."""

import os
from collections.abc import Iterator
from pathlib import Path

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS_ROOT = Path("/sys/fs/cgroup")


def usable_megabytes() -> float:
    """Return this rank's share of the machine's memory, or of its container's or Slurm job's.

    It is the total, and not what is free now, so that what is chosen by it is the same in every run.
    """
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min([installed, *_group_limits()]) / local_ranks / 2**20


def _group_limits() -> Iterator[int]:
    """Yield the limits in bytes of Linux's control groups, version 2 or 1, that hold this process."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            file = _GROUPS_ROOT / controller / folder / ("memory.limit_in_bytes" if controller else "memory.max")
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdecimal():
                yield int(limit)
