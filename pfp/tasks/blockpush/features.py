"""Features derived from block pushing's state."""

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Spec

_CLOSE = 0.05  # m


class Nearness(nn.Module):
    """The blocks by their distance from the pusher and the targets by their x, since the task minds no colour; and
    their offsets on a scale that magnifies the last few centimetres. The pusher's speed is left out: a policy that
    knows it carries on as it was going, and loses the block."""

    layout = Layout.parse([*["position:2"] * 5, "other:10"])

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        if [item.shape for item in spec.observations if item.key == spec.state_key] != [(16,)]:
            raise PfpError("The blockpush_nearness features need block pushing's state. Set model.features=null.")

    def forward(self, state: Tensor) -> Tensor:
        """(..., 16) to (..., 20)."""
        pusher, blocks, targets = (
            state[..., None, :2],
            *(state[..., at : at + 4].unflatten(-1, (2, 2)) for at in (4, 8)),
        )
        blocks, targets = _sorted(blocks, (blocks - pusher).norm(dim=-1)), _sorted(targets, targets[..., 0])
        offsets, gaps = blocks - pusher, (blocks[..., None, :] - targets[..., None, :, :]).norm(dim=-1).flatten(-2)
        distances = offsets.norm(dim=-1)
        close = (offsets / (distances[..., None] ** 2 + _CLOSE**2) * _CLOSE).flatten(-2)
        places = torch.cat([pusher, blocks, targets], dim=-2).flatten(-2)
        return torch.cat([places, close, (-torch.cat([distances, gaps], dim=-1) / _CLOSE).exp()], dim=-1)


def _sorted(pair: Tensor, by: Tensor) -> Tensor:
    """(..., 2, D), with the one of the lesser (..., 2) value first."""
    return torch.where((by[..., 0] <= by[..., 1])[..., None, None], pair, pair.flip(-2))
