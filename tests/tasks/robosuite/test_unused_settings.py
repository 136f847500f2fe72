import pickle
from dataclasses import replace

import pytest

from pfp.sim import opengl
from pfp.tasks.robosuite.robomimic_task import RobomimicTask
from pfp.tasks.robosuite.task import CanTask, LiftTask, SquareTask

IMAGE = {"cameras", "image_size"}
TABLETOP_CLOUD = {"cloud_cameras", "cloud_source", "other_scene_cloud"}
ROBOMIMIC_CLOUD = {"cloud_cameras", "workspace"}


@pytest.mark.parametrize(
    ("task", "obs_keys", "has_data_path", "expected"),
    [
        (LiftTask(), ["robot_state", "cube_pose"], False, {*IMAGE, *TABLETOP_CLOUD, "render"}),
        (CanTask(), ["agentview_image"], True, {*TABLETOP_CLOUD, "demos"}),
        (SquareTask(), ["agentview_image", "pcd_xyz"], False, set()),
        (LiftTask(), ["pcd_xyz"], False, {*IMAGE, "render"}),
        (LiftTask(), ["pcd_xyz", "pcd_color"], False, IMAGE),
        (LiftTask(cloud_source="depth"), ["pcd_xyz"], False, IMAGE),
        (LiftTask(), ["pcd_xyz"], True, {*IMAGE, "demos"}),
        (LiftTask(cloud_source="rays"), ["pcd_xyz"], True, {*IMAGE, "render", "demos"}),
        (RobomimicTask(), ["object"], False, {*IMAGE, *ROBOMIMIC_CLOUD, "render"}),
        (RobomimicTask(), ["sideview_image"], False, ROBOMIMIC_CLOUD),
        (RobomimicTask(), ["pcd_xyz"], True, {*IMAGE, "demos", "env_args", "pose_frame"}),
    ],
)
def test_unused_settings_follow_what_is_observed_and_where_the_data_is_from(task, obs_keys, has_data_path, expected):
    unused = task.unused_settings(obs_keys, has_data_path)
    assert set(unused) == expected <= set(task.config())


@pytest.mark.parametrize("obs_keys", [["cube_pose"], ["pcd_xyz"]])
def test_camera_settings_that_are_called_unused_do_not_reach_a_filmed_simulator(obs_keys, monkeypatch):
    monkeypatch.setattr(opengl, "find_backend", lambda: "egl")
    settings = {"cameras": ["birdview"], "image_size": 500, "render": "stock"}
    task = LiftTask()
    assert set(settings) <= set(task.unused_settings(obs_keys, has_data_path=False))

    plain_factory = task.env_factory(obs_keys, videos=True)
    changed_factory = replace(task, **settings).env_factory(obs_keys, videos=True)
    assert pickle.dumps(plain_factory) == pickle.dumps(changed_factory)
