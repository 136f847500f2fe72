"""A flow from noise at time 0 to an action chunk at time 1: its start, its path, and integration along it."""

import math
from collections.abc import Callable, Sequence

import roma
import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import normalize

from pfp.core.errors import require_choice, require_count
from pfp.core.layouts import Layout
from pfp.tensors.precision import without_autocast
from pfp.tensors.rotations import compose, matrix_from_6d, matrix_to_6d, orthonormalize_6d

NOISES = ("gaussian", "rotations", "line", "near_current", "near_identity")
# The relative size of an integration step, given the share of the steps that come before it.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1.0,
    "cosine": lambda progress: 1 + math.cos(math.pi * progress),
    "exp": lambda progress: math.exp(-4 * progress),
}


def step_sizes(schedule: str, steps: int) -> list[float]:
    """Divide the time from 0 to 1 into `steps` steps. With `cosine` and `exp`, they shrink towards the end."""
    require_choice("model.schedule", schedule, _SCHEDULES)
    require_count("model.steps", steps)
    relative_sizes = [_SCHEDULES[schedule](step / steps) for step in range(steps)]
    total = sum(relative_sizes)
    return [size / total for size in relative_sizes]


@without_autocast()
def shape_noise(draws: Tensor, kind: str, layout: Layout, current: Tensor | None = None) -> Tensor:
    """Turn standard normal draws into the start of a flow.

    Args:
        draws: (b, horizon, layout.size).
        kind: One of `NOISES`:
            `gaussian` keeps the draws.
            `rotations` makes each 6-D rotation a uniformly random one.
            `line` does too, but puts the positions on a line and holds all else still over the chunk.
            `near_current` turns each of the agent's rotations by up to a quarter turn about each axis.
            `near_identity` turns about a random axis by a standard normal angle, as in PointFlowMatch.
        layout: What the columns mean.
        current: (b, rotation, 6), the agent's rotations. Only `near_current` needs them.

    Returns:
        (b, horizon, layout.size).
    """
    if kind == "gaussian":
        return draws
    pieces = []
    for part in layout:
        piece = draws[..., part.span]
        if kind == "line":
            piece = _along_a_line(piece, moves=part.kind == "position")
        if part.is_absolute_rotation and kind == "near_current":
            assert current is not None
            earlier_rotations = sum(rotation.start < part.start for rotation in layout.rotations)
            piece = _turned_at_random(current[:, earlier_rotations], piece)
        elif part.is_absolute_rotation and kind == "near_identity":
            piece = matrix_to_6d(roma.rotvec_to_rotmat(normalize(piece[..., :3], dim=-1) * piece[..., 3:4]))
        elif part.is_absolute_rotation:
            piece = orthonormalize_6d(piece)  # Of normal draws, this is a uniformly random rotation.
        pieces.append(piece)
    return torch.cat(pieces, dim=-1)


def _along_a_line(draws: Tensor, moves: bool) -> Tensor:
    """Go evenly from the first step of (b, horizon, d) draws to the last, or unless it `moves` stay at the first."""
    progress = torch.linspace(0, 1 if moves else 0, draws.shape[1], device=draws.device)
    return torch.lerp(draws[:, :1], draws[:, -1:], progress[:, None])


def _turned_at_random(rot6d: Tensor, draws: Tensor) -> Tensor:
    """Turn (b, 6) rotations by the Euler angles that (b, horizon, 6) normal draws give, to (b, horizon, 6)."""
    angles = torch.erf(draws[..., :3] / math.sqrt(2)) * math.pi / 2  # Uniform from -π/2 to π/2.
    turn = roma.euler_to_rotmat("xyz", angles)
    return matrix_to_6d(compose(matrix_from_6d(rot6d[:, None]), turn))


class Lines:
    """Straight paths, x(t) = (1 - t) x0 + t x1.

    A point is a chunk (b, horizon, layout.size), and a velocity is (b, horizon, velocity_layout.size).
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.velocity_layout = layout

    def velocity(self, start: Tensor, end: Tensor) -> Tensor:
        """Compute the constant velocity that leads from `start` to `end` in unit time."""
        return end - start

    def move(self, point: Tensor, displacement: Tensor) -> Tensor:
        """Move a point by a displacement, which is a velocity times a duration."""
        return point + displacement

    def between(self, start: Tensor, end: Tensor, time: Tensor) -> Tensor:
        """Find the point of the path from `start` to `end` at `time` (b,), from 0 to 1."""
        return torch.lerp(start, end, rearrange(time, "b -> b 1 1"))

    def integrate(self, velocity: Callable[[Tensor, Tensor], Tensor], start: Tensor, sizes: Sequence[float]) -> Tensor:
        """Follow a velocity field by Euler steps, and return the point where they end.

        Args:
            velocity: Gives the velocity at a point and a time (b,).
            start: The point at time 0.
            sizes: The duration of each step.
        """
        point = start
        time = 0.0
        for step_size in sizes:
            times = start.new_full(start.shape[:1], time)
            point = self.move(point, step_size * velocity(point, times))
            time += step_size
        return point


class Geodesics(Lines):
    """Paths on which 6-D rotations stay on SO(3), R(t) = R0 Exp(t Log(R0ᵀ R1)), and all else moves in a line.

    A rotation's velocity has 3 columns: its angular velocity in its own frame.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        velocity_words = ["axis_angle" if part.is_absolute_rotation else str(part) for part in layout]
        self.velocity_layout = Layout.parse(velocity_words)

    def velocity(self, start: Tensor, end: Tensor) -> Tensor:
        pieces = []
        for part in self.layout:
            part_start = start[..., part.span]
            part_end = end[..., part.span]
            if part.is_absolute_rotation:
                turn = compose(matrix_from_6d(part_start).mT, matrix_from_6d(part_end))
                pieces.append(roma.rotmat_to_rotvec(turn))
            else:
                pieces.append(part_end - part_start)
        return torch.cat(pieces, dim=-1)

    def move(self, point: Tensor, displacement: Tensor) -> Tensor:
        pieces = []
        for part, velocity_part in zip(self.layout, self.velocity_layout, strict=True):
            piece = point[..., part.span]
            change = displacement[..., velocity_part.span]
            if part.is_absolute_rotation:
                turned = compose(matrix_from_6d(piece), roma.rotvec_to_rotmat(change))
                pieces.append(matrix_to_6d(turned))
            else:
                pieces.append(piece + change)
        return torch.cat(pieces, dim=-1)

    def between(self, start: Tensor, end: Tensor, time: Tensor) -> Tensor:
        return self.move(start, rearrange(time, "b -> b 1 1") * self.velocity(start, end))
