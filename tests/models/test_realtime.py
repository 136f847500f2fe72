"""Real-time chunking, on demonstrations that go one of two ways from the same state."""

import math

import numpy as np
import onnxruntime
import pytest
import torch

import pfp
from pfp.deploy.export import export
from pfp.models.realtime import ActionPrefix, guidance_strength
from pfp.tensors.noise import uniform
from tests import datasets
from tests.commands import prepared

AT_REST = {"state": np.zeros(1, np.float32)}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    generator = np.random.default_rng(0)
    episodes = [
        {"state": generator.normal(size=(40, 1)), "action": generator.normal(way, 0.02, (40, 1))} for way in [-1, 1] * 2
    ]
    data = datasets.write(tmp_path_factory.mktemp("ways") / "data", episodes)
    small = ["backbone=state", "denoiser.width=48", "denoiser.blocks=1", "n_obs_steps=1"]
    return ["task=real", f"data_path={data}", "dataset.train_fraction=1", *small]


def trained(options):
    model, batch = prepared(options, batch_size=128)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(250):
        batch["key"] = (uniform(batch["key"], "next") * 2**24).long() + step
        batch["obs/state"] = torch.randn_like(batch["obs/state"])
        optimizer.zero_grad()
        model.loss(model(batch), batch)["total"].backward()
        optimizer.step()
    return model.eval()


def share_that_keeps_its_way(model, chunking, count=24):
    kept = []
    for seed in range(count):
        way = (-1) ** seed
        robot = pfp.Controller(model, seed, chunking=chunking)
        kept.append(way * robot.predict(AT_REST, committed=np.full((4, 1), way), delay=3)[4:].mean() > 0)
    return np.mean(kept)


@pytest.mark.parametrize(
    "overrides",
    [
        ("model=flow_linear",),
        ("model=flow_target",),
        ("model=diffusion", "model.prediction=v_prediction"),
        ("model=diffusion", "model.prediction=sample"),
        ("model=diffusion", "model.prediction=epsilon"),
        ("model=diffusion", "model.max_delay=3"),
    ],
    ids=" ".join,
)
@pytest.mark.long
def test_a_chunk_keeps_to_the_way_that_the_robot_is_going(options, overrides):
    model = trained([*options, *overrides])
    assert share_that_keeps_its_way(model, "switch", count=60) < 0.75
    assert share_that_keeps_its_way(model, "realtime") > 0.9


def test_a_flow_that_was_trained_with_a_delay_does_so_too_also_through_onnx(options, tmp_path):
    model = trained([*options, "model=flow_target", "model.steps=2", "model.max_delay=3"])
    assert share_that_keeps_its_way(model, "realtime") == 1
    odd_actions = np.linspace(0.5, 1, 6)[:, None]
    later_than_trained = pfp.Controller(model).predict(AT_REST, committed=odd_actions, delay=5)
    np.testing.assert_allclose(later_than_trained[:5], odd_actions[:5], atol=1e-5)

    export(model, tmp_path / "policy.onnx", tolerance=1e-3)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    ways = np.array([1, -1] * 4, np.float32)[:, None, None]
    inputs = {"obs/state": 0 * ways, "noise": np.ones((8, 8, 1), np.float32), "committed": np.tile(ways, (1, 8, 1))}
    (chunks,) = session.run(None, {**inputs, "delay": np.full(8, 2)})
    np.testing.assert_allclose(chunks[:, :2], inputs["committed"][:, :2], atol=1e-5)
    assert (ways * chunks > 0).all()


def test_the_weights_and_the_strength_are_the_papers():
    weights = ActionPrefix(torch.zeros(1, 8, 1), torch.tensor([2]), torch.tensor([5])).weights().ravel()
    between = [share * math.expm1(share) / (math.e - 1) for share in (3 / 4, 2 / 4, 1 / 4)]
    assert weights.tolist() == pytest.approx([1, 1, *between, 0, 0, 0])
    assert [guidance_strength(time) for time in (0, 0.1, 0.25, 0.5)] == pytest.approx([5, 5, 10 / 3, 2])


@pytest.mark.parametrize(
    ("overrides", "chunking"),
    [(["model=flow_so3"], "realtime"), (["model.max_delay=2"], "realtime"), (["model=act"], None)],
)
def test_poses_are_joined_where_they_lie_in_the_world(arm_data, overrides, chunking):
    """The model measures its targets from the agent, which has moved on since the last chunk."""
    model, _ = prepared(["task=real", f"data_path={arm_data}", "n_obs_steps=1", *overrides])
    episode = datasets.arm_episodes()[0]
    frame = {key: column[4] for key, column in episode.items()}
    committed = episode["robot_state"][5:9]
    free = {"guard": False, "warn": False, "clamp": False}
    joined = pfp.Controller(model.eval(), chunking=chunking, **free).predict(frame, committed, delay=2)
    alone = pfp.Controller(model, **free).predict(frame)
    distances = [np.abs(chunk[:2] - committed[:2]).mean() for chunk in (joined, alone)]
    assert distances[0] < (0.5 * distances[1] if "model=flow_so3" in overrides else 1e-5)
    axes = joined[:, 3:9].reshape(-1, 2, 3)
    np.testing.assert_allclose(axes @ axes.transpose(0, 2, 1), np.tile(np.eye(2), (8, 1, 1)), atol=1e-5)


def test_what_cannot_be_joined_in_real_time_is_refused(options):
    with pytest.raises(pfp.PfpError, match="more than half"):
        prepared([*options, "n_pred_steps=8", "model.max_delay=5"])
    model, _ = prepared([word for word in options if "denoiser" not in word] + ["model=act"])
    with pytest.raises(pfp.PfpError, match="flow or diffusion"):
        pfp.Controller(model, chunking="realtime")
