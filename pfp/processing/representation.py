"""A state or action as the network sees it, with no jump between nearby rotations."""

import math

import roma
import torch
from torch import Tensor

from pfp.core.layouts import Layout, Part
from pfp.processing.ranges import Range
from pfp.tensors.rotations import from_matrix, matrix_from_6d, matrix_to_6d, orthonormalize_6d, to_matrix, wrap_angles

_WRAPPED = ("euler", "angle")


class Representation:
    """Between the robot's `layout` and the `inner` one.

    An absolute rotation is 6-D inside. A delta is small, so three numbers hold it without a jump: its own Euler
    angles, wrapped, or else its axis and angle. A lone angle is its cosine and sine.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.inner = Layout.parse([_inner_word(part) for part in layout])

    def encode(self, values: Tensor) -> Tensor:
        """(..., layout.size) to (..., inner.size)."""
        pieces = []
        for part, inner in zip(self.layout, self.inner, strict=True):
            piece = values[..., part.span]
            if part.kind == "angle" and not part.delta:
                radians = piece * (2 * math.pi / part.turn)
                piece = torch.cat([radians.cos(), radians.sin()], dim=-1)
            elif str(part) != str(inner):
                matrix = to_matrix(piece, part)
                piece = roma.rotmat_to_rotvec(matrix) if part.delta else matrix_to_6d(matrix)
            pieces.append(wrap_angles(piece, part) if inner.kind in _WRAPPED else piece)
        return torch.cat(pieces, dim=-1)

    def with_deltas_wrapped(self, values: Tensor) -> Tensor:
        """(..., layout.size), with no delta of an angle that is nearly a whole turn."""
        pieces = [(values[..., part.span], part) for part in self.layout]
        return torch.cat(
            [wrap_angles(own, part) if part.delta and part.kind in _WRAPPED else own for own, part in pieces], dim=-1
        )

    def decode(self, values: Tensor, recorded: Range) -> Tensor:
        """(..., inner.size) to (..., layout.size), with valid rotations written as the `recorded` ones were."""
        pieces = []
        for part, inner in zip(self.layout, self.inner, strict=True):
            piece = values[..., inner.span]
            if part.kind == "angle" and not part.delta:
                angle = torch.atan2(piece[..., 1:], piece[..., :1]) * (part.turn / (2 * math.pi))
                # It was recorded about zero, or from zero to a whole turn.
                middle = (recorded.low[part.span] + recorded.high[part.span]) / 2
                centre = torch.round(middle / (part.turn / 2)) * (part.turn / 2)
                piece = centre + wrap_angles(angle - centre, part)
            elif str(part) != str(inner):
                matrix = roma.rotvec_to_rotmat(piece) if part.delta else matrix_from_6d(piece)
                piece = from_matrix(matrix, part, recorded.low[part.span], recorded.high[part.span])
            elif part.kind == "rot6d":
                piece = orthonormalize_6d(piece)
            pieces.append(piece)
        return torch.cat(pieces, dim=-1)


def _inner_word(part: Part) -> str:
    if part.kind == "angle" and not part.delta:
        return "other:2"
    if part.role != "rotation" or (part.delta and part.kind == "euler"):
        return str(part)
    return "delta_axis_angle" if part.delta else "rot6d"
