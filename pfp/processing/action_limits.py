"""Keeping a policy's commands near those that were demonstrated."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pfp.core.layouts import Layout
from pfp.processing.ranges import Range
from pfp.tensors.rotations import orthonormalize_6d

DEFAULT_MARGIN = 0.25  # The default margin on each side, as a share of a column's recorded range.
_MIN_ROTATION_MARGIN = 0.25  # In radians. A rotation may always leave its recorded range by this much.


def clamp_margin(clamp: bool | None) -> float | None:
    """Turn a user's `clamp` into a margin: `DEFAULT_MARGIN` by default, 0 for true, and None (no limits) for false."""
    if clamp is None:
        return DEFAULT_MARGIN
    return 0.0 if clamp else None


class ActionLimits(nn.Module):
    """A clamp on each column of raw actions, which leaves rotations valid.

    Args:
        layout: What the columns mean.
        recorded: Each column's range in the training data.
        margin: How far a column may leave that range, as a share of it. With None, nothing is clamped.
        whole: Whether actions are whole numbers. They are then rounded, and get no margin.
    """

    low: Tensor
    high: Tensor

    def __init__(self, layout: Layout, recorded: Range, margin: float | None, whole: bool) -> None:
        super().__init__()
        self._layout = layout
        self._rounds = whole
        self._has_unit_vectors = any(part.kind in ("quaternion", "rot6d") for part in layout)

        low = recorded.low.cpu()
        high = recorded.high.cpu()
        margins = _column_margins(layout, high - low, share=0.0 if whole or margin is None else margin)
        was_recorded = low <= high
        is_limited = was_recorded & (margin is not None)
        self.register_buffer("low", torch.where(is_limited, low - margins, -torch.inf))
        self.register_buffer("high", torch.where(is_limited, high + margins, torch.inf))

    def forward(self, actions: Tensor) -> Tensor:
        """Clamp raw (..., action) commands. A number that is not finite stays so, for the caller to refuse."""
        limited = torch.minimum(torch.maximum(actions, self.low), self.high)
        # A traced graph cannot branch on whether anything was clamped.
        if self._has_unit_vectors and (torch.jit.is_tracing() or not torch.equal(limited, actions)):
            limited = torch.cat([make_valid(limited[..., part.span], part.kind) for part in self._layout], dim=-1)
        if self._rounds:
            limited = limited.round()
        return torch.where(actions.isfinite(), limited, actions)


def _column_margins(layout: Layout, spans: Tensor, share: float) -> Tensor:
    """Compute how far each column may leave its recorded range, which is `spans` (action,) wide."""
    margins = spans * share
    for part in layout:
        # The columns are clamped one by one, which would bend a rotation that is only a little outside.
        is_delta_vector = part.delta and part.size == 3
        if part.role == "rotation" and not is_delta_vector:
            min_margin = _MIN_ROTATION_MARGIN * part.full_turn / (2 * torch.pi)
            margins[part.span] = margins[part.span].clamp(min=min_margin)
    return margins


def make_valid(columns: Tensor, kind: str) -> Tensor:
    """Turn a clamped quaternion or 6-D rotation back into a rotation."""
    if kind == "quaternion":
        return normalize(columns, dim=-1)
    if kind == "rot6d":
        return orthonormalize_6d(columns)
    return columns
