"""The least that an input is divided by.

Scaled to unit spread, an entry that hardly moves would show a network its drift as clearly as others show the task.
That drift differs in each demonstration, so the network can look the actions up by it, and ignore its cameras.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pfp.core.layouts import Layout

_LEAST_ROTATION_SPREAD = 0.1  # Of an entry of a quaternion or a rotation matrix. That is 6 to 12 degrees.
_SHARE_OF_THE_WIDEST = 0.1  # For the axes of a position and for joints, which share their unit.
_SHARE_OF_THE_SIZE = 0.01  # For an entry of unknown meaning, which has only its own size to go by.
_UNIT_TOLERANCE = 1e-3


@dataclass(frozen=True)
class StdFloor:
    """Knows which of the joined vectors' columns are `rotations`, and which groups of them share a unit."""

    rotations: Sequence[slice]
    shared_units: Sequence[slice]

    @classmethod
    def find(cls, layouts: Sequence[Layout], vectors: Tensor) -> "StdFloor":
        """Read the `layouts` of the joined pieces. In (..., size) `vectors`, four plain columns may show a rotation."""
        rotations = []
        shared_units = []
        first_column = 0
        for layout in layouts:
            for part in layout:
                span = slice(first_column + part.start, first_column + part.start + part.size)
                if part.is_absolute_rotation or (part.is_plain and _are_quaternions(vectors[..., span])):
                    rotations.append(span)
                elif part.kind in ("position", "joints"):
                    shared_units.append(span)
            first_column += layout.size
        return cls(rotations, shared_units)

    def __call__(self, centre: Tensor, spread: Tensor) -> Tensor:
        """Return the least spread of each entry, given the (..., size) statistics that were measured."""
        least = _SHARE_OF_THE_SIZE * centre.abs()
        for span in self.rotations:
            least[..., span] = _LEAST_ROTATION_SPREAD
        for span in self.shared_units:
            least[..., span] = _SHARE_OF_THE_WIDEST * spread[..., span].amax(dim=-1, keepdim=True)
        return least


def _are_quaternions(values: Tensor) -> bool:
    lengths = torch.linalg.vector_norm(values, dim=-1)
    return values.shape[-1] == 4 and not ((lengths - 1).abs() > _UNIT_TOLERANCE).any()
