"""The task `cube`."""

from collections.abc import Collection
from functools import partial

from pfp.sim.footprint import Footprint
from pfp.sim.opengl import backend_for
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.cube.env import AGENT_LAYOUT, IMAGE_KEY, ORDERS, STATE_LAYOUT, CubeEnv
from pfp.tasks.cube.expert import CubeExpert
from pfp.tasks.two_objects import TwoObjectTask


class CubeTask(TwoObjectTask):
    """Stack two cubes, in the order that the goal shows."""

    name = "cube"
    footprint = Footprint(first=620, further=170)
    control_hz = 20
    has_goals = True
    orders = ORDERS
    state_layout = STATE_LAYOUT
    agent_layout = AGENT_LAYOUT
    action_layout = ("delta_position", "delta_other", "delta_gripper")
    image_keys = (IMAGE_KEY,)
    uses_opengl = True
    packages = ("ogbench", "mujoco")
    extra = ("ogbench", "cube")

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        cameras = self.cameras_among(keys)
        image_size = self.image_side if cameras else None
        return partial(CubeEnv, backend_for(cameras, videos), image_size)

    def expert(self, seed: int) -> Expert:
        return CubeExpert(seed)
