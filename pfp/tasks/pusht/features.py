"""Features derived from Push-T's state, which `model.features` gives to a network in place of the state."""

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Spec
from pfp.tasks.pusht.geometry import AGENT, ANGLE, BLOCK, BLOCK_CORNERS, CENTRE_OF_MASS, GOAL_STATE, STATE_SIZE

_POSITIONS = ["position:2"] * (1 + len(BLOCK_CORNERS))  # The agent's, and each corner's.
_FAR_CORNERS = [0, 1, 6]  # The bar's two ends, and the stem's.
# Diffusion Policy's nine, in the block's frame: the median of its dataset's column `keypoint` in that frame.
_KEYPOINTS = (
    *((9.2698, 90.041), (-60.9835, -1.1867), (60.9128, -1.3934)),
    *((-0.2705, 25.5436), (-14.0649, 122.8159), (39.0027, 32.8574)),
    *((-39.9664, 32.7297), (-16.8243, 62.8632), (23.5415, -1.7003)),
)
# Lengths in pixels. Each gap is given at several scales, from fine to coarse.
_NEARNESS_SCALE = 30
_GOAL_GAP_SCALES = (6, 30)
_AGENT_GAP_SCALES = (20, 60, 180)
_CENTRE_OF_MASS_Y = float(CENTRE_OF_MASS[1])


class BlockCorners(nn.Module):
    """Replaces the block's pose by its eight corners and its heading, which have no jump at 2π."""

    corners: Tensor  # (8, 2), in the block's frame
    layout = Layout.parse([*_POSITIONS, "other:2"])

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        state_shapes = [observation.shape for observation in spec.observations if observation.key == spec.state_key]
        if state_shapes != [(STATE_SIZE,)]:
            raise PfpError("The pusht_* features need Push-T's state of 5 columns. Set model.features=null.")
        self.register_buffer("corners", torch.tensor(BLOCK_CORNERS, dtype=torch.float32), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        """Map (..., 5) states to (..., 20): the agent and the corners in pixels, then the angle's cosine and sine."""
        cos, sin = _heading(state)
        corners = self._corners_in_arena(state, cos, sin)
        return torch.cat([state[..., AGENT], _flatten_points(corners), cos, sin], dim=-1)

    def _corners_in_arena(self, state: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Turn the corners by the (..., 1) heading, and move them to the block. Returns (..., 8, 2) pixels."""
        block_x, block_y = state[..., BLOCK].split(1, dim=-1)
        x, y = self.corners.unbind(dim=-1)
        return torch.stack([block_x + cos * x - sin * y, block_y + sin * x + cos * y], dim=-1)


class BlockKeypoints(BlockCorners):
    """Replaces the block's pose by the nine points on it that Diffusion Policy observes."""

    layout = Layout.parse(["position:2"] * (1 + len(_KEYPOINTS)))

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.corners = torch.tensor(_KEYPOINTS)

    def forward(self, state: Tensor) -> Tensor:
        """Map (..., 5) states to (..., 20): the agent and then the keypoints, in pixels."""
        keypoints = self._corners_in_arena(state, *_heading(state))
        return torch.cat([state[..., AGENT], _flatten_points(keypoints)], dim=-1)


class MagnifiedGaps(BlockCorners):
    """The corners, and the small gaps that decide an episode: from block to goal, and from agent to block.

    Among standardised coordinates, a network takes long to notice the last few pixels. tanh(gap / scale) spreads them
    over most of its range.
    """

    goal_corners: Tensor  # (8, 2), in pixels
    layout = Layout.parse([*_POSITIONS, "other:28"])

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        goal_state = torch.tensor(GOAL_STATE, dtype=torch.float32)
        goal_corners = self._corners_in_arena(goal_state, *_heading(goal_state))
        self.register_buffer("goal_corners", goal_corners, persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        """Map (..., 5) states to (..., 46).

        The first 20 are those of `BlockCorners`. Then come the agent's nearness to each corner (8), three corners' gaps
        from the goal at two scales (12), and the agent's position in the block's frame at three scales (6).
        """
        agent = state[..., AGENT]
        cos, sin = _heading(state)
        corners = self._corners_in_arena(state, cos, sin)

        corner_distances = (corners - agent[..., None, :]).norm(dim=-1)
        nearness = (-corner_distances / _NEARNESS_SCALE).exp()

        corner_gaps = corners - self.goal_corners
        goal_gaps = torch.cat([corner_gaps[..., corner, :] for corner in _FAR_CORNERS], dim=-1)

        x, y = (agent - state[..., BLOCK]).split(1, dim=-1)
        agent_gap = torch.cat([cos * x + sin * y, cos * y - sin * x - _CENTRE_OF_MASS_Y], dim=-1)

        scaled_gaps = [goal_gaps / scale for scale in _GOAL_GAP_SCALES]
        scaled_gaps += [agent_gap / scale for scale in _AGENT_GAP_SCALES]
        magnified_gaps = torch.cat(scaled_gaps, dim=-1).tanh()
        return torch.cat([agent, _flatten_points(corners), cos, sin, nearness, magnified_gaps], dim=-1)


def _heading(state: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cosine and the sine of the block's angle, each (..., 1)."""
    angle = state[..., ANGLE:]
    return angle.cos(), angle.sin()


def _flatten_points(points: Tensor) -> Tensor:
    return rearrange(points, "... point xy -> ... (point xy)")
