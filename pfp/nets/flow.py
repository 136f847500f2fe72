"""Integrating a flow from noise at time 0 to data at time 1."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor

from pfp.errors import require_choice, require_count

# The relative size of the step that starts a fraction u of the way through the steps.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda u: 1.0,
    "cosine": lambda u: 1 + math.cos(math.pi * u),
    "exp": lambda u: math.exp(-4 * u),
}


def step_sizes(schedule: str, steps: int) -> list[float]:
    """`steps` sizes that sum to 1."""
    require_choice("model.schedule", schedule, _SCHEDULES)
    require_count("model.steps", steps)
    relative = [_SCHEDULES[schedule](index / steps) for index in range(steps)]
    return [size / sum(relative) for size in relative]


def integrate(velocity: Callable[[Tensor, Tensor], Tensor], start: Tensor, sizes: Sequence[float]) -> Tensor:
    """Euler steps from `start` (B, ...) along `velocity(point, time)`, whose time is (B,)."""
    point, time = start, 0.0
    for size in sizes:
        point = point + size * velocity(point, start.new_full(start.shape[:1], time))
        time += size
    return point
