"""Probability paths from the prior at t = 0 to an action chunk at t = 1, and Euler integration along them."""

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

PRIORS = ("gaussian", "rotations", "line", "near_current", "near_identity")
# The relative size of an integration step, given u = i / steps.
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
def sample_prior(noise: Tensor, kind: str, layout: Layout, current: Tensor | None = None) -> Tensor:
    """Turn standard normal noise into a sample z_0 of the prior.

    Args:
        noise: (b, horizon, layout.size).
        kind: One of `PRIORS`:
            `gaussian` keeps the noise.
            `rotations` makes each 6-D rotation a uniformly random one.
            `line` does too, but puts the positions on a line and holds all else still over the chunk.
            `near_current` rotates each of the agent's rotations by up to ±90° about each axis.
            `near_identity` rotates about a random axis by a standard normal angle, as in PointFlowMatch.
        layout: What the columns mean.
        current: (b, rotation, 6), the agent's rotations. Only `near_current` needs them.

    Returns:
        (b, horizon, layout.size).
    """
    if kind == "gaussian":
        return noise
    pieces = []
    for part in layout:
        piece = noise[..., part.span]
        if kind == "line":
            piece = _line(piece, moves=part.kind == "position")
        if part.is_absolute_rotation and kind == "near_current":
            assert current is not None
            earlier_rotations = sum(rotation.start < part.start for rotation in layout.rotations)
            piece = _randomly_rotated(current[:, earlier_rotations], piece)
        elif part.is_absolute_rotation and kind == "near_identity":
            piece = matrix_to_6d(roma.rotvec_to_rotmat(normalize(piece[..., :3], dim=-1) * piece[..., 3:4]))
        elif part.is_absolute_rotation:
            piece = orthonormalize_6d(piece)  # Gram-Schmidt of Gaussian vectors is a uniformly random rotation.
        pieces.append(piece)
    return torch.cat(pieces, dim=-1)


def _line(noise: Tensor, moves: bool) -> Tensor:
    """Interpolate from the first step of (b, horizon, d) noise to the last, or unless it `moves` stay at the first."""
    progress = torch.linspace(0, 1 if moves else 0, noise.shape[1], device=noise.device)
    return torch.lerp(noise[:, :1], noise[:, -1:], progress[:, None])


def _randomly_rotated(rot6d: Tensor, noise: Tensor) -> Tensor:
    """Rotate (b, 6) rotations by the Euler angles that (b, horizon, 6) normal noise gives, to (b, horizon, 6)."""
    angles = torch.erf(noise[..., :3] / math.sqrt(2)) * math.pi / 2  # Uniform from -π/2 to π/2.
    delta = roma.euler_to_rotmat("xyz", angles)
    return matrix_to_6d(compose(matrix_from_6d(rot6d[:, None]), delta))


class LinearPath:
    """The straight (optimal-transport) path, z_t = (1 - t) z_0 + t z_1.

    A point is a chunk (b, horizon, layout.size), and a velocity is (b, horizon, velocity_layout.size).
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.velocity_layout = layout

    def velocity(self, start: Tensor, end: Tensor) -> Tensor:
        """Return the conditional velocity, z_1 - z_0, which leads from `start` to `end` in unit time."""
        return end - start

    def move(self, point: Tensor, displacement: Tensor) -> Tensor:
        """Apply a displacement, a velocity times a duration. On a manifold this is the exponential map."""
        return point + displacement

    def interpolate(self, start: Tensor, end: Tensor, time: Tensor) -> Tensor:
        """Return z_t on the path from `start` to `end`, at `time` (b,) from 0 to 1."""
        return torch.lerp(start, end, rearrange(time, "b -> b 1 1"))

    def integrate(self, velocity: Callable[[Tensor, Tensor], Tensor], start: Tensor, sizes: Sequence[float]) -> Tensor:
        """Solve dz/dt = velocity(z, t) by Euler steps, and return z_1.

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


class GeodesicPath(LinearPath):
    """6-D rotations follow the SO(3) geodesic R_t = R_0 Exp(t Log(R_0ᵀ R_1)), and all else a straight line.

    A rotation's velocity has 3 columns: its angular velocity in the body frame, Log(R_0ᵀ R_1).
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
                relative = compose(matrix_from_6d(part_start).mT, matrix_from_6d(part_end))
                pieces.append(roma.rotmat_to_rotvec(relative))
            else:
                pieces.append(part_end - part_start)
        return torch.cat(pieces, dim=-1)

    def move(self, point: Tensor, displacement: Tensor) -> Tensor:
        pieces = []
        for part, velocity_part in zip(self.layout, self.velocity_layout, strict=True):
            piece = point[..., part.span]
            change = displacement[..., velocity_part.span]
            if part.is_absolute_rotation:
                rotated = compose(matrix_from_6d(piece), roma.rotvec_to_rotmat(change))
                pieces.append(matrix_to_6d(rotated))
            else:
                pieces.append(piece + change)
        return torch.cat(pieces, dim=-1)

    def interpolate(self, start: Tensor, end: Tensor, time: Tensor) -> Tensor:
        return self.move(start, rearrange(time, "b -> b 1 1") * self.velocity(start, end))
