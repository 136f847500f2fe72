"""The task `point_maze`."""

from collections.abc import Collection
from functools import partial

from pfp.sim.footprint import Footprint
from pfp.sim.opengl import backend_for
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.point_maze.env import CONTROL_HZ, IMAGE_KEY, STATE_SIZE, PointMazeEnv
from pfp.tasks.point_maze.explorer import MazeExplorer
from pfp.tasks.reaching import ReachingTask


class PointMazeTask(ReachingTask):
    """Roll a ball through a U-shaped maze, to the place that a goal frame shows."""

    name = "point_maze"
    footprint = Footprint(first=240, further=55)
    control_hz = CONTROL_HZ
    state_size = STATE_SIZE
    state_layout = ("position:2", "other:2")
    agent_layout = state_layout
    action_layout = ("delta_other:2",)
    image_keys = (IMAGE_KEY,)
    uses_opengl = True
    position_unit = "m"
    replay_tolerance = 0.01
    packages = ("gymnasium-robotics", "mujoco")
    extra = ("gymnasium_robotics", "maze")

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        cameras = self.cameras_among(keys)
        image_size = self.image_side if cameras else None
        return partial(PointMazeEnv, self.goals(), backend_for(cameras, videos), image_size)

    def explorer(self, seed: int) -> Expert:
        return MazeExplorer(seed)
