"""Holding a policy's commands to what was demonstrated."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pfp.core.layouts import Layout
from pfp.processing.ranges import Range
from pfp.tensors.rotations import orthonormalize_6d

NEAR = 0.25  # Of a column's recorded range, on each side.
_LEAST_TURN = 0.25  # rad, by which a rotation may always leave its range.


def margin_of(clamp: bool | None) -> float | None:
    """What a user's `clamp` means."""
    return NEAR if clamp is None else 0.0 if clamp else None


class ActionLimits(nn.Module):
    """Each column stays within `margin` times its `recorded` range of that range. `whole` actions are rounded too."""

    low: Tensor
    high: Tensor

    def __init__(self, layout: Layout, recorded: Range, margin: float | None, whole: bool) -> None:
        """With no `margin`, nothing is held."""
        super().__init__()
        self._layout, self._whole = layout, whole
        margins = (recorded.high - recorded.low).cpu() * (0.0 if whole else margin or 0.0)
        for part in layout:
            # Its numbers are held one by one, which would bend a rotation that is only a little outside.
            if part.role == "rotation" and not (part.delta and part.size == 3):
                margins[part.span] = margins[part.span].clamp(min=_LEAST_TURN * part.turn / (2 * torch.pi))
        is_held = (recorded.low <= recorded.high).cpu() & (margin is not None)
        self.register_buffer("low", torch.where(is_held, recorded.low.cpu() - margins, -torch.inf))
        self.register_buffer("high", torch.where(is_held, recorded.high.cpu() + margins, torch.inf))
        self._has_constraints = any(part.kind in ("quaternion", "rot6d") for part in layout)

    def forward(self, actions: Tensor) -> Tensor:
        """Raw (..., A). One that is not finite stays so, for the caller to refuse."""
        held = torch.minimum(torch.maximum(actions, self.low), self.high)
        if self._has_constraints and (torch.jit.is_tracing() or not torch.equal(held, actions)):
            held = torch.cat([_as_valid(held[..., part.span], part.kind) for part in self._layout], dim=-1)
        return torch.where(actions.isfinite(), held.round() if self._whole else held, actions)


def _as_valid(values: Tensor, kind: str) -> Tensor:
    return (
        normalize(values, dim=-1) if kind == "quaternion" else orthonormalize_6d(values) if kind == "rot6d" else values
    )
