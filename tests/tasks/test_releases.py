"""The papers' released datasets, written here in the layouts that their loaders read."""

import logging
import pickle

import h5py
import numpy as np
import pytest
import torch

import pfp
from pfp.tasks.pusht.env import PushTEnv
from pfp.tasks.pusht.explorer import PushTExplorer
from pfp.tasks.pusht.pose_task import PushTPoseTask
from pfp.training.job import load_job
from tests import datasets
from tests.commands import settings, train

STEPS = 32
SIDE = 32
SMALL = [f"task.image_size={SIDE}", "dataset.train_fraction=0.5"]


def job_of(experiment, path, *overrides):
    return load_job(settings(f"+experiment={experiment}", f"data_path={path}", *overrides))


@pytest.fixture(scope="module")
def played():
    """(episode, step, ...) arrays of Push-T, with the velocities that gym-pusht itself reports."""
    env = PushTEnv(camera=True, image_size=SIDE)
    episodes = []
    for seed in range(4):
        frame, _ = env.reset(seed=seed)
        explorer = PushTExplorer(seed)
        steps = []
        for _ in range(STEPS):
            move = 100 * explorer(frame)
            velocity = env._env._get_info()["vel_agent"]
            steps.append((frame["state"], velocity.astype(np.float32), move, frame["state"][:2] + move, frame["img"]))
            frame = env.step(steps[-1][3])[0]
        episodes.append([np.array(column) for column in zip(*steps, strict=True)])
    names = ("states", "velocities", "rel_actions", "abs_actions", "frames")
    return dict(zip(names, map(np.array, zip(*episodes, strict=True)), strict=True))


def write_tensors(folder, frames, frame_file="obses/episode_{:03d}.pth", **arrays):
    for episode, images in enumerate(frames):
        file = folder / frame_file.format(episode)
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(torch.tensor(images), file)
    for name, values in arrays.items():
        torch.save(torch.tensor(values), folder / f"{name}.pth")
    return folder


def write_pusht(folder, played, form):
    if form == "stable-worldmodel":
        state = np.concatenate([played["states"], played["velocities"]], axis=-1)
        actions = played["rel_actions"] / 100
        actions[:, -1] = np.nan
        columns = {"state": state, "proprio": state[..., [0, 1, 5, 6]], "action": actions, "pixels": played["frames"]}
        with h5py.File(folder / "pusht.h5", "w") as file:
            for name, values in columns.items():
                file[name] = np.concatenate(values)
            file["ep_len"] = np.full(4, STEPS, np.int32)
            file["ep_offset"] = STEPS * np.arange(4)
        return folder / "pusht.h5"
    left_out = {"both": None, "only moves": "abs_actions", "only targets": "rel_actions", "Patch Policy": "velocities"}
    return write_tensors(folder, **{name: values for name, values in played.items() if name != left_out[form]})


@pytest.mark.parametrize("form", ["both", "only moves", "only targets", "stable-worldmodel", "Patch Policy"])
def test_every_form_of_pusht_gives_the_papers_observations_and_actions(played, tmp_path, form):
    episodes = PushTPoseTask(with_velocity=True).adapt(pfp.open_episodes(write_pusht(tmp_path, played, form)))
    proprio = np.hstack([played["states"][1, :, :2], played["velocities"][1]])
    np.testing.assert_allclose(episodes.read("agent_state", 1), proprio, atol=0.01)  # Patch Policy's are worked out.
    np.testing.assert_allclose(episodes.read("action", 1)[:-1], played["rel_actions"][1, :-1] / 100, atol=1e-5)
    np.testing.assert_array_equal(episodes.read("img", 1), played["frames"][1])


@pytest.mark.parametrize(("experiment", "form"), [("dino_wm_paper", "both"), ("prejepa_paper", "stable-worldmodel")])
def test_a_goal_from_released_data_starts_in_motion_and_nothing_is_collected(played, tmp_path, experiment, form):
    job = job_of(experiment, write_pusht(tmp_path, played, form), *SMALL, "task.goal_steps=10")
    assert job.spec.keys == ("agent_state", "img") and job.data.train.n_episodes == 2

    recorded = np.concatenate([played["states"], played["velocities"]], axis=-1)
    env = job.simulated_task.env_factory(job.spec.keys)()
    errors = []
    for seed in range(5):
        frame, info = env.reset(seed=seed)
        distances = np.abs(recorded - frame["state"]).max(axis=-1)
        episode, step = np.unravel_index(distances.argmin(), distances.shape)
        assert distances.min() < 0.01
        errors.append(np.abs(info["goal"]["state"] - recorded[episode, step + 10]).max())
    assert np.median(errors) < 0.01


def test_goals_come_from_dino_wms_validation_folder(played, tmp_path):
    for part, episodes in {"train": slice(0, 3), "val": slice(3, 4)}.items():
        write_pusht(tmp_path / part, {name: values[episodes] for name, values in played.items()}, "both")
    ((states, _),) = job_of("dino_wm_paper", tmp_path, f"task.image_size={SIDE}").task.goals().recorded
    np.testing.assert_array_equal(states[:, :5], played["states"][3])


@pytest.mark.parametrize("form", ["both", "stable-worldmodel"])
def test_without_a_simulator_the_blocks_pose_is_not_observed_either(played, tmp_path, form):
    job = job_of("dino_wm_paper", write_pusht(tmp_path, played, form), "task=real")
    assert job.spec.keys == ("agent_state", "img")
    assert np.abs(job.data.train.parts[0].table.episode("action", 0)).max() < 1


def test_patch_policys_pusht_is_played_by_its_rule_also_if_the_task_is_typed(played, tmp_path):
    job = job_of("patch_vqbet_paper", write_pusht(tmp_path, played, "Patch Policy"), "task=pusht", *SMALL)
    task = job.simulated_task
    assert (task.max_steps, task.stop_at_success, task.legacy_start) == (302, False, False)
    assert job.spec.keys == ("img",) and job.settings.rollout.metric == "final_coverage"
    np.testing.assert_array_equal(job.data.train.parts[0].table.episode("action", 0), played["abs_actions"][0])


def test_pusht_data_that_the_simulator_would_misplay_is_refused(played, tmp_path):
    path = write_pusht(tmp_path, played, "only moves")
    with pytest.raises(pfp.PfpError, match="only relative actions"):
        job_of("patch_vqbet_paper", path, *SMALL)
    (path / "shapes.pkl").write_bytes(pickle.dumps(["T", "L", "T", "T"]))
    with pytest.raises(pfp.PfpError, match="shapes L"):
        job_of("dino_wm_paper", path, *SMALL)


def test_a_validation_folder_and_a_dataset_of_goals_must_fit_the_simulator_too(played, tmp_path):
    for part in ("train", "val"):
        write_pusht(tmp_path / part, played, "both")
    (tmp_path / "val/shapes.pkl").write_bytes(pickle.dumps(["T", "L", "T", "T"]))
    with pytest.raises(pfp.PfpError, match="val has blocks of the shapes L"):
        job_of("patch_vqbet_paper", tmp_path, SMALL[0])
    write_maze(tmp_path / "maze")
    with pytest.raises(pfp.PfpError, match="maze does not fit task=pusht_pose"):
        job_of("dino_wm_paper", tmp_path / "train", *SMALL, f"task.goals_from={tmp_path / 'maze'}")


def test_frames_that_are_not_square_are_drawn_again_and_damaged_ones_are_not(played, tmp_path):
    path = write_pusht(tmp_path, {**played, "frames": played["frames"][:, :, :24]}, "Patch Policy")
    assert job_of("patch_vqbet_paper", path, *SMALL).spec.sensors[0].shape == (SIDE, SIDE, 3)
    (path / "obses/episode_000.pth").write_bytes(b"PK")
    with pytest.raises(pfp.PfpError, match=r"episode_000\.pth may be cut off"):
        job_of("patch_vqbet_paper", path, *SMALL)


def test_a_camera_only_experiment_says_that_data_does_not_fit_its_task(played, tmp_path):
    with pytest.raises(pfp.PfpError, match=r"pusht\.h5 does not fit task=pusht, "):
        job_of("patch_vqbet_paper", write_pusht(tmp_path, played, "stable-worldmodel"), *SMALL)


def smooth(*shape):
    return np.random.default_rng(0).normal(0, 0.01, (3, STEPS, *shape)).cumsum(axis=1).astype(np.float32)


def pictures(*cameras):
    return np.random.default_rng(0).integers(0, 255, (3, STEPS, *cameras, SIDE, SIDE, 3), np.uint8)


def write_block_push(folder):
    write_tensors(folder, pictures(2), "obs_multiview/{:03d}.pth")
    for name, values in {"observations": smooth(16), "actions": smooth(2), "masks": np.ones((3, STEPS))}.items():
        np.save(folder / f"multimodal_push_{name}.npy", values)


def write_wall(folder):
    frames = pictures().transpose(0, 1, 4, 2, 3).astype(np.float32)
    write_tensors(folder, frames, states=smooth(2), actions=smooth(2), door_locations=smooth(1))


def write_maze(folder):
    write_tensors(folder, pictures(), states=smooth(4), actions=smooth(2))


OTHER_SIMULATORS = {
    "patch_diffusion_paper_cube": (
        lambda folder: write_tensors(folder, pictures(), latents=smooth(37), actions=smooth(5)),
        ("front_image",),
    ),
    "patch_vqbet_paper_blockpush": (write_block_push, ("front_image", "side_image")),
    "dino_wm_paper_maze": (write_maze, ("agent_state", "top_image")),
    "dino_wm_paper_wall": (write_wall, ("agent_state", "top_image")),
    "dino_wm_paper_deformable": (
        lambda folder: write_tensors(folder, pictures(), "{:06d}/obses.pth", states=smooth(50, 4), actions=smooth(4)),
        ("pixels",),
    ),
}


@pytest.mark.parametrize("experiment", OTHER_SIMULATORS)
def test_data_of_another_simulator_trains_and_is_not_scored(tmp_path, caplog, experiment):
    write, observed = OTHER_SIMULATORS[experiment]
    write(tmp_path)
    with caplog.at_level(logging.WARNING, "pfp"):
        job = job_of(experiment, tmp_path)
    assert job.spec.keys == observed and job.simulated_task is None
    assert caplog.text.count("no episode is played") == 1
    if "blockpush" in experiment:
        table = job.data.train.parts[0].table
        np.testing.assert_allclose(table.episode("action", 1), smooth(2)[1] / 0.03, rtol=1e-6)
        np.testing.assert_array_equal(table.episode("side_image", 1), pictures(2)[1, :, 1])


def test_the_true_state_does_not_stand_in_for_missing_frames(tmp_path):
    write_tensors(tmp_path, [], latents=smooth(37), actions=smooth(5))
    words = ["task=real", f"data_path={tmp_path}"]
    with pytest.raises(pfp.PfpError, match="whose paper observes front_image"):
        load_job(settings(*words))
    assert load_job(settings(*words, "obs_mode=state")).spec.keys == ("state",)


def test_rlbench_data_is_not_scored_in_lift(tmp_path):
    episodes = []
    for episode in datasets.arm_episodes(3):
        images = np.zeros((len(episode["robot_state"]), 5, 8, 8, 3), np.uint8)
        episodes.append({"robot_state": episode["robot_state"], "pcd_xyz": episode["pcd_xyz"], "images": images})
    job = job_of("pointflowmatch_paper", datasets.write(tmp_path / "a", episodes))
    assert job.task.config() == {"name": "real", "release": "rlbench"}


def test_another_tasks_recipe_and_typed_rollouts_are_refused(tmp_path):
    write_maze(tmp_path)
    with pytest.raises(pfp.PfpError, match="maze data, which does not fit task=pusht_pose"):
        job_of("dino_wm_paper", tmp_path)
    with pytest.raises(pfp.PfpError, match=r"rollout\.episodes has no effect.*does not have that simulator"):
        pfp.train(["+experiment=dino_wm_paper_maze", f"data_path={tmp_path}", "rollout.episodes=3"])


@pytest.mark.slow
def test_such_a_run_continues_and_is_scored_only_on_request(tmp_path, caplog):
    write_wall(tmp_path / "data")
    words = ["task=wall", "obs_mode=rgb", "backbone=cnn", f"data_path={tmp_path / 'data'}"]
    train(tmp_path / "run", *words, "max_duration=1ba")
    run = train(tmp_path / "run", *words, "max_duration=2ba")
    assert not (run / "rollouts").exists()
    few = ["rollout.episodes=1", "rollout.videos=0", "rollout.in_process=true", "rollout.max_steps=2"]
    with pytest.raises(pfp.PfpError, match="name it with task="):
        pfp.evaluate(run, few)
    assert pfp.evaluate(run, [*few, "task=wall", f"task.image_size={SIDE}"])["n_episodes"] == 1
    assert "compares with no paper's" in caplog.text
