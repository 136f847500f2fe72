"""Multimodal block pushing (Florence et al., 2021; Shafiullah et al., 2022), built anew in PyBullet."""

from itertools import permutations, product
from typing import Any

import numpy as np
from einops import rearrange
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, image_spaces, vector_spaces
from pfp.sim.completions import Completions, name_order
from pfp.tasks.blockpush.scene import CAMERA_POSITIONS, COLORS, PUSHER_START, TARGET_RADIUS, Arrangement, PushingScene

# The column `state`. Positions are x and y in metres.
PUSHER = slice(0, 2)
SETPOINT = slice(2, 4)  # Where the pusher was last sent.
BLOCKS = slice(4, 8)  # The red one, then the green one.
TARGETS = slice(8, 12)
# The last four are the cosines and then the sines of four times each block's yaw, since a quarter turn changes nothing.
STATE_SIZE = 16
STATE_LAYOUT = (*["position:2"] * 6, "other:4")
AGENT_LAYOUT = ("position:2", "position:2")  # The column `agent_state`: the pusher and its setpoint.

IMAGE_KEYS = tuple(CAMERA_POSITIONS)
ACTION_UNIT = 0.03  # m by which an action of 1 moves the setpoint
# Either block may go first, and to either target.
ORDERS = tuple(
    name_order(zip(blocks, targets, strict=True)) for blocks, targets in product(permutations(COLORS), repeat=2)
)

_WORKSPACE = ((0.15, -0.5), (0.7, 0.5))  # The lowest x and y, then the highest.
_BLOCK_AREA = ((0.3, -0.35), (0.5, -0.05))
_MIN_BLOCK_GAP = 0.1  # m along x
_TARGET_CENTRES = [(0.28, 0.2), (0.52, 0.2)]
_TARGET_JITTER = (0.005, 0.0075)
_VIDEO_SIZE = 320


def positions_in(state: NDArray, part: slice) -> NDArray:
    """Return the (2, 2) positions of the `BLOCKS` or the `TARGETS` in a (16,) state."""
    return rearrange(state[part], "(color xy) -> color xy", xy=2)


def draw_arrangement(rng: np.random.Generator) -> Arrangement:
    """Draw the start of an episode."""
    while True:
        block_positions = rng.uniform(*_BLOCK_AREA, size=(2, 2))
        red_x, green_x = block_positions[:, 0]
        if abs(red_x - green_x) > _MIN_BLOCK_GAP:
            break
    target_centres = rng.permutation(_TARGET_CENTRES)
    target_positions = target_centres + rng.uniform(-1, 1, (2, 2)) * _TARGET_JITTER
    block_yaws = rng.uniform(0, np.pi, 2)
    return Arrangement(block_positions, block_yaws, target_positions)


class BlockPushEnv(Simulator):
    """An xArm with an upright rod must push each of two blocks into a different target.

    It observes `state` (16,), `agent_state` (4,) and, with an `image_size`, the `IMAGE_KEYS`. An action is the (2,)
    move of the rod's setpoint, from -1 to 1 in units of 3 cm.
    """

    _scene: PushingScene  # Built by the first `reset`.

    def __init__(self, image_size: int | None) -> None:
        columns = vector_spaces({"state": (STATE_SIZE,), "agent_state": (4,)})
        if image_size:
            columns |= image_spaces(dict.fromkeys(IMAGE_KEYS, (image_size, image_size)))
        self.observation_space = spaces.Dict(columns)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self._image_size = image_size
        self._is_built = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        if not self._is_built:
            self._scene = PushingScene()
            self._is_built = True
        arrangement = draw_arrangement(self.np_random)
        self._scene.reset(arrangement)
        self._targets = arrangement.target_positions
        self._setpoint = np.array(PUSHER_START)
        self._completions = Completions(arrangement.block_positions)
        return self._observe(), {}

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        last_setpoint = self._setpoint
        self._setpoint = np.clip(last_setpoint + ACTION_UNIT * np.clip(action, -1, 1), *_WORKSPACE)
        self._scene.move_pusher(last_setpoint, self._setpoint)
        frame = self._observe()
        blocks = positions_in(frame["state"], BLOCKS)
        outcome = self._completions.update(blocks, self._blocks_in_targets(blocks))
        return frame, float(outcome["success"]), outcome["success"], False, outcome

    def _blocks_in_targets(self, blocks: NDArray) -> list[tuple[str, str]]:
        """List the colours of each (block, target) pair in which the block is inside the target."""
        colors = list(COLORS)
        distances = np.linalg.norm(blocks[:, None] - self._targets, axis=-1)  # (block, target)
        return [(colors[block], colors[target]) for block, target in np.argwhere(distances < TARGET_RADIUS)]

    def _observe(self) -> Frame:
        blocks, yaws = self._scene.block_poses()
        positions = [self._scene.pusher_position(), self._setpoint, *blocks, *self._targets]
        state = np.concatenate([*positions, np.cos(4 * yaws), np.sin(4 * yaws)], dtype=np.float32)
        frame: Frame = {"state": state, "agent_state": state[: SETPOINT.stop].copy()}
        for key in IMAGE_KEYS:
            if self._image_size and self.wants(key):
                frame[key] = self._scene.picture(key, self._image_size)
        return frame

    def render(self) -> Any:
        return self._scene.picture("front_image", _VIDEO_SIZE)

    def close(self) -> None:
        if self._is_built:
            self._scene.close()
            self._is_built = False
