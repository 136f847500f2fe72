"""When things happen in a run. Every duration is turned into batches, so that a run can resume at any step."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pfp.core.errors import PfpError


@dataclass(frozen=True)
class Timetable:
    """The lengths of an epoch and of the whole run, and the intervals, all in batches."""

    epoch: int
    total: int
    save: int
    save_seconds: float  # After this long it saves, whatever the step.
    validation: int
    rollout: int
    bundle: int | None

    def due(self, step: int, interval: int) -> bool:
        """Whatever has an interval also happens after the last batch."""
        return step > 0 and (step % interval == 0 or step == self.total)


def in_batches(setting: str, time: str, batches_per_unit: Mapping[str, float]) -> int:
    """Turn a time such as `2ep` into a number of batches, rounded up."""
    match = re.fullmatch(r"(?P<number>\d*\.?\d+(?:e\d)?) ?(?P<unit>[a-z]+)", time.strip())
    if not match or match["unit"] not in batches_per_unit or float(match["number"]) == 0:
        units = ", ".join(batches_per_unit)
        raise PfpError(f"{setting}={time} must be a number above 0 and a unit ({units}), such as 500ba.")
    batches = float(match["number"]) * batches_per_unit[match["unit"]]
    return max(1, math.ceil(round(batches, 6)))  # Rounded first, or 0.1dur of 30 batches would be 4.


def last_step(state: Any) -> int:
    """Return the step at which a Composer `State` ends. Its `stop_training` moves that to the present step."""
    return int(state.max_duration.value)
