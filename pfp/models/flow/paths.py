"""A flow from noise at time 0 to an action chunk at time 1: its start, its path, and integration along it."""

import math
from collections.abc import Callable, Sequence

import roma
import torch
from torch import Tensor

from pfp.core.errors import require_choice, require_count
from pfp.core.layouts import Layout
from pfp.tensors.precision import without_autocast
from pfp.tensors.rotations import compose, matrix_from_6d, matrix_to_6d, orthonormalize_6d

NOISES = ("gaussian", "rotations", "line", "near_current")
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


@without_autocast()
def shape_noise(draws: Tensor, kind: str, layout: Layout, current: Tensor | None = None) -> Tensor:
    """Standard normal `draws` (B, H, layout.size) to the start of a flow, of one of the `NOISES`.

    `near_current` takes the agent's rotations as `current` (B, rotations, 6).
    """
    if kind == "gaussian":
        return draws
    shares = torch.linspace(0, 1, draws.shape[1], device=draws.device)[:, None]
    pieces = []
    for part in layout:
        piece = draws[..., part.span]
        if kind == "line":
            piece = torch.lerp(piece[:, :1], piece[:, -1:], shares if part.kind == "position" else 0 * shares)
        if part in layout.rotations and kind == "near_current":
            assert current is not None
            turn = roma.euler_to_rotmat("xyz", torch.erf(piece[..., :3] / math.sqrt(2)) * math.pi / 2)
            piece = matrix_to_6d(compose(matrix_from_6d(current[:, None, layout.rotations.index(part)]), turn))
        elif part in layout.rotations:
            piece = orthonormalize_6d(piece)  # Of normal draws, this is a uniformly random rotation.
        pieces.append(piece)
    return torch.cat(pieces, dim=-1)


class Lines:
    """Straight paths between points (B, H, layout.size). A velocity has the columns of `velocity_layout`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = self.velocity_layout = layout

    def velocity(self, start: Tensor, end: Tensor) -> Tensor:
        """The one that leads from `start` to `end` in unit time."""
        return end - start

    def move(self, point: Tensor, displacement: Tensor) -> Tensor:
        return point + displacement

    def between(self, start: Tensor, end: Tensor, time: Tensor) -> Tensor:
        """The point at (B,) `time`."""
        return torch.lerp(start, end, time[:, None, None])

    def integrate(self, velocity: Callable[[Tensor, Tensor], Tensor], start: Tensor, sizes: Sequence[float]) -> Tensor:
        """Euler steps from `start` along `velocity(point, time)`, whose time is (B,)."""
        point, time = start, 0.0
        for size in sizes:
            point = self.move(point, size * velocity(point, start.new_full(start.shape[:1], time)))
            time += size
        return point


class Geodesics(Lines):
    """The 6-D rotations follow R0 Exp(t Log(R0ᵀ R1)) on SO(3), at an angular velocity in their own frame."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.velocity_layout = Layout.parse(
            ["axis_angle" if part in layout.rotations else str(part) for part in layout]
        )

    def velocity(self, start: Tensor, end: Tensor) -> Tensor:
        pieces = []
        for part in self.layout:
            first, last = start[..., part.span], end[..., part.span]
            if part in self.layout.rotations:
                pieces.append(roma.rotmat_to_rotvec(compose(matrix_from_6d(first).mT, matrix_from_6d(last))))
            else:
                pieces.append(last - first)
        return torch.cat(pieces, dim=-1)

    def move(self, point: Tensor, displacement: Tensor) -> Tensor:
        pieces = []
        for part, moving in zip(self.layout, self.velocity_layout, strict=True):
            piece, change = point[..., part.span], displacement[..., moving.span]
            if part in self.layout.rotations:
                pieces.append(matrix_to_6d(compose(matrix_from_6d(piece), roma.rotvec_to_rotmat(change))))
            else:
                pieces.append(piece + change)
        return torch.cat(pieces, dim=-1)

    def between(self, start: Tensor, end: Tensor, time: Tensor) -> Tensor:
        return self.move(start, time[:, None, None] * self.velocity(start, end))
