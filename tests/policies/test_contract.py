"""What every policy must do, with each of its backbones and denoisers."""

import numpy as np
import pytest
import torch
from composer.models import ComposerModel

import pfp
from pfp.data.windows import frames_of
from pfp.registry import BUILT_IN
from pfp.training.job import load_job
from pfp.training.loaders import StepBatches
from pfp.training.model import build_policy
from tests import datasets
from tests.runs import assert_same_run, metrics, settings, train, train_until_killed

SMALL_MLP = ["denoiser=mlp", "denoiser.width=64"]
SMALL_UNET = ["denoiser=unet", "denoiser.widths=[16,32]"]
SMALL_TRANSFORMER = ["denoiser=transformer", "denoiser.width=32", "denoiser.layers=1"]
MOVED = ["dataset.rigid_motion.translation=0.1", "dataset.rigid_motion.rotation=0.2"]
VARIANTS = {
    "flow-pointnet-mlp": ["model=flow", "backbone=pointnet", *SMALL_MLP],
    "flow-so3-batchnorm-unet": ["model=flow_so3", "backbone.norm=batch", *SMALL_UNET, *MOVED],
    "flow-target-state-transformer": [
        *["model.prediction=target", "model.times=logit_normal", "model.noise=line", "model.loss=l1"],
        *["backbone=state", "obs_mode=state", "model.relative=false", *SMALL_TRANSFORMER, "denoiser.dropout=0.05"],
    ],
    "ddim-dp3-unet": ["model=diffusion", "backbone=dp3", "backbone.widths=[16,32]", *SMALL_UNET, "model.steps=4"],
    "ddpm-pointmlp-mlp": [
        *["model=diffusion", "model.scheduler=ddpm", "model.prediction=epsilon", "model.scaling=min_max"],
        *["backbone=pointmlp", "dataset.point_sampler=farthest", *SMALL_MLP],
    ],
    "ddim-sample-transformer": ["model=diffusion", "model.prediction=sample", *SMALL_TRANSFORMER],
}


@pytest.fixture(scope="module", params=VARIANTS)
def overrides(request, arm_data):
    return ["task=real", f"data_path={arm_data}", "max_duration=12ba", "save_interval=4ba", *VARIANTS[request.param]]


@pytest.fixture(scope="module")
def run(overrides, tmp_path_factory):
    return train(tmp_path_factory.mktemp("contract") / "run", *overrides)


def prepared(overrides, batch_size=4):
    job = load_job(settings(*overrides))
    model = build_policy(job)
    model.prepare(job.data.train)
    return model, StepBatches(job.data.train, batch_size, 0, 0, 1)[0]


@pytest.mark.parametrize("group", ["model", "backbone", "denoiser"])
def test_the_variants_cover_every_component(group):
    assert {getattr(settings(*variant), group)["name"] for variant in VARIANTS.values()} == set(BUILT_IN[group])


def test_it_trains_validates_loads_and_acts(run):
    assert np.isfinite([metrics(run)[-1][f"metrics/valid/{name}"] for name in ("loss", "action_error")]).all()
    model = pfp.load(run)
    assert isinstance(model, ComposerModel)
    action = pfp.Controller(model).act({key: values[0] for key, values in datasets.arm_episodes()[0].items()})
    axes = action[3:9].reshape(2, 3)
    np.testing.assert_allclose(axes @ axes.T, np.eye(2), atol=1e-5)


def test_it_resumes_exactly(run, overrides, tmp_path):
    train_until_killed(tmp_path / "run", 7, *overrides)
    assert_same_run(train(tmp_path / "run", *overrides), run)


def test_predict_is_pure_and_traceable(run, overrides):
    model, batch = pfp.load(run), prepared(overrides)[1]
    noise, frames = torch.randn(4, *model.noise_shape), frames_of(batch)
    model.requires_grad_(False)

    def predict(frames, noise):
        return model.predict(model.encode(frames), noise)

    generator_state, untouched = torch.get_rng_state(), {key: value.clone() for key, value in frames.items()}
    actions = predict(frames, noise)
    assert torch.equal(torch.get_rng_state(), generator_state)
    torch.testing.assert_close(frames, untouched, rtol=0, atol=0)
    assert not torch.allclose(predict(frames, -noise), actions)
    traced = torch.jit.trace(predict, ({key: value[:2] for key, value in frames.items()}, noise[:2]), check_trace=False)
    torch.testing.assert_close(traced(frames, noise), actions)


def test_a_samples_loss_does_not_depend_on_its_batch(overrides):
    model, batch = prepared(overrides)
    alone = model.eval()({name: values[2:3] for name, values in batch.items()})
    torch.testing.assert_close(alone, model(batch)[2:3], rtol=1e-4, atol=1e-4)


def test_every_parameter_is_in_one_group_and_gets_a_gradient(overrides):
    model, batch = prepared(overrides)
    model.loss(model(batch), batch)["total"].backward()
    grouped = [id(parameter) for group in model.parameter_groups() for parameter in group["params"]]
    assert sorted(grouped) == sorted(map(id, model.parameters()))
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_it_overfits_one_batch(overrides):
    model, batch = prepared(overrides)
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    for _ in range(60):
        optimizer.zero_grad()
        losses.append(model.loss(model(batch), batch)["total"])
        losses[-1].backward()
        optimizer.step()
        if losses[-1] < 0.25 * losses[0]:
            break
    assert losses[-1] < 0.25 * losses[0]


@pytest.mark.parametrize("n_obs_steps", [1, 3])
def test_other_histories_with_an_odd_horizon_and_one_sample(overrides, n_obs_steps):
    model, batch = prepared([*overrides, f"n_obs_steps={n_obs_steps}", "n_pred_steps=5"], batch_size=1)
    assert torch.isfinite(model.loss(model(batch), batch)["total"])
    robot, episode = pfp.Controller(model.eval()), datasets.arm_episodes()[0]
    assert np.isfinite([robot.act({key: values[step] for key, values in episode.items()}) for step in range(6)]).all()
