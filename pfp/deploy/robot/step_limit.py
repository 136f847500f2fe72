"""Keeping a robot's target from jumping."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pfp.control.stillness import Stillness
from pfp.core.errors import PfpError
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.wiring import Wiring
from pfp.geometry.rotations import written_near
from pfp.processing.action_limits import make_valid


class StepLimit:
    """A limit on how far each of an action's targets may be from the last one.

    An episode's first targets are measured from the readings of the same names, where the robot has such and they
    are known to be targets. A delta is its own change, which a Controller already holds near its recorded range.

    Args:
        max_change: In the actions' units, for all columns or as a list. None takes the policy's.

    Attributes:
        limited_steps: How many actions it has changed.
    """

    def __init__(self, facts: PolicyFacts, wiring: Wiring, max_change: float | list[float] | None) -> None:
        self._layout = facts.spec.action_parts
        self._wiring = wiring
        limits = np.array(facts.max_change if max_change is None else max_change)
        is_valid = limits.dtype.kind in "fi" and limits.shape in ((), (self._layout.size,))
        if not is_valid or (max_change is not None and not (limits > 0).all()):
            raise PfpError(f"max_change must be above 0, as one number or {self._layout.size}, but is {max_change}.")
        self._limits = np.broadcast_to(limits, self._layout.size).astype(np.float32)
        self._is_delta = np.concatenate([[part.delta] * part.size for part in self._layout])
        # A gripper is often commanded in another unit than it is read in.
        is_gripper = np.isin(np.arange(self._layout.size), self._layout.by_role().get("gripper", []))
        is_named_position = np.char.endswith(wiring.commands, ".pos")
        self._is_measured = Stillness.of(self._layout, wiring.commands).is_target & (is_named_position | ~is_gripper)
        if max_change is None:
            self._limits[self._is_delta] = np.inf
        self._last: NDArray | None = None
        self.limited_steps = 0

    def restart(self) -> None:
        self._last = None

    def __call__(self, action: NDArray, readings: Mapping[str, Any]) -> NDArray:
        """Limit an (A,) action. `readings` are what the robot's `get_observation` returned."""
        last = self._first_origin(action, readings) if self._last is None else self._last
        origin = np.where(self._is_delta, 0, written_near(last, action, self._layout))
        limited = np.clip(action, origin - self._limits, origin + self._limits).astype(np.float32)
        if not np.array_equal(limited, action):
            self.limited_steps += 1
            limited = np.where(limited == action, action, self._on_its_side_of_the_seam(limited, origin, last))
            parts = [make_valid(torch.from_numpy(limited[part.span]), part.kind) for part in self._layout]
            limited = torch.cat(parts).numpy()
        self._last = limited
        return limited

    def _on_its_side_of_the_seam(self, limited: NDArray, origin: NDArray, last: NDArray) -> NDArray:
        """Write an angle that has not yet wrapped as the `last` one was, or an encoder could be sent -3 ticks.

        `origin` is `last`, moved by whole turns. Angles wrap at a multiple of half a turn.
        """
        written = limited.copy()
        for part in self._layout:
            if part.kind in ("angle", "euler") and not part.delta:
                half_turns = np.floor(np.stack([limited, origin])[:, part.span] / (part.full_turn / 2))
                written[part.span] += np.where(half_turns[0] == half_turns[1], (last - origin)[part.span], 0)
        return written

    def _first_origin(self, action: NDArray, readings: Mapping[str, Any]) -> NDArray:
        origin = np.where(self._is_measured, self._wiring.action(readings, otherwise=action), action)
        for name, value in self._wiring.command(origin).items():
            if not np.isfinite(value):
                raise PfpError(f"The robot's reading of {name!r} is no number, so its first move cannot be limited.")
        return origin
