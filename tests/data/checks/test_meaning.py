"""What is learnt is what the user meant: a new run fixes untidy data, or refuses it."""

import json

import h5py
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pfp
from pfp.core.layouts import Layout
from pfp.data.writing.writer import write_zarr
from pfp.evaluation.video import VideoWriter
from pfp.processing.ranges import Range
from pfp.processing.representation import Representation
from pfp.tasks.gym.env import GymEnv
from pfp.training.job import load_job
from tests import datasets
from tests.commands import command, settings, train
from tests.data.formats.test_formats import pictures, write_robomimic
from tests.data.sampling.test_windows import everything

STEPS = np.arange(41)


def job_of(path, *overrides):
    return load_job(settings("task=real", f"data_path={path}", *overrides))


def commanded(states):
    """Episodes whose action is the next state."""
    return [{"state": values[:-1].copy(), "action": values[1:].copy()} for values in states]


def walks(count=6, first=0):
    return [np.random.default_rng(seed).normal(size=(41, 3)).cumsum(axis=0) for seed in range(first, first + count)]


def test_cameras_are_observed_unless_the_user_says_otherwise(tmp_path):
    path = datasets.write(tmp_path / "a", [{**episode, "front": pictures(40)} for episode in commanded(walks())])
    assert job_of(path).spec.keys == ("state", "front")
    assert job_of(path, "obs_mode=state").spec.keys == job_of(path, "backbone=state").spec.keys == ("state",)
    with_depth = [{**episode, "range": np.ones((40, 20, 20))} for episode in commanded(walks())]
    depth = datasets.write(tmp_path / "b", with_depth)
    with pytest.raises(pfp.PfpError, match=r"cannot see range.*obs_mode=state"):
        job_of(depth)


@pytest.mark.parametrize("late", [0, 1, 2])
def test_late_actions_are_taken_that_much_later(tmp_path, late):
    episodes = [{"state": states[2:-1], "action": states[3 - late : 41 - late]} for states in walks()]
    job = job_of(datasets.write(tmp_path / "a", episodes))
    assert job.spec.action_offsets[0] == late
    first = everything(job.data.train)["action"][0, 0]
    np.testing.assert_allclose(first, episodes[job.data.train.parts[0].episodes[0]]["state"][1], rtol=1e-6)
    assert job_of(tmp_path / "a", "dataset.action_offset=0").spec.action_offsets[0] == 0


def test_actions_that_are_late_only_in_part_are_refused(tmp_path):
    on_time = commanded(walks())
    late = [{"state": states, "action": states} for states in walks(first=10)]
    paths = [datasets.write(tmp_path / name, episodes) for name, episodes in {"a": on_time, "b": late}.items()]
    with pytest.raises(pfp.PfpError, match="late by different numbers of steps"):
        job_of(f"[{paths[0]},{paths[1]}]")
    for episode in on_time:
        episode["action"][:, 2] = episode["state"][:, 2]
    with pytest.raises(pfp.PfpError, match=r"columns 2 of the actions repeat.*columns 0, 1 are on time"):
        job_of(datasets.write(tmp_path / "c", on_time))


def test_libero_comes_upright_with_the_action_that_follows(tmp_path):
    job = job_of(write_robomimic(tmp_path / "a.hdf5", [1, 2], problem_info="{}"), "dataset.train_fraction=1")
    assert job.spec.action_offsets[0] == 1
    np.testing.assert_array_equal(job.data.train.parts[0].table.episode("agentview_image", 0), pictures(4, 1)[:, ::-1])


def swing(seed):
    """Angles in radians, to and fro across half a turn."""
    return np.pi + 0.3 * np.sin(STEPS / 3 + seed)[:, None]


def turns(seed, axis=(0.72, 0.09, 0.69)):
    return Rotation.from_rotvec(swing(seed) * np.array(axis) / np.linalg.norm(axis))


def wrap(angles):
    return (angles + np.pi) % (2 * np.pi) - np.pi


COLUMNS = {
    "angle:1": lambda seed: wrap(swing(seed)),
    "angle:1 from zero": lambda seed: (swing(seed) + np.pi) % (2 * np.pi),
    "angle_deg:1": lambda seed: np.degrees(wrap(swing(seed))),
    "angle_deg:1 from zero": lambda seed: np.degrees(swing(seed) + np.pi) % 360,
    "delta_angle:1": lambda seed: np.diff(wrap(swing(seed)), axis=0, prepend=wrap(swing(seed))[:1]),
    "axis_angle:3": lambda seed: turns(seed).as_rotvec(),
    "axis_angle:3 nearly about x": lambda seed: turns(seed, (1, 0.1, 0.05)).as_rotvec(),
    "quaternion:4": lambda seed: turns(seed).as_quat(canonical=True),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_what_wraps_is_found_has_no_jump_inside_and_comes_back_as_it_was_recorded(tmp_path, name):
    places = [0.4 + 0.003 * states for states in walks()]
    poses = [np.hstack([places[seed], COLUMNS[name](seed), STEPS[:, None] > 20]) for seed in range(6)]
    spec = job_of(datasets.write(tmp_path / "a", commanded(poses)), "dataset.action_offset=0").spec
    assert spec.action_layout.words() == spec.state_layout.words() == ["other:3", name.split()[0], "other:1"]

    form = Representation(spec.action_layout)
    recorded = Range(spec.action_size)
    values = torch.tensor(poses[0]).float()
    recorded.widen(form.with_deltas_wrapped(torch.tensor(np.array(poses))))
    assert form.encode(values)[:, :-1].diff(dim=0).abs().max() < 0.25
    back = form.decode(form.encode(values), recorded)
    torch.testing.assert_close(form.encode(back), form.encode(values), atol=2e-3, rtol=0)
    if name.startswith("angle"):
        torch.testing.assert_close(back[1:], values[1:], atol=1e-3, rtol=0)  # The first lies on the seam.
    assert job_of(tmp_path / "a", "dataset.find_angles=false", "dataset.spikes=keep").spec.action_layout is None


@pytest.mark.parametrize(
    "column",
    [
        lambda seed: 6.2 * (STEPS[:, None] % 10 < 5),
        lambda seed: np.random.default_rng(seed).uniform(-np.pi, np.pi, (41, 4)),
        lambda seed: np.random.default_rng(seed).uniform(0, 360, (41, 1)),
        lambda seed: 0.3 * STEPS[:, None] + seed,
        lambda seed: turns(seed).as_quat(),
    ],
    ids=["a switch", "noise", "pixels", "a joint of many turns", "a quaternion that keeps its sign"],
)
def test_what_does_not_wrap_is_left_alone(tmp_path, column):
    episodes = commanded([column(seed).astype(float) for seed in range(6)])
    assert job_of(datasets.write(tmp_path / "a", episodes)).spec.action_layout is None


def test_a_found_angle_is_exported_and_scored_around_the_circle(tmp_path, capsys):
    data = datasets.write(tmp_path / "a", commanded([COLUMNS["angle_deg:1"](seed) for seed in range(6)]))
    run = train(tmp_path / "run", "task=real", f"data_path={data}", "max_duration=2ba", "model.steps=1")
    assert command(capsys, "export", f"checkpoint={run}", f"out={tmp_path}/a.onnx").code == 0
    assert command(capsys, "eval", f"checkpoint={run}", f"data_path={data}", f"out={tmp_path}/out").code == 0
    errors = json.loads((tmp_path / "out/action_errors.json").read_text())["trained_on"]["errors"]["angle_deg"]
    assert errors["mean_action"] < 20


@pytest.mark.parametrize(
    ("key", "steps", "value"), [("state", [20], 65535), ("action", [7, 8], -9999), ("state", [0], 0)]
)
def test_a_spike_is_refused_by_its_place_or_mended_on_request(tmp_path, key, steps, value):
    episodes = commanded([1000 + 0.2 * STEPS[:, None] + np.arange(3) * seed for seed in range(6)])
    clean = episodes[3][key].copy()
    episodes[3][key][steps, 1] = value
    path = datasets.write(tmp_path / "a", episodes)
    with pytest.raises(
        pfp.PfpError, match=rf"'{key}' has 1 spike.* {value} in column 1 at step {steps[0]} of episode 3"
    ):
        job_of(path)
    despiked = job_of(path, "dataset.spikes=interpolate").data.train.parts[0].table
    kept = job_of(path, "dataset.spikes=keep").data.train.parts[0].table
    np.testing.assert_allclose(despiked.episode(key, 3), clean, atol=0.21 if steps == [0] else 1e-3)
    assert kept.episode(key, 3)[steps[0], 1] == value


def test_rare_commands_and_an_arm_that_seldom_moves_are_no_spikes(tmp_path):
    generator = np.random.default_rng(0)
    episodes = []
    for seed in range(50):
        button = (STEPS == 20) * 1.0
        seldom = generator.normal(0, 1e-4, 41) + (seed == 0) * np.sin(STEPS / 13)
        settling = generator.normal(0, 1e-4, 41) + 0.005 * (seed == 1) * (STEPS == 0)
        still = generator.normal(0, 1e-4, (41, 3))
        episodes.append(np.column_stack([np.sin(STEPS / 7 + seed), button, seldom, settling, still]))
    path = datasets.write(tmp_path / "a", commanded(episodes))
    assert len(job_of(path, "dataset.action_offset=0").data.train) == 1800


def test_a_clouds_stray_point_is_refused_until_it_is_cropped(tmp_path):
    episodes = datasets.arm_episodes()
    for episode in episodes:
        episode["pcd_xyz"][5, 0] = 65.535
    path = datasets.write(tmp_path / "a", episodes)
    with pytest.raises(pfp.PfpError, match=r"stray points.*crop_box"):
        job_of(path)
    assert job_of(path, "dataset.crop_box=[0,0,0,1,1,1]").spec.keys == ("robot_state", "pcd_xyz")


def test_a_layout_that_the_values_contradict_is_refused(tmp_path):
    path = datasets.write(tmp_path / "a", commanded([10 + 0.01 * states for states in walks()]))
    layouts = ["dataset.state_layout=[position]", "dataset.action_layout=[delta_position]"]
    with pytest.raises(pfp.PfpError, match="Are they absolute"):
        job_of(path, *layouts)
    assert job_of(path, *layouts, "dataset.trust_layouts=true").spec.action_layout == Layout.parse(["delta_position"])


@pytest.mark.parametrize(
    ("name", "is_refused"), [("cmd", True), ("u", True), ("joint_target", True), ("joint_vel", False)]
)
def test_a_column_that_may_be_the_actions_is_not_passed_over(tmp_path, name, is_refused):
    episodes = [
        {"state": episode["state"], name: episode["action"], "timestamp": STEPS[:-1]} for episode in commanded(walks())
    ]
    path = datasets.write(tmp_path / "a", episodes)
    if is_refused:
        with pytest.raises(pfp.PfpError, match=f"dataset.columns.action={name}"):
            job_of(path)
    assert job_of(path, f"dataset.future_states={is_refused}").spec.action_key == "state"


def test_a_rate_is_the_datasets_and_others_are_refused(tmp_path):
    write_zarr(tmp_path / "fast", datasets.pusht_episodes(), {"control_hz": 30})
    with pytest.raises(pfp.PfpError, match="runs at 10 Hz, but the model's data at 30 Hz"):
        job_of(tmp_path / "fast", "task=pusht")
    assert job_of(tmp_path / "fast", "task=pusht", "rollout.episodes=0").spec.control_hz == 30

    for folder in ("files", "videos"):
        (tmp_path / folder).mkdir()
    for rate in (10, 30):
        env_args = json.dumps({"env_name": "Lift", "env_kwargs": {"control_freq": rate}})
        write_robomimic(tmp_path / f"files/{rate}.hdf5", [rate], env_args=env_args)
        write_zarr(
            tmp_path / "split" / {10: "train", 30: "valid"}[rate], commanded(walks(first=rate)), {"control_hz": rate}
        )
        video = VideoWriter(tmp_path / f"videos/{rate}.mp4", rate)
        for frame in pictures(4):
            video.add(frame)
        video.finish()
    for folder, model in {"files": "flow", "split": "flow", "videos": "gr1"}.items():
        with pytest.raises(pfp.PfpError, match=r"different rates.*dataset\.control_hz"):
            job_of(tmp_path / folder, f"model={model}")
    assert job_of(tmp_path / "split", "dataset.control_hz=20").spec.control_hz == 20


def test_a_gym_env_of_whole_numbers_gets_its_actions_rounded():
    import gymnasium

    class Counter(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Box(-1, 1, (3,), np.int64)

        def reset(self, *, seed=None, options=None):
            return np.zeros(3, int), {}

        def step(self, action):
            return action, 0.0, False, False, {"success": False}

    env = GymEnv(gymnasium.envs.registration.EnvSpec("Counter-v0", Counter, disable_env_checker=True), {}, False)
    env.reset()
    assert env.step(np.float32([0.98, -0.6, 0.3]))[0]["state"].tolist() == [1, -1, 0]


def test_fine_tuning_rescales_the_arm_that_rested_and_no_other(tmp_path):
    resting = [np.hstack([states, 0.5 + 1e-3 * np.diff(states, axis=0, prepend=0)]) for states in walks()]
    moving = [np.hstack(pair) for pair in zip(walks(first=10), walks(first=20), strict=True)]
    options = ["task=real", "max_duration=1ba", "dataset.action_offset=0"]
    source = train(tmp_path / "a", *options, f"data_path={datasets.write(tmp_path / 'rest', commanded(resting))}")
    options += [f"data_path={datasets.write(tmp_path / 'move', commanded(moving))}"]
    runs = source, train(tmp_path / "tuned", *options, f"load_path={source}"), train(tmp_path / "new", *options)
    for name in ("vectors", "actions"):
        old, tuned, new = (getattr(pfp.load(run).preprocessor, name).spread for run in runs)
        torch.testing.assert_close(tuned, torch.cat([old[:, :3], new[:, 3:]], dim=1))

    exported = tmp_path / "resting.onnx"
    from pfp.deploy.export import export

    assert "within" in export(pfp.load(source), exported, tolerance=1e-4)


def test_validation_holds_nothing_that_was_trained_on(tmp_path):
    def validated(job):
        return {
            part.table.short_digest("action", episode) for part in job.data.valid.parts for episode in part.episodes
        }

    old = datasets.write(tmp_path / "old", commanded(walks(30, first=10)))
    source = train(tmp_path / "source", "task=real", f"data_path={old}", "max_duration=1ba")
    seen = set(pfp.load(source).description["trained_on"])
    tuning = [datasets.write(tmp_path / "all", commanded(walks(40))), f"load_path={source}"]
    assert len(validated(job_of(*tuning))) == 4 and not validated(job_of(*tuning)) & seen
    assert validated(job_of(*tuning, "dataset.validate_on_seen=true")) & seen

    datasets.write(tmp_path / "split/train", commanded(walks(4)))
    datasets.write(tmp_path / "split/valid", commanded(walks(3, first=2)))
    assert job_of(tmp_path / "split").data.valid.parts[0].episodes == [2]


@pytest.mark.slow
def test_evaluation_turns_images_as_training_did(tmp_path, capsys):
    path = tmp_path / "demos.hdf5"
    with h5py.File(path, "w") as file:
        for number, episode in enumerate(commanded(walks(3))):
            file[f"data/demo_{number}/obs/front"] = np.tile(pictures(40, number), (1, 2, 2, 1))
            file[f"data/demo_{number}/obs/state"] = episode["state"]
            file[f"data/demo_{number}/actions"] = episode["action"]
    run = train(tmp_path / "run", "task=real", f"data_path={path}", "dataset.flip_images=true", "max_duration=2ba")
    command(capsys, "convert", f"data_path={path}", f"out={tmp_path}/turned.hdf5", "dataset.flip_images=true")
    command(capsys, "convert", f"data_path={path}", f"out={tmp_path}/plain.zarr")

    def evaluate(name, *options):
        outcome = command(
            capsys, "eval", f"checkpoint={run}", *options, f"out={tmp_path / name}", "dataset.max_episodes=1"
        )
        if outcome.code:
            return outcome.err
        return json.loads((tmp_path / name / "action_errors.json").read_text())["held_out"]

    usual = evaluate("usual", f"data_path={path}")
    assert usual == evaluate("typed", f"data_path={path}", "dataset.flip_images=true")
    assert usual == evaluate("copy", f"data_path={tmp_path}/turned.hdf5")
    assert usual != evaluate("unturned", f"data_path={path}", "dataset.flip_images=false")
    assert "dataset.flip_images=false" in evaluate("zarr", f"data_path={tmp_path}/plain.zarr")
