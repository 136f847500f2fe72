"""Holding a control rate."""

import time
from typing import Any

import numpy as np


class Ticker:
    """Waits for evenly spaced deadlines, and remembers how late it was for each.

    After a missed one the deadlines start anew, since catching up would send the robot a burst of actions.
    """

    def __init__(self, control_hz: float) -> None:
        self._period = 1 / control_hz
        self._deadline: float | None = None
        self._lateness: list[float] = []
        self._missed = 0

    def restart(self) -> None:
        """Count the next deadlines from the end of the coming step, which waits for an episode's first chunk."""
        self._deadline = None

    def wait(self) -> None:
        """Return at the start of the next step."""
        now = time.perf_counter()
        deadline = (now if self._deadline is None else self._deadline) + self._period
        if now < deadline:
            time.sleep(deadline - now)
        woken_at = time.perf_counter()
        self._lateness.append(max(0.0, woken_at - deadline))
        is_missed = now > deadline or woken_at > deadline + self._period
        self._missed += is_missed
        self._deadline = woken_at if is_missed else deadline

    def summary(self) -> dict[str, Any]:
        """Count the `ticks`, and those `missed` because a step overran. `jitter_ms` is by how much they were late."""
        milliseconds = 1000 * np.array(self._lateness or [0.0])
        median, high, most = np.percentile(milliseconds, [50, 99, 100]).tolist()
        jitter = {"median": median, "p99": high, "most": most}
        return {"ticks": len(self._lateness), "missed": self._missed, "jitter_ms": jitter}
