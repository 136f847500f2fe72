"""A policy that moves the square at random, and a world model that knows where each move leads."""

from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.runs.remote.model_card import model_card
from tests import datasets
from tests.commands import command, results, train
from tests.models.latent_world.conftest import sliding_episodes

POLICY = ["n_obs_steps=2", "n_pred_steps=2", "n_action_steps=1", "denoiser.width=32", "validation.interval=1dur"]


def frame_at(place):
    episode = sliding_episodes()[0]
    return {key: episode[key][np.argmax(episode["place"] == place)] for key in ("camera", "place")}


@pytest.fixture(scope="module")
def wanderer(tmp_path_factory):
    data = datasets.write(tmp_path_factory.mktemp("sliding") / "data", sliding_episodes())
    words = ["task=real", f"data_path={data}", "obs_keys=[place]", *POLICY, "n_pred_steps=1", "max_duration=40ba"]
    words += ["model.prediction=velocity", "model.times=uniform", "optimizer._target_=torch.optim.AdamW"]
    return pfp.load(train(tmp_path_factory.mktemp("runs") / "run", *words))


def first_moves(policy, goal, **keywords):
    moves = []
    for seed in range(8):
        robot = pfp.Controller(policy, seed, warn=False, **keywords)
        robot.reset(None if goal is None else frame_at(goal))
        moves.append(robot.act(frame_at(1)).item())
    return np.array(moves)


def test_the_ranker_picks_the_proposal_that_leads_to_the_goal(wanderer, trained):
    ranker = pfp.load(trained)
    alone = first_moves(wanderer, None)
    assert np.array_equal(first_moves(wanderer, 3, ranker=ranker, proposals=1), alone) and alone.std() > 0.5
    assert np.median(first_moves(wanderer, 3, ranker=ranker, proposals=64)) == pytest.approx(2, abs=0.5)
    assert np.median(first_moves(wanderer, 0, ranker=ranker, proposals=64)) == pytest.approx(-1, abs=0.5)


def test_a_pair_that_does_not_fit_is_refused(wanderer, trained, run):
    ranker = pfp.load(trained)
    with pytest.raises(pfp.PfpError, match="the actions' size is 1 in one and 2 in the other"):
        pfp.Controller(wanderer, ranker=pfp.load(run))
    with pytest.raises(pfp.PfpError, match="FlowPolicy is no world model"):
        pfp.Controller(wanderer, ranker=wanderer)
    with (
        mock.patch.dict(wanderer.description, names={"action": ["pan", "lift"]}),
        mock.patch.dict(ranker.description, names={"action": ["lift", "pan"]}),
        pytest.raises(pfp.PfpError, match=r"'action' is \[pan, lift\] in one and \[lift, pan\]"),
    ):
        pfp.Controller(wanderer, ranker=ranker)
    with pytest.raises(pfp.PfpError, match="without a ranker"):
        pfp.Controller(wanderer, proposals=4)
    with pytest.raises(pfp.PfpError, match="Give it one with reset"):
        pfp.Controller(wanderer, ranker=ranker).act(frame_at(1))
    robot = pfp.Controller(wanderer, ranker=ranker)
    robot.reset(frame_at(2))
    with pytest.raises(pfp.PfpError, match="has no 'camera'"):
        robot.act({"place": np.ones(1)})


def test_eval_ranks_a_policy_with_goals_and_records_it(explored, run, tmp_path, capsys):
    task = ["task=pusht_pose", f"data_path={explored}", "task.goal_steps=6", "task.horizon=3", "obs_mode=rgb"]
    learning = ["goal.source=future", "backbone=cnn", "backbone.stack_frames=false", "model.relative=false"]
    policy = train(tmp_path / "policy", *task, *POLICY, *learning, "max_duration=2ba", "rollout.episodes=0")
    quick = ["eval", f"checkpoint={policy}", "rollout.episodes=2", "rollout.in_process=true", "rollout.videos=0"]
    variants = {"alone": [], "one": [f"ranker={run}", "proposals=1"], "four": [f"ranker={run}", "proposals=4"]}
    for name, words in variants.items():
        assert (outcome := command(capsys, *quick, *words, f"out={tmp_path / name}")).code == 0, outcome
    alone, one, four = (results(tmp_path / name) for name in variants)
    assert alone["episodes"] == one["episodes"] != four["episodes"] and "the best of 4 chunks" in outcome.out
    assert alone["ranking"] is None is alone["unranked"]
    assert four["unranked"]["episodes"] == one["unranked"]["episodes"] == alone["episodes"]
    assert four["unranked"]["score_gain"] == pytest.approx(four["score"] - alone["score"])
    beside = f"unranked, success {alone['n_successes']}/2 and score {alone['score']:.3f}"
    assert beside in outcome.out and "ranking changes the score by" in outcome.out
    assert beside in model_card(pfp.load(policy).description, "lab/ranked", 2, [four])
    assert four["ranking"]["bundle_hash"] == results(run / "rollouts/final")["bundle_hash"]
    assert "ranker names no world model" in command(capsys, *quick, "proposals=4").err
    assert "at least 0" in command(capsys, *quick, f"ranker={run}", "planner.proprio_weight=-5").err
    assert "does not search" in command(capsys, *quick, f"ranker={run}", "planner.samples=4").err
