"""The task `blockpush`."""

from collections.abc import Collection
from functools import partial

from pfp.sim.footprint import Footprint
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.blockpush.env import AGENT_LAYOUT, IMAGE_KEYS, ORDERS, STATE_LAYOUT, BlockPushEnv
from pfp.tasks.blockpush.expert import BlockPushExpert
from pfp.tasks.two_objects import TwoObjectTask


class BlockPushTask(TwoObjectTask):
    """Push two blocks into two targets, in any of four orders."""

    name = "blockpush"
    footprint = Footprint(first=120, further=45)
    control_hz = 10
    orders = ORDERS
    state_layout = STATE_LAYOUT
    agent_layout = AGENT_LAYOUT
    action_layout = ("delta_position:2",)
    image_keys = IMAGE_KEYS
    packages = ("pybullet",)
    extra = ("pybullet", "blockpush")

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        image_size = self.image_side if self.cameras_among(keys) else None
        return partial(BlockPushEnv, image_size)

    def expert(self, seed: int) -> Expert:
        return BlockPushExpert(seed)
