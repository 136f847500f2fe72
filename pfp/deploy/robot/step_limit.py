"""Keeping a robot's target from jumping."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.wiring import Wiring
from pfp.processing.action_limits import make_valid


class StepLimit:
    """A limit on how far each of an action's targets may be from the last one.

    An episode's first targets are measured from the readings of the same names, where the robot has such. A delta is
    its own change, and a Controller already holds it near its recorded range.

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
        if max_change is None:
            self._limits[self._is_delta] = np.inf
        self._last: NDArray | None = None
        self.limited_steps = 0

    def restart(self) -> None:
        self._last = None

    def __call__(self, action: NDArray, readings: Mapping[str, Any]) -> NDArray:
        """Limit an (A,) action. `readings` are what the robot's `get_observation` returned."""
        last = self._wiring.action(readings, otherwise=action) if self._last is None else self._last
        origin = np.where(self._is_delta, 0, self._written_near(last, action))
        limited = np.clip(action, origin - self._limits, origin + self._limits).astype(np.float32)
        if not np.array_equal(limited, action):
            self.limited_steps += 1
            parts = [make_valid(torch.from_numpy(limited[part.span]), part.kind) for part in self._layout]
            limited = torch.cat(parts).numpy()
        self._last = limited
        return limited

    def _written_near(self, last: NDArray, action: NDArray) -> NDArray:
        """Write each rotation of `last` in the way nearest to the action's. A whole turn, or a sign, is no change."""
        near = last.copy()
        for part in self._layout:
            if part.kind in ("angle", "euler"):
                near[part.span] += part.full_turn * np.round((action - last)[part.span] / part.full_turn)
            elif part.kind == "quaternion" and last[part.span] @ action[part.span] < 0:
                near[part.span] *= -1
            elif part.kind == "axis_angle" and (angle := np.linalg.norm(last[part.span])):
                other_way = last[part.span] * (1 - 2 * np.pi / angle)
                near[part.span] = min(last[part.span], other_way, key=lambda way: np.abs(way - action[part.span]).max())
        return near
