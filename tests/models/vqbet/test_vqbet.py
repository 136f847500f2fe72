from unittest import mock

import numpy as np
import pytest
import torch
from scipy import stats

import pfp
from pfp.models.vqbet.tokenizer import ActionTokenizer
from pfp.tasks.collect import collect
from pfp.training.job import load_job
from tests.commands import Killed, assert_same_run, metrics, prepared, results, settings, train, train_until_killed
from tests.models.test_contract import SMALL_VQBET
from tests.toy import ReachTask

TOY = ["task=real", "dataloader.batch_size=32", "n_pred_steps=4", "validation.interval=1dur", "save_interval=1dur"]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "demos"
    collect(ReachTask(), 60, path, num_envs=1)
    return [*TOY, f"data_path={path}", "max_duration=250ba"]


@pytest.mark.parametrize("shared_offsets_past", ["null", pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.slow
def test_it_keeps_both_modes_and_logs_its_metrics(tmp_path, toy, shared_offsets_past):
    rollouts = ["rollout.episodes=0", "rollout.final_episodes=40", "rollout.in_process=true", "rollout.max_steps=7"]
    run = train(
        tmp_path / "run",
        *toy,
        *SMALL_VQBET,
        f"model.shared_offsets_past={shared_offsets_past}",
        "model.tokenizer_steps=200",
        "max_duration=500ba",
        "task.name=reach",
        *rollouts,
    )
    final = results(run / "rollouts/final")
    row = metrics(run)[-1]
    ends = np.array([episode["metrics"]["end"] for episode in final["episodes"]])
    assert final["success_rate"] >= 0.9 and min((ends > 0.9).sum(), (ends < -0.9).sum()) >= 10
    assert final["metric_ranges"]["end"] == [ends.min(), ends.max()] and 0.25 <= row["metrics/valid/code_usage"] <= 1
    mean, mean_square, largest = (row[f"metrics/valid/action_diff{name}"] for name in ("_mean_res2", "", "_max"))
    assert 0 < mean <= mean_square**0.5 <= largest < 1


@pytest.mark.parametrize(
    "method", [SMALL_VQBET, ("model=flow_target", "denoiser.width=64", "denoiser.blocks=1")], ids=["vqbet", "flow"]
)
@pytest.mark.long
def test_the_goal_decides_the_action(tmp_path, toy, method):
    goals = ["goal.source=future", "goal.min_gap=2", "max_duration=400ba"]
    robot = pfp.Controller(pfp.load(train(tmp_path / "run", *toy, *method, *goals)))
    with pytest.raises(pfp.PfpError, match=r"reset\(goal=\.\.\.\)"):
        robot.act({"state": [0.0]})
    for seed in range(10):
        side = (-1) ** seed
        robot.reset({"state": [0.8 * side]}, seed=seed)
        assert side * robot.act({"state": [0.0]})[0] > 0.1


def test_a_run_killed_during_and_after_the_fitting_ends_as_an_unbroken_one(tmp_path, arm_data):
    options = [
        "task=real",
        f"data_path={arm_data}",
        *SMALL_VQBET,
        "max_duration=6ba",
        "save_interval=2ba",
        "bundle.at_start=true",
    ]
    with mock.patch("torch.optim.Adam.step", side_effect=[None, None, Killed]), pytest.raises(Killed):
        train(tmp_path / "run", *options)
    train_until_killed(tmp_path / "run", 3, *options)
    with mock.patch.object(ActionTokenizer, "fit") as fit:
        run = train(tmp_path / "run", *options)
    assert_same_run(run, train(tmp_path / "unbroken", *options))
    first, last = (pfp.load(path).tokenizer.state_dict() for path in (run / "bundles/step-0", run))
    torch.testing.assert_close(first, last, rtol=0, atol=0)
    assert fit.call_count == 0


def test_each_stage_brings_the_decoding_closer():
    chunks = torch.randn(500, 2, generator=torch.Generator().manual_seed(0))
    errors = []
    for stages in (1, 3):
        torch.manual_seed(0)
        tokenizer = ActionTokenizer(2, stages, codes=4, latent_size=8)
        tokenizer.fit(chunks, torch.ones_like(chunks, dtype=torch.bool), steps=150, batch_size=64)
        errors.append((tokenizer.decode(tokenizer.encode(chunks)) - chunks).abs().mean())
    assert errors[1] < 0.7 * errors[0] < 0.7 * chunks.abs().mean()


def test_codes_are_sampled_by_their_probabilities_and_the_loss_is_focal(arm_data):
    model, batch = prepared(["task=real", f"data_path={arm_data}", *SMALL_VQBET])
    chances = torch.tensor([0.5, 0.3, 0.15, 0.05])
    codes = model._sample(chances.log().expand(4000, 1, 4), model.normal(torch.arange(4000), "test", (1, 4)))
    assert stats.chisquare(codes.flatten().bincount(), 4000 * chances.double() / chances.double().sum()).pvalue > 0.01
    model.code_head[-1].weight.data.zero_()
    model.code_head[-1].bias.data.zero_()
    assert model.loss(model(batch), batch)["codes"].item() == pytest.approx(5.5 * 0.75**2 * np.log(4))


def test_pusht_gives_its_goal_to_rollouts_and_a_task_without_any_refuses(tmp_path, pusht_data):
    rollouts = ["rollout.episodes=0", "rollout.final_episodes=2", "rollout.max_steps=3", "rollout.in_process=true"]
    options = ["task=pusht", f"data_path={pusht_data}", "goal.source=task", "rollout.ensemble=true", "max_duration=1ba"]
    final = results(train(tmp_path / "run", *options, *rollouts) / "rollouts/final")
    assert (final["errors"], final["ensemble"]) == ([], True)
    spec = load_job(settings(*options)).spec
    with pytest.raises(pfp.PfpError, match="gives no goals"):
        ReachTask().check_spec(type(spec)(spec.observations[:0], "action", 1, (0,), (0,), goal=spec.goal))
