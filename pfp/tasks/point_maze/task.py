"""A U-shaped maze, in which a ball is to reach the place that a goal image shows."""

from collections.abc import Collection
from functools import partial

from pfp.sim.opengl import backend_for
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.point_maze.env import CONTROL_HZ, IMAGE_KEY, MazeExplorer, PointMazeEnv
from pfp.tasks.reaching import ReachingTask


class PointMazeTask(ReachingTask):
    name, control_hz, image_keys, state_size = "point_maze", CONTROL_HZ, (IMAGE_KEY,), 4
    state_layout = agent_layout = ("position:2", "other:2")
    action_layout = ("delta_other:2",)
    position_unit, replay_tolerance = "m", 0.01
    packages, extra = ("gymnasium-robotics", "mujoco"), ("gymnasium_robotics", "maze")

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        cameras = self.cameras_among(keys)
        return partial(PointMazeEnv, self.goals(), backend_for(cameras, videos), self.side if cameras else None)

    def expert(self, seed: int) -> Expert:
        return MazeExplorer(seed)
