"""Features derived from block pushing's state, which `model.features` gives to a network in place of the state."""

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Spec
from pfp.tasks.blockpush.env import BLOCKS, PUSHER, STATE_SIZE, TARGETS

_SCALE = 0.05  # m, within which offsets and distances are magnified


class Nearness(nn.Module):
    """The positions in an order that ignores colour, as the task does, and their last few centimetres magnified.

    The pusher's setpoint is left out, because it tells the speed: a policy that knows that carries on as it was going,
    and loses the block.
    """

    layout = Layout.parse([*["position:2"] * 5, "other:10"])

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        state_shapes = [observation.shape for observation in spec.observations if observation.key == spec.state_key]
        if state_shapes != [(STATE_SIZE,)]:
            raise PfpError("The blockpush_nearness features need block pushing's state. Set model.features=null.")

    def forward(self, state: Tensor) -> Tensor:
        """Map (..., 16) states to (..., 20). With s = 5 cm, these are:

        - the positions of the pusher, the blocks (the nearer first) and the targets (the lower x first), in metres;
        - s * offset / (|offset|² + s²), for each block's offset from the pusher;
        - exp(-distance / s), from the pusher to each block, and from each block to each target.
        """
        pusher = state[..., None, PUSHER]
        blocks = rearrange(state[..., BLOCKS], "... (block xy) -> ... block xy", xy=2)
        targets = rearrange(state[..., TARGETS], "... (target xy) -> ... target xy", xy=2)
        blocks = _sort_pair(blocks, by=(blocks - pusher).norm(dim=-1))
        targets = _sort_pair(targets, by=targets[..., 0])
        positions = _flatten_points(torch.cat([pusher, blocks, targets], dim=-2))

        offsets = blocks - pusher
        pusher_distances = offsets.norm(dim=-1)
        magnified_offsets = _flatten_points(offsets / (pusher_distances[..., None] ** 2 + _SCALE**2) * _SCALE)

        target_distances = (blocks[..., None, :] - targets[..., None, :, :]).norm(dim=-1)
        target_distances = rearrange(target_distances, "... block target -> ... (block target)")
        nearness = (-torch.cat([pusher_distances, target_distances], dim=-1) / _SCALE).exp()
        return torch.cat([positions, magnified_offsets, nearness], dim=-1)


def _sort_pair(points: Tensor, by: Tensor) -> Tensor:
    """Order two (..., 2, xy) points so that their (..., 2) values `by` ascend."""
    is_in_order = by[..., 0] <= by[..., 1]
    return torch.where(is_in_order[..., None, None], points, points.flip(-2))


def _flatten_points(points: Tensor) -> Tensor:
    return rearrange(points, "... point xy -> ... (point xy)")
