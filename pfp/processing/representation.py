"""A state or action as the network sees it, with no jump between nearby rotations."""

import math

import roma
import torch
from torch import Tensor

from pfp.core.layouts import Layout, Part
from pfp.processing.ranges import Range
from pfp.tensors.rotations import from_matrix, matrix_from_6d, matrix_to_6d, orthonormalize_6d, to_matrix, wrap_angles

_ANGLE_KINDS = ("euler", "angle")


class Representation:
    """The conversion between the robot's `layout` and the `network_layout`.

    | The robot's part         | Inside                                  |
    |--------------------------|-----------------------------------------|
    | An absolute rotation     | 6-D: the first two columns of a matrix  |
    | An absolute angle        | Its cosine and sine                     |
    | A delta of Euler angles  | The same, within half a turn of zero    |
    | A delta of an angle      | The same, within half a turn of zero    |
    | Any other delta rotation | Its rotation vector                     |
    | Anything else            | The same                                |

    A delta is small, so three numbers hold it without a jump.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.network_layout = Layout.parse([_inner_word(part) for part in layout])

    def encode(self, raw: Tensor) -> Tensor:
        """Convert (..., layout.size) to (..., inner.size)."""
        pieces = []
        for part, inner_part in zip(self.layout, self.network_layout, strict=True):
            pieces.append(_encode_part(raw[..., part.span], part, inner_part))
        return torch.cat(pieces, dim=-1)

    def decode(self, encoded: Tensor, recorded: Range) -> Tensor:
        """Convert (..., inner.size) to (..., layout.size).

        Rotations come out valid. Where one can be written in several ways, the way nearest to `recorded` is chosen.
        """
        pieces = []
        for part, inner_part in zip(self.layout, self.network_layout, strict=True):
            pieces.append(_decode_part(encoded[..., inner_part.span], part, inner_part, recorded))
        return torch.cat(pieces, dim=-1)

    def with_deltas_wrapped(self, raw: Tensor) -> Tensor:
        """Bring the angle deltas of (..., layout.size) within half a turn of zero, and keep the layout."""
        pieces = []
        for part in self.layout:
            columns = raw[..., part.span]
            if part.delta and part.kind in _ANGLE_KINDS:
                columns = wrap_angles(columns, part)
            pieces.append(columns)
        return torch.cat(pieces, dim=-1)


def _is_absolute_angle(part: Part) -> bool:
    return part.kind == "angle" and not part.delta


def _inner_word(part: Part) -> str:
    """Name the part that stands for this one inside, as `Layout.parse` reads it."""
    if _is_absolute_angle(part):
        return "other:2"
    if part.role != "rotation" or (part.delta and part.kind == "euler"):
        return str(part)
    return "delta_axis_angle" if part.delta else "rot6d"


def _encode_part(columns: Tensor, part: Part, inner_part: Part) -> Tensor:
    if _is_absolute_angle(part):
        radians = columns * (2 * math.pi / part.full_turn)
        return torch.cat([radians.cos(), radians.sin()], dim=-1)
    if str(part) != str(inner_part):
        matrix = to_matrix(columns, part)
        return roma.rotmat_to_rotvec(matrix) if part.delta else matrix_to_6d(matrix)
    if part.kind in _ANGLE_KINDS:
        return wrap_angles(columns, part)
    return columns


def _decode_part(columns: Tensor, part: Part, inner_part: Part, recorded: Range) -> Tensor:
    if _is_absolute_angle(part):
        return _decode_angle(columns, part, recorded)
    if str(part) != str(inner_part):
        matrix = roma.rotvec_to_rotmat(columns) if part.delta else matrix_from_6d(columns)
        return from_matrix(matrix, part, recorded.low[part.span], recorded.high[part.span])
    if part.kind == "rot6d":
        return orthonormalize_6d(columns)
    return columns


def _decode_angle(cos_and_sin: Tensor, part: Part, recorded: Range) -> Tensor:
    """Convert (..., 2) to a (..., 1) angle as it was recorded: about zero, or from zero to a whole turn."""
    radians = torch.atan2(cos_and_sin[..., 1:], cos_and_sin[..., :1])
    angle = radians * (part.full_turn / (2 * math.pi))
    half_turn = part.full_turn / 2
    recorded_middle = (recorded.low[part.span] + recorded.high[part.span]) / 2
    centre = torch.round(recorded_middle / half_turn) * half_turn
    return centre + wrap_angles(angle - centre, part)
