"""The contract suite, on each kind of simulator."""

from pfp.testing import TaskContract
from tests.commands import needs_opengl, needs_pybullet


class TestPushT(TaskContract):
    overrides = ("task=pusht", "obs_mode=rgb")


@needs_opengl
class TestSquareFromCameras(TaskContract):
    overrides = ("task=square", "obs_mode=rgb", "task.image_size=[24,32]")


class TestRobomimic(TaskContract):
    overrides = ("task=robomimic", "task.env_name=Lift")


@needs_opengl
class TestCube(TaskContract):
    overrides = ("task=cube", "obs_mode=rgb", "task.image_size=32")


@needs_pybullet
class TestBlockPush(TaskContract):
    overrides = ("task=blockpush", "obs_mode=rgb", "task.image_size=32")


@needs_opengl
class TestPointMaze(TaskContract):
    overrides = ("task=point_maze", "obs_mode=rgb", "task.image_size=32")


class TestPushTPose(TaskContract):
    overrides = ("task=pusht_pose", "obs_mode=rgb", "task.goal_source=random_actions")


class TestWall(TaskContract):
    overrides = ("task=wall", "obs_mode=rgb", "task.image_size=32")


@needs_opengl
class TestAloha(TaskContract):
    overrides = ("task=aloha", "obs_mode=rgb", "task.image_size=[48,64]")


@needs_opengl
class TestMetaWorld(TaskContract):
    overrides = ("task=metaworld", "task.tasks=push", "obs_mode=rgb", "task.image_size=32")
