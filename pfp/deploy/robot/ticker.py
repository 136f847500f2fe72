"""Holding a control rate, and noticing a loop that cannot."""

from array import array
from typing import Any

import numpy as np

from pfp.core.errors import PfpError
from pfp.deploy.robot.clock import Clock

# In periods.
_HARMLESS_OVERRUN = 0.1
_FORGIVEN_IF_ON_TIME = 0.25


class Ticker:
    """Waits for evenly spaced deadlines, and remembers how late it was for each.

    After a missed one the deadlines start anew, since catching up would send the robot a burst of actions.

    Args:
        patience: The seconds that it may fall behind before the loop counts as too slow.
    """

    def __init__(self, clock: Clock, control_hz: float, patience: float) -> None:
        self._clock = clock
        self._period = 1 / control_hz
        self._patience = patience
        self._lateness = array("f")
        self._missed = 0
        self.restart()

    def restart(self) -> None:
        """Count the next deadlines from the end of the coming step, which waits for an episode's first chunk."""
        self._deadline: float | None = None
        self._behind = 0.0
        self._has_overrun = False

    def wait(self, policy_seconds: float = 0.0) -> None:
        """Return at the start of the next step. `policy_seconds` of the last one were spent waiting for its action."""
        now = self._clock.now()
        deadline = (now if self._deadline is None else self._deadline) + self._period
        self._note_overrun(now - deadline, policy_seconds)
        if now < deadline:
            self._clock.sleep(deadline - now)
        woken_at = self._clock.now()
        self._lateness.append(max(0.0, woken_at - deadline))
        is_missed = now > deadline or woken_at > deadline + self._period
        self._missed += is_missed
        self._deadline = woken_at if is_missed else deadline

    def _note_overrun(self, overrun: float, policy_seconds: float) -> None:
        """A pause for a chunk is no slow loop, since the robot stands still in it. A pause in every step is one."""
        counted = overrun if self._has_overrun else overrun - policy_seconds
        self._has_overrun = overrun > 0
        change = counted - _HARMLESS_OVERRUN * self._period if counted > 0 else -_FORGIVEN_IF_ON_TIME * self._period
        self._behind = max(0.0, self._behind + change)
        if self._behind > self._patience:
            seconds = self._period + overrun
            raise PfpError(
                f"The loop cannot keep its {1 / self._period:g} Hz: its last step took {1000 * seconds:.0f} ms, "
                f"{1000 * policy_seconds:.0f} of them in the policy. Speed that up. A robot without speeds may be "
                f"driven more slowly than it was recorded, as with control_hz={0.8 / seconds:.2g}."
            )

    def summary(self) -> dict[str, Any]:
        """Count the `ticks`, and those `missed` because a step overran. `jitter_ms` is by how much they were late."""
        milliseconds = 1000 * np.array(self._lateness or [0.0])
        median, high, most = np.percentile(milliseconds, [50, 99, 100]).tolist()
        jitter = {"median": median, "p99": high, "most": most}
        return {"ticks": len(self._lateness), "missed": self._missed, "jitter_ms": jitter}
