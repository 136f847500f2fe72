"""A state or action as the network sees it, with no jump between nearby rotations."""

import roma
import torch
from torch import Tensor

from pfp.nets.ranges import Range
from pfp.nets.rotations import from_matrix, matrix_from_6d, matrix_to_6d, orthonormalize_6d, to_matrix, wrap_angles
from pfp.spec import Layout, Part


class Representation:
    """Between the robot's `layout` and the `inner` one.

    An absolute rotation is 6-D inside. A delta is small, so three numbers hold it without a jump: its own Euler
    angles, wrapped, or else its axis and angle.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.inner = Layout.parse([_inner_word(part) for part in layout])

    def encode(self, values: Tensor) -> Tensor:
        """(..., layout.size) to (..., inner.size)."""
        pieces = []
        for part, inner in zip(self.layout, self.inner, strict=True):
            piece = values[..., part.span]
            if str(part) != str(inner):
                matrix = to_matrix(piece, part)
                piece = roma.rotmat_to_rotvec(matrix) if part.delta else matrix_to_6d(matrix)
            pieces.append(wrap_angles(piece, part) if inner.kind == "euler" else piece)
        return torch.cat(pieces, dim=-1)

    def with_deltas_wrapped(self, values: Tensor) -> Tensor:
        """(..., layout.size), with no `delta_euler` that is nearly a whole turn."""
        pieces = [(values[..., part.span], part) for part in self.layout]
        return torch.cat(
            [wrap_angles(own, part) if part.delta and part.kind == "euler" else own for own, part in pieces], dim=-1
        )

    def decode(self, values: Tensor, recorded: Range) -> Tensor:
        """(..., inner.size) to (..., layout.size), with valid rotations written as the `recorded` ones were."""
        pieces = []
        for part, inner in zip(self.layout, self.inner, strict=True):
            piece = values[..., inner.span]
            if str(part) != str(inner):
                matrix = roma.rotvec_to_rotmat(piece) if part.delta else matrix_from_6d(piece)
                piece = from_matrix(matrix, part, recorded.low[part.span], recorded.high[part.span])
            elif part.kind == "rot6d":
                piece = orthonormalize_6d(piece)
            pieces.append(piece)
        return torch.cat(pieces, dim=-1)


def _inner_word(part: Part) -> str:
    if part.role != "rotation" or (part.delta and part.kind == "euler"):
        return str(part)
    return "delta_axis_angle" if part.delta else "rot6d"
