"""Features derived from Push-T's state."""

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Spec
from pfp.tasks.pusht.geometry import BLOCK_CORNERS, GOAL_STATE

_FAR_CORNERS = [0, 1, 6]  # The bar's two ends, and the stem's.


class BlockCorners(nn.Module):
    """Replaces the block's pose by its eight corners and its heading, which have no jump at 2π."""

    corners: Tensor
    layout = Layout.parse(["position:2"] * (1 + len(BLOCK_CORNERS)) + ["other:2"])

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        if [item.shape for item in spec.observations if item.key == spec.state_key] != [(5,)]:
            raise PfpError("The pusht_* features need Push-T's state of 5 columns. Set model.features=null.")
        self.register_buffer("corners", torch.tensor(BLOCK_CORNERS, dtype=torch.float32), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        """(..., 5) to (..., 20): agent and corners in pixels, then the angle's cosine and sine."""
        cos, sin = state[..., 4:].cos(), state[..., 4:].sin()
        x, y = self.corners.unbind(dim=-1)
        corners = torch.stack([state[..., 2:3] + cos * x - sin * y, state[..., 3:4] + sin * x + cos * y], dim=-1)
        return torch.cat([state[..., :2], corners.flatten(-2), cos, sin], dim=-1)


class MagnifiedGaps(BlockCorners):
    """The corners, and the small gaps that decide an episode: the block's from its goal, and the agent's from the
    block. Among standardised coordinates, the last few pixels take a network long to notice."""

    layout = Layout.parse(["position:2"] * (1 + len(BLOCK_CORNERS)) + ["other:28"])

    def forward(self, state: Tensor) -> Tensor:
        """(..., 5) to (..., 46)."""
        plain = super().forward(state)
        corners = plain[..., 2:-2].unflatten(-1, (-1, 2))
        goal = super().forward(state.new_tensor(GOAL_STATE))[2:-2].unflatten(-1, (-1, 2))
        errors = (corners - goal)[..., _FAR_CORNERS, :].flatten(-2)
        nearness = (-(corners - state[..., None, :2]).norm(dim=-1) / 30).exp()
        cos, sin = plain[..., -2:].unbind(dim=-1)
        x, y = (state[..., :2] - state[..., 2:4]).unbind(dim=-1)
        on_block = torch.stack([cos * x + sin * y, cos * y - sin * x - 45], dim=-1)
        scaled = [errors / 6, errors / 30, on_block / 20, on_block / 60, on_block / 180]  # px
        return torch.cat([plain, nearness, torch.cat(scaled, dim=-1).tanh()], dim=-1)
