from dataclasses import replace

import numpy as np
import pytest

from pfp.core.registry import build
from pfp.sim.reaching import GOAL_SOURCES
from pfp.tasks.pusht.pose_task import PushTPoseTask


@pytest.mark.parametrize("name", ["cube", "blockpush"])
def test_a_scripted_task_needs_an_image_for_its_size_and_its_own_data_for_its_demos(name):
    task = build("task", {"name": name})
    assert task.unused_settings(task.keys_of_mode("rgb"), has_data_path=False) == {}
    assert task.unused_settings(task.image_keys[-1:], has_data_path=False) == {}
    assert set(task.unused_settings(task.keys_of_mode("state"), has_data_path=False)) == {"image_size"}
    assert set(task.unused_settings(task.keys_of_mode("rgb"), has_data_path=True)) == {"demos"}


@pytest.mark.parametrize("config", [{"name": "real"}, {"name": "gym", "id": "Pendulum-v1"}])
def test_these_tasks_use_every_setting(config):
    assert build("task", config).unused_settings(["state"], has_data_path=True) == {}


@pytest.mark.parametrize("name", ["point_maze", "pusht_pose"])
def test_a_reaching_task_adds_to_the_scripted_ones(name):
    task = build("task", {"name": name, "goal_source": "dataset", "goals_from": "held_out.zarr"})
    assert set(task.unused_settings(task.keys_of_mode("rgb"), has_data_path=False)) == {"goal_file"}
    assert set(task.unused_settings(["state"], has_data_path=True)) == {
        "goal_file",
        "demos",
        "demo_steps",
        "image_size",
    }
    assert "goals_reading" in replace(task, goals_from=None).unused_settings(["state"], has_data_path=False)


@pytest.mark.parametrize("goal_source", GOAL_SOURCES)
def test_the_unused_goal_settings_leave_the_start_and_the_goal_as_they_are(goal_source, pusht_data, tmp_path):
    np.savez(tmp_path / "goals.npz", start=[[50, 50, 200, 200, 0]], goal=[[90, 90, 300, 300, 1]])
    task = PushTPoseTask(
        goal_source=goal_source, goal_steps=4, goal_file=str(tmp_path / "goals.npz"), goals_from=str(pusht_data)
    )
    other_settings = {"goal_steps": 3, "goal_file": "missing", "goals_from": "missing", "goals_reading": {"wrong": 1}}
    other_settings["hard_goals"] = True
    unused = task.unused_settings(task.keys_of_mode("rgb"), has_data_path=False)
    changed_task = replace(task, **{name: other_settings[name] for name in unused})
    assert changed_task != task
    np.testing.assert_equal(changed_task.env_factory()().reset(seed=0), task.env_factory()().reset(seed=0))
