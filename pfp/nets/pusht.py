"""Features derived from Push-T's state."""

import torch
from torch import Tensor, nn

from pfp.errors import PfpError
from pfp.geometry.pusht import BLOCK_CORNERS
from pfp.spec import Layout, Spec


class BlockCorners(nn.Module):
    """Replaces the block's pose by its eight corners and its heading, which have no jump at 2π."""

    corners: Tensor
    layout = Layout.parse(["position:2"] * (1 + len(BLOCK_CORNERS)) + ["other:2"])

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        if [item.shape for item in spec.observations if item.key == spec.state_key] != [(5,)]:
            raise PfpError("The pusht_corners features need Push-T's state of 5 columns. Set model.features=null.")
        self.register_buffer("corners", torch.tensor(BLOCK_CORNERS, dtype=torch.float32), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        """(..., 5) to (..., 20): agent and corners in pixels, then the angle's cosine and sine."""
        cos, sin = state[..., 4:].cos(), state[..., 4:].sin()
        x, y = self.corners.unbind(dim=-1)
        corners = torch.stack([state[..., 2:3] + cos * x - sin * y, state[..., 3:4] + sin * x + cos * y], dim=-1)
        return torch.cat([state[..., :2], corners.flatten(-2), cos, sin], dim=-1)
