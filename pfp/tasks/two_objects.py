"""Cube stacking and block pushing, which count how many of two objects have entered their places, and in what order."""

from collections.abc import Collection
from functools import partial

from pfp.envs import blockpush, cube
from pfp.envs.blockpush_expert import BlockPushExpert
from pfp.envs.opengl import backend_for
from pfp.envs.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.scripted import ScriptedTask


class TwoObjectTask(ScriptedTask):
    max_steps = 300
    metric, other_metrics = "entered", ("entered", "moved")
    position_unit, replay_tolerance = "m", 0.003


class CubeTask(TwoObjectTask):
    name, control_hz, has_goals, orders = "cube", 20, True, cube.ORDERS
    state_layout, agent_layout, image_keys = cube.STATE_LAYOUT, cube.AGENT_LAYOUT, (cube.IMAGE_KEY,)
    action_layout = ("delta_position", "delta_other", "delta_gripper")
    packages, extra = ("ogbench", "mujoco"), ("ogbench", "cube")

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        cameras = self.cameras_among(keys)
        return partial(cube.CubeEnv, backend_for(cameras, videos), self.side if cameras else None)

    def expert(self, seed: int) -> Expert:
        return cube.CubeExpert(seed)


class BlockPushTask(TwoObjectTask):
    name, control_hz, orders = "blockpush", 10, blockpush.ORDERS
    state_layout, agent_layout, image_keys = blockpush.STATE_LAYOUT, blockpush.AGENT_LAYOUT, tuple(blockpush.VIEWS)
    action_layout = ("delta_position:2",)
    packages, extra = ("pybullet",), ("pybullet", "blockpush")

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        return partial(blockpush.BlockPushEnv, self.side if self.cameras_among(keys) else None)

    def expert(self, seed: int) -> Expert:
        return BlockPushExpert(seed)
