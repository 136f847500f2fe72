"""Pushing two blocks into two targets, in any of four orders."""

from collections.abc import Collection
from functools import partial

from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.blockpush import env as blockpush
from pfp.tasks.blockpush.expert import BlockPushExpert
from pfp.tasks.two_objects import TwoObjectTask


class BlockPushTask(TwoObjectTask):
    name, control_hz, orders = "blockpush", 10, blockpush.ORDERS
    state_layout, agent_layout, image_keys = blockpush.STATE_LAYOUT, blockpush.AGENT_LAYOUT, tuple(blockpush.VIEWS)
    action_layout = ("delta_position:2",)
    packages, extra = ("pybullet",), ("pybullet", "blockpush")

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        return partial(blockpush.BlockPushEnv, self.side if self.cameras_among(keys) else None)

    def expert(self, seed: int) -> Expert:
        return BlockPushExpert(seed)
