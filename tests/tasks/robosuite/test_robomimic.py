import json
import re
import shutil
from contextlib import closing
from copy import copy
from unittest import mock

import h5py
import numpy as np
import pytest

import pfp
from pfp.cli.main import main
from pfp.core.registry import build
from pfp.data.formats.robomimic import open_hdf5
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.settings import RolloutSettings
from pfp.runs.description import build_task
from pfp.sim import opengl
from pfp.tasks.loading import TaskData
from pfp.tasks.robosuite.robomimic_env import RecordedEnv
from tests.commands import command, execute, needs_opengl, results, settings, train

pytestmark = needs_opengl
IMAGES = ["agentview_image", "robot0_eye_in_hand_image"]
OLD_CONTROLLER = {
    **{"type": "OSC_POSE", "input_max": 1, "input_min": -1, "kp": 150, "damping": 1, "impedance_mode": "fixed"},
    **{"output_max": [0.05] * 3 + [0.5] * 3, "output_min": [-0.05] * 3 + [-0.5] * 3, "damping_limits": [0, 10]},
    **{"uncouple_pos_ori": True, "control_delta": True, "interpolation": None, "ramp_ratio": 0.2},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`demo.hdf5` is raw, and `rgb.hdf5` has small frames that pfp made from its states."""
    folder = tmp_path_factory.mktemp("robomimic")
    execute("python", "-m", "tests.robomimic_files", folder, env={"MUJOCO_GL": opengl.find_backend()})
    arguments = [f"data_path={folder}/demo.hdf5", f"out={folder}/rgb.hdf5", "obs_mode=rgb", "task.image_size=32"]
    with mock.patch("sys.argv", ["pfp", "convert", *arguments]):
        main()
    return folder


def edited(folder, path, edit):
    shutil.copy(folder / "rgb.hdf5", path)
    with h5py.File(path, "a") as file:
        env_args = json.loads(file["data"].attrs["env_args"])
        edit(file["data"], env_args)
        file["data"].attrs["env_args"] = json.dumps(env_args)
    return path


def opened(path, *overrides):
    return TaskData.open(settings("task=robomimic", f"data_path={path}", *overrides))


def check(capsys, path, *overrides):
    return command(capsys, "check", "task=robomimic", f"data_path={path}", *overrides)


@pytest.mark.slow
def test_stock_frames_and_vectors_are_robosuites_own(folder):
    task = opened(folder / "rgb.hdf5", "task.render=stock", "task.image_size=84").task
    episodes = pfp.open_episodes(folder / "rgb.hdf5")
    expected = np.load(folder / "step20.npz")
    with task.env_factory([*IMAGES, "pcd_xyz"])() as env:
        env.reset(**task.recorded_start(episodes, 0))
        env.restore(episodes.read("states", 0)[20])
        frame = env.observe()
    for key in IMAGES:
        assert np.abs(frame[key].astype(int) - expected[key][::-1]).mean() < 0.1
    for key, robosuite_key in {"object": "object-state", "robot0_eef_quat": "robot0_eef_quat"}.items():
        np.testing.assert_allclose(episodes.read(key, 0)[20], expected[robosuite_key], atol=1e-6)
    red = frame["pcd_xyz"][frame["pcd_color"][:, 0] > 2 * frame["pcd_color"][:, 1].astype(int) + 30]
    assert len(red) > 30 and np.quantile(np.linalg.norm(red - expected["cube_pos"], axis=1), 0.95) < 0.04


@pytest.mark.slow
def test_a_raw_file_is_sent_to_convert_which_keeps_the_rest(folder, capsys):
    assert "pfp convert" in check(capsys, folder / "demo.hdf5").err
    assert "recorded in task=robomimic" in command(capsys, "train", "task=lift", f"data_path={folder}/rgb.hdf5").err
    with open_hdf5(folder / "demo.hdf5") as raw, open_hdf5(folder / "rgb.hdf5") as made:
        assert set(made["mask"]) == set(raw["mask"]) == {"train", "valid"}
        assert made["data/demo_1"].attrs["model_file"] == raw["data/demo_2"].attrs["model_file"]
        np.testing.assert_array_equal(made["data/demo_1/actions"], raw["data/demo_2/actions"])


@pytest.mark.long
def test_deltas_made_absolute_replay_in_either_frame(folder, capsys, tmp_path):
    absolute = opened(folder / "rgb.hdf5", "task.actions=absolute").sources[0].train

    def make_absolute(data, env_args):
        for episode in range(2):
            data[f"demo_{episode}/actions"][:] = absolute.read("action", episode)

    stored = edited(folder, tmp_path / "lift.hdf5", make_absolute)
    assert opened(stored).task.action_layout == ("position", "axis_angle", "gripper")
    assert opened(stored).task.pose_frame == "world"

    def in_the_base_frame(data, env_args):
        data["demo_0/actions"][:] = absolute.read("action", 0) - [-0.56, 0, 0.912, 0, 0, 0, 0]

    for path in (stored, edited(folder, tmp_path / "base.hdf5", in_the_base_frame)):
        outcome = check(capsys, path, "episodes=1")
        assert outcome.code == 0 and "Replayed: 1 succeed" in outcome.out, outcome


@pytest.mark.long
def test_old_controller_settings_are_converted_or_refused_by_version(folder, capsys, tmp_path):
    def as_old(controller):
        def edit(data, env_args):
            env_args.update(env_version="1.4.1")
            env_args["env_kwargs"].update(
                controller_configs=controller, camera_names=["agentview"], use_camera_obs=True
            )

        return edit

    outcome = check(
        capsys, edited(folder, tmp_path / "old.hdf5", as_old(OLD_CONTROLLER)), "episodes=1", "obs_mode=state"
    )
    assert outcome.code == 0 and "Replayed: 1 succeed" in outcome.out, outcome
    outcome = check(capsys, edited(folder, tmp_path / "ik.hdf5", as_old({"type": "IK_POSE"})))
    assert outcome.code == 2 and re.search(r"robosuite 1\.4\.1.*robosuite 1\.5", outcome.err)


@pytest.mark.slow
def test_an_object_column_of_an_older_robosuite_is_made_anew(folder, tmp_path):
    def as_released(data, env_args):
        del data.attrs["pfp_metadata"]
        env_args["env_kwargs"].update(controller_configs=OLD_CONTROLLER)
        for demo in data.values():
            demo["obs/object"][:, 7:] *= -1

    task_data = opened(edited(folder, tmp_path / "old.hdf5", as_released), "obs_mode=state")
    expected = pfp.open_episodes(folder / "rgb.hdf5").read("object", 1)
    np.testing.assert_allclose(task_data.sources[0].train.read("object", 1), expected, atol=1e-4)
    assert list(task_data.task.data_faults(task_data.sources[0].train, task_data.infer_spec())) == []


@pytest.mark.slow
def test_wrong_frames_are_named(folder, capsys, tmp_path):
    def spoil(data, env_args):
        images = data["demo_0/obs"]
        images["object"][:, 9] *= -1
        images[IMAGES[0]][:] = images[IMAGES[0]][:][:, ::-1] * 0.8
        images[IMAGES[1]][:] = images[IMAGES[1]][:][..., ::-1]

    outcome = check(capsys, edited(folder, tmp_path / "spoilt.hdf5", spoil), "episodes=1")
    assert re.search("'agentview_image' are darker .* upside down", outcome.out)
    assert "BGR" in outcome.out
    assert "Columns [9] of 'object'" in outcome.out
    assert outcome.code == 1


@pytest.mark.slow
def test_others_files_get_stock_rendering_and_robomimics_horizon(folder, tmp_path):
    def as_foreign(data, env_args):
        del data.attrs["pfp_metadata"]
        data.file["mask/better"] = data.file["mask/worse"] = [b"demo_0"]

    made_by_pfp = opened(folder / "rgb.hdf5").task
    foreign = opened(edited(folder, tmp_path / "foreign.hdf5", as_foreign)).task
    assert [(task.render, task.image_shape, task.max_steps) for task in (made_by_pfp, foreign)] == [
        ("fast", (32, 32), 400),
        ("stock", (32, 32), 500),
    ]


@pytest.mark.slow
def test_a_policy_rolls_out_from_its_bundle_alone_and_only_read_frames_are_rendered(folder, capsys, tmp_path):
    data = shutil.copy(folder / "rgb.hdf5", tmp_path)
    run = train(
        tmp_path / "run",
        "task=robomimic",
        f"data_path={data}",
        "max_duration=2ba",
        "rollout.episodes=0",
        "n_obs_steps=2",
    )
    (tmp_path / "rgb.hdf5").unlink()
    model = pfp.load(run)
    rendered = []
    observe_images = RecordedEnv._observe_images

    def one_frame_for_both(env):
        images = observe_images(env)
        rendered.append(bool(images))
        return dict.fromkeys(images, images.get(IMAGES[0]))

    with mock.patch.object(RecordedEnv, "_observe_images", one_frame_for_both):
        rollout = RolloutSettings(episodes=1, max_steps=8, videos=1, in_process=True)
        (record,) = roll_out(model, build("task", model.description["task"]), rollout, tmp_path)
    assert (record.status, record.steps, np.flatnonzero(rendered).tolist()) == ("error", 8, [0, 3, 4, 7, 8])
    assert "Episode 100000: the simulator gives the same frame for the cameras 'agentview_image' and" in record.cause

    assert build_task(model, settings("task=robomimic").task).image_shape == (32, 32)
    with mock.patch.object(opengl, "find_backend", lambda: None):
        outcome = command(capsys, "eval", f"checkpoint={run}", f"out={tmp_path}/out")
    assert outcome.code == 2 and "apt install libegl1" in outcome.err and not (tmp_path / "out").exists()


@pytest.mark.long
def test_coloured_clouds_are_collected_and_rollouts_follow_the_recording(tmp_path):
    options = [
        "task.demos=1",
        "task.cloud_cameras=[side]",
        "dataset.use_pc_color=true",
        "rollout.max_steps=2",
        "rollout.videos=0",
    ]
    rollouts = ["rollout.episodes=0", "rollout.final_episodes=1", "rollout.in_process=true"]
    scored = results(train(tmp_path / "run", *options, *rollouts, "max_duration=1ba") / "rollouts/final")
    assert scored["errors"] == []
    assert scored["task"]["cloud_source"] == "depth"
    assert scored["task"]["cloud_cameras"] == ["side"]


@needs_opengl
def test_a_renderer_that_is_kept_for_the_next_episode_draws_what_a_new_one_would():
    task = build("task", {"name": "robomimic", "env_name": "Lift", "render": "stock"})
    with closing(task.env_factory(["agentview_image"])()) as env:
        first = env.reset(seed=0)[0]["agentview_image"]
        renderer = env._renderer
        kept = env.reset(seed=1)[0]["agentview_image"]
        assert env._renderer is renderer and not np.array_equal(kept, first)
        env._close_renderer()
        np.testing.assert_array_equal(env.observe()["agentview_image"], kept)
        other = copy(env._model)
        other.tex_data[0] += 1
        assert not env._renderer.switch_to(other)
