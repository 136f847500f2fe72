import numpy as np
import pytest
import torch

import pfp
from pfp.data.sampling.windows import frames_of
from pfp.tasks.collect import collect
from pfp.training.job import load_job
from tests import datasets
from tests.commands import metrics, prepared, results, settings, train, train_until_killed
from tests.toy import ReachTask


@pytest.mark.slow
def test_a_tiny_policy_learns_a_two_mode_task_and_keeps_both_modes(tmp_path):
    collect(ReachTask(), 80, tmp_path / "demos", num_envs=1)
    run = train(
        tmp_path / "run",
        "task=real",
        "task.name=reach",
        f"data_path={tmp_path / 'demos'}",
        *["max_duration=600ba", "dataloader.batch_size=64", "denoiser.width=64", "denoiser.blocks=2"],
        *["n_pred_steps=4", "validation.interval=1dur", "save_interval=1dur", "model.schedule=linear"],
        *["rollout.episodes=0", "rollout.final_episodes=100", "rollout.in_process=true", "rollout.max_steps=7"],
    )
    final = results(run / "rollouts/final")
    ends = np.array([episode["metrics"]["end"] for episode in final["episodes"]])
    # Averaging the two modes would stand still, and not reach an end within 7 steps.
    assert final["success_rate"] >= 0.9 and min((ends > 0.9).sum(), (ends < -0.9).sum()) >= 25


def test_relative_actions_move_with_the_scene(arm_run, arm_data):
    model = pfp.load(arm_run)
    model.denoiser.first.weight.data[:, 80:83] = model.denoiser.first.weight.data[:, 157:160] = 0  # Own position.
    frames = frames_of(prepared(["task=real", f"data_path={arm_data}", "n_obs_steps=2"])[1])
    shift = torch.tensor([0.3, -0.2, 0.1])
    pose_shift = torch.cat([shift, torch.zeros(7)])
    noise = torch.randn(4, *model.noise_shape)
    moved = {"pcd_xyz": frames["pcd_xyz"] + shift, "robot_state": frames["robot_state"] + pose_shift}
    expected = model.predict(model.encode(frames), noise) + pose_shift
    torch.testing.assert_close(model.predict(model.encode(moved), noise), expected, atol=1e-4, rtol=0)


def test_relative_needs_a_layout(pusht_data):
    with pytest.raises(pfp.PfpError, match="state_layout declares no position"):
        prepared(["task=real", f"data_path={pusht_data}", "model.relative=true"])


def test_the_loss_is_the_weighted_sum_of_its_logged_parts(arm_run):
    row = metrics(arm_run)[-1]
    for prefix, total in [("loss/train/", "loss/train/total"), ("metrics/valid/loss_", "metrics/valid/loss")]:
        parts = 10 * row[f"{prefix}position"] + 10 * row[f"{prefix}rotation"] + row[f"{prefix}gripper"]
        assert row[total] == pytest.approx(parts, rel=1e-5)


def test_statistics_come_from_training_episodes_only(tmp_path):
    path = datasets.write(tmp_path / "data", datasets.numbered_episodes([1] * 5))
    overrides = ["task=real", f"data_path={path}", "dataset.train_fraction=0.6"]
    training = load_job(settings(*overrides)).data.train.parts[0].episodes
    assert np.mean(training) != 2
    np.testing.assert_allclose(prepared(overrides)[0].preprocessor.actions.mean, -100 * np.mean(training), rtol=1e-6)


def test_constant_columns_train_and_come_back_exactly(tmp_path):
    episodes = [
        {key: np.hstack([values, np.full((len(values), 1), 0.37, np.float32)]) for key, values in episode.items()}
        for episode in datasets.numbered_episodes([9, 9, 9])
    ]
    run = train(tmp_path / "run", "task=real", f"data_path={datasets.write(tmp_path / 'd', episodes)}", "epochs=2")
    model = pfp.load(run)
    plain, nudged = (pfp.Controller(model).act({"state": [3.0, constant]}) for constant in (0.37, 0.371))
    assert plain[1] == np.float32(0.37) and abs(nudged[0] - plain[0]) < 0.5


def test_a_real_robots_data_gives_actions_in_its_units(real_data, tmp_path):
    path = real_data / "demogen/flower.zarr"
    run = train(tmp_path / "run", "task=real", f"data_path={path}", "max_duration=60ba", "validation.interval=1dur")
    episodes = pfp.open_episodes(path)
    robot = pfp.Controller(pfp.load(run))
    states, clouds, recorded = (episodes.read(key, 0) for key in ("state", "point_cloud", "action"))
    actions = np.array(
        [robot.act({"state": state, "point_cloud": cloud}) for state, cloud in zip(states, clouds, strict=True)]
    )
    assert 0.3 < actions[:, :3].std() / recorded[:, :3].std() < 3


def test_fine_tuning_frees_a_constant_action_and_remembers_the_earlier_episodes(tmp_path):
    moving = datasets.robot_episodes(count=3)
    still = [{**episode, "action": episode["action"] * ([1] * 6 + [0])} for episode in moving]
    shared = ["task=real", "max_duration=2ba", "save_interval=1ba", "dataset.train_fraction=1"]
    base = train(tmp_path / "base", *shared, f"data_path={datasets.write(tmp_path / 'still', still)}")
    tuning = [*shared, f"data_path={datasets.write(tmp_path / 'moving', moving)}", f"load_path={base}"]
    train_until_killed(tmp_path / "tuned", 2, *tuning)
    model = pfp.load(train(tmp_path / "tuned", *tuning))
    actions = torch.tensor(moving[0]["action"][None, 4:])
    anchor = torch.zeros(1, 1)
    torch.testing.assert_close(
        model.preprocessor.restore_actions(model.preprocessor.normalize_actions(actions, anchor), anchor), actions
    )
    assert len(model.description["trained_on"]) == 6


def test_early_times_are_the_cubes_of_uniform_ones(arm_data):
    model, _ = prepared(["task=real", f"data_path={arm_data}", "model.times=early"])
    times = model._sample_time(torch.arange(20_000))
    np.testing.assert_allclose(np.quantile(times, [0.2, 0.5, 0.8]), [0.008, 0.125, 0.512], rtol=0.1)
