"""`pfp improve method=reward`: its targets against known answers, and its rounds on a goal that the policy misses."""

import shutil
from unittest import mock

import numpy as np
import pytest
import torch

import pfp
from pfp.deploy.example_inputs import example_inputs
from pfp.improving.reward.actor_critic import ActorCritic
from pfp.improving.reward.exploration import Decision
from pfp.improving.reward.replay import Replay
from pfp.nets.residual import Residual
from pfp.runs.bundle import model_hash
from tests.commands import Killed, command
from tests.improving.conftest import TRAIN


def episode(states, offsets=None):
    offsets = torch.zeros(len(states), 1) if offsets is None else offsets
    return [
        Decision(torch.tensor([float(state)]), offset, offset) for state, offset in zip(states, offsets, strict=True)
    ]


def test_a_success_ends_its_returns_and_a_failure_is_only_cut_off():
    transitions = Replay.of([episode(range(4)), episode(range(10, 13))], [True, False]).transitions()
    discount = 0.5**0.25
    assert transitions["state"].ravel().tolist() == [0, 1, 2, 3, 10, 11]
    assert transitions["next_state"].ravel()[[0, 4, 5]].tolist() == [3, 12, 12]
    assert transitions["reward"].tolist() == pytest.approx([0, discount**2, discount, 1, 0, 0])
    assert transitions["discount"].tolist() == pytest.approx([discount**3, 0, 0, 0, discount**2, discount])


def test_the_actor_learns_the_offset_that_succeeds_in_each_state():
    torch.manual_seed(0)
    sides = torch.randint(2, (400,)) * 2 - 1
    offsets = torch.rand(400, 1) * 2 - 1
    successes = ((offsets[:, 0] - 0.5 * sides).abs() < 0.25).tolist()
    episodes = [
        episode([side, 0][: 2 - success], offset.expand(2 - success, 1))
        for side, offset, success in zip(sides, offsets, successes, strict=True)
    ]
    learner = ActorCritic(Residual(1, 1, 32))
    learner.fit(Replay.of(episodes, successes), 300, 0, trains_actor=False)
    assert not learner.actor(torch.ones(1, 1)).any()
    learner.fit(Replay.of(episodes, successes), 300, 1, trains_actor=True)
    assert learner.actor(torch.tensor([[-1.0], [1.0]])).ravel().tolist() == pytest.approx([-0.5, 0.5], abs=0.25)


def words(ckpt, out_name, rounds=2):
    keys = ["method=reward", "episodes=3", "residual.updates=2", TRAIN]
    return ["run_name=weak", f"out_name={out_name}", f"ckpt_dir={ckpt}", f"rounds={rounds}", *keys]


@pytest.fixture(scope="module")
def lucky():
    """The weak policy succeeds in no episode, so its first of each round counts as a success."""
    usual = Replay.of
    with mock.patch.object(Replay, "of", lambda episodes, successes: usual(episodes, [True, *successes[1:]])):
        yield


def test_without_a_success_it_stops_and_keeps_no_round(ckpt, capsys):
    outcome = command(capsys, "improve", *words(ckpt, "hopeless"))
    assert outcome.code == 2 and "None of 3 episodes succeeded" in outcome.err
    assert not (ckpt / "hopeless/round-1").exists()


@pytest.fixture(scope="module")
def steered(ckpt, lucky):
    pfp.improve(words(ckpt, "steered"))
    return ckpt / "steered"


def test_the_bundle_is_the_frozen_policy_with_one_offset_for_a_chunk(ckpt, steered):
    chunks = []
    for policy in (pfp.load(ckpt / "weak"), pfp.load(steered)):
        inputs = example_inputs(policy, 3)
        features, _ = policy.encode_batch(inputs)
        actions = policy.predict(features, inputs["noise"])
        chunks.append(policy.preprocessor.normalize_actions(actions, features["anchor"]).detach())
    offsets = (chunks[1] - chunks[0])[:, 1:]  # The first action never varies, and so has no scale.
    assert 1e-5 < offsets.abs().max() <= 0.5
    np.testing.assert_allclose(offsets, offsets[:, :1].expand_as(offsets), atol=1e-5)


def test_a_killed_improvement_ends_as_an_unbroken_one(ckpt, steered):
    usual = ActorCritic.fit

    def fit_until_the_second_round(learner, *arguments, trains_actor):
        if trains_actor:
            raise Killed
        usual(learner, *arguments, trains_actor)

    with mock.patch.object(ActorCritic, "fit", fit_until_the_second_round), pytest.raises(Killed):
        pfp.improve(words(ckpt, "resumed"))
    pfp.improve(words(ckpt, "resumed"))
    assert model_hash(pfp.load(ckpt / "resumed")) == model_hash(pfp.load(steered))
    assert model_hash(pfp.load(steered)) != model_hash(pfp.load(steered / "round-1"))


def test_it_exports_and_refuses_fine_tuning(ckpt, steered, tmp_path, capsys):
    assert command(capsys, "export", f"checkpoint={steered}", f"out={tmp_path}/policy.onnx").code == 0
    outcome = command(capsys, "train", "task=real", f"load_path={steered}", f"ckpt_dir={tmp_path}")
    assert outcome.code == 2 and "residual" in outcome.err


def test_it_is_compared_but_not_diagnosed(ckpt, steered, tmp_path, capsys):
    assert command(capsys, "compare", f"a={steered}/source", f"b={steered}", f"out={tmp_path}/page.html").code == 0
    assert "is a residual" in command(capsys, "diagnose", f"checkpoint={steered}").err


def test_a_damaged_round_is_named(ckpt, steered, capsys):
    (shutil.copytree(steered, ckpt / "damaged") / "round-1/replay.safetensors").write_text("cut")
    outcome = command(capsys, "improve", *words(ckpt, "damaged", rounds=3))
    assert outcome.code == 2 and "replay.safetensors is missing, cut off or damaged" in outcome.err


@pytest.mark.parametrize(
    ("word", "cause"),
    [("robot=sim", "takes no robot="), ("takeover.steps=3", "not for method=reward"), ("residual.noise=0", "above 0")],
)
def test_mistakes_are_refused_before_any_work(ckpt, capsys, word, cause):
    outcome = command(capsys, "improve", *words(ckpt, "never"), word)
    assert outcome.code == 2 and cause in outcome.err
    assert not (ckpt / "never").exists()
