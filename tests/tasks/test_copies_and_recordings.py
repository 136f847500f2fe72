"""A task's demonstrations in LeRobot's format, and beside what `pfp run` recorded."""

import numpy as np
import pytest

import pfp
from pfp.core.errors import OtherTask
from pfp.core.registry import build
from pfp.data.settings import DatasetSettings
from pfp.data.writing.writer import ZarrWriter
from pfp.tasks.loading import TaskData
from tests.commands import command, settings

STEPS = 6
CAMERA = (16, 16, 3)


def demonstrations(path, task_name, shapes):
    """Noise in these columns, with the metadata that `pfp collect` writes."""
    generator = np.random.default_rng(0)
    episode = {key: generator.uniform(0, 255, (STEPS, *shape)) for key, shape in shapes.items()}
    episode = {key: rows.astype(np.uint8 if rows.ndim == 4 else np.float32) for key, rows in episode.items()}
    task = build("task", {"name": task_name, "image_size": CAMERA[0]})
    ZarrWriter.create(path, task.recording_metadata()).add_episode(episode)
    return path


@pytest.mark.parametrize(
    ("task_name", "obs_mode", "shapes"),
    [
        ("lift", "rgb", {"robot_state": (10,), "agentview_image": CAMERA}),
        ("lift", "state", {"robot_state": (10,), "cube_pose": (9,)}),
        ("cube", "rgb", {"state": (9,), "agent_state": (5,), "front_image": CAMERA}),
        ("aloha", "rgb", {"state": (21,), "agent_state": (14,), "top_image": CAMERA}),
    ],
)
def test_a_lerobot_copy_is_read_by_its_simulators_names(task_name, obs_mode, shapes, tmp_path, capsys):
    source = demonstrations(tmp_path / "demos.zarr", task_name, {**shapes, "action": (4,)})
    assert command(capsys, "convert", f"data_path={source}", "format=lerobot", f"out={tmp_path}/copy").code == 0
    opened = TaskData.open(settings(f"task={task_name}", f"obs_mode={obs_mode}", f"data_path={tmp_path}/copy"))
    copy = opened.sources[0].train
    assert {key: copy.require(key).shape for key in shapes} == shapes
    assert set(opened.task.keys_of_mode(obs_mode)) <= set(shapes)


def test_a_lerobot_copy_may_also_be_given_its_names_by_hand(tmp_path, capsys):
    source = demonstrations(tmp_path / "demos.zarr", "lift", {"robot_state": (10,), "cube_pose": (9,), "action": (10,)})
    assert command(capsys, "convert", f"data_path={source}", "format=lerobot", f"out={tmp_path}/copy").code == 0
    words = [
        "task=lift",
        "obs_mode=state",
        f"data_path={tmp_path}/copy",
        "dataset.columns.robot_state=observation.state",
    ]
    copy = TaskData.open(settings(*words)).sources[0].train
    assert np.array_equal(copy.read("robot_state", 0), pfp.open_episodes(source).read("robot_state", 0))


def test_demonstrations_for_another_mode_are_refused_with_that_mode(tmp_path):
    shapes = {"robot_state": (10,), "agentview_image": CAMERA, "action": (10,)}
    path = demonstrations(tmp_path / "demos.zarr", "lift", shapes)
    with pytest.raises(OtherTask, match=r"has no pcd_xyz\. To train in task=lift, pass obs_mode=rgb"):
        TaskData.open(settings("task=lift", f"data_path={path}")).infer_spec()


@pytest.mark.parametrize(("metadata", "fitting_task"), [({"task": "metaworld"}, "metaworld"), ({}, "real")])
def test_a_camera_that_the_default_task_lacks_leads_to_the_datas_own_task(metadata, fitting_task, tmp_path):
    episode = {key: np.ones((STEPS, 4), np.float32) for key in ("state", "action")}
    episode["corner2_image"] = np.zeros((STEPS, *CAMERA), np.uint8)
    ZarrWriter.create(tmp_path / "demos.zarr", metadata).add_episode(episode)
    with pytest.raises(OtherTask) as refusal:
        TaskData.open(settings("task=lift", f"data_path={tmp_path}/demos.zarr")).infer_spec()
    assert refusal.value.task == fitting_task


@pytest.mark.parametrize(("task_name", "camera"), [("lift", "agentview_image"), ("aloha", "top_image")])
def test_a_recording_of_pfp_run_goes_by_the_demonstrations_settings(task_name, camera, tmp_path):
    path = demonstrations(tmp_path / "demos.zarr", task_name, {camera: CAMERA, "action": (4,)})
    with pfp.Recorder(tmp_path / "corrections.zarr", control_hz=20) as recorder:
        recorder.add({camera: np.zeros(CAMERA, np.uint8)}, np.zeros(4))
        recorder.end_episode(policy="0123")
    task = build("task", {"name": task_name})
    datasets = [pfp.open_episodes(tmp_path / "corrections.zarr"), pfp.open_episodes(path)]
    assert task.fitted_to_all(datasets, DatasetSettings()) == task.fitted_to(datasets[1])
