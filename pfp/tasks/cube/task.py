"""Stacking two cubes."""

from collections.abc import Collection
from functools import partial

from pfp.sim.opengl import backend_for
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.cube import env as cube
from pfp.tasks.two_objects import TwoObjectTask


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
