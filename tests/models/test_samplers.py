"""With a denoiser that knows the answer, training has no error and every sampler lands on the target."""

import itertools

import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler

import pfp
from pfp.data.sampling.windows import frames_of
from pfp.tensors.noise import normal, uniform
from tests.commands import prepared


@pytest.fixture
def build(arm_data):
    def build(*overrides):
        model, batch = prepared(["task=real", f"data_path={arm_data}", "denoiser.width=16", *overrides])
        return model.eval().requires_grad_(False), batch, *model.training_inputs(batch)[:2]

    return build


def assert_exact(model, batch, features):
    assert model(batch).abs().max() < 1e-3
    actions = model.predict(features, normal(batch["key"], "sampling", model.noise_shape))
    torch.testing.assert_close(actions, batch["action"], atol=1e-4, rtol=0)


FLOWS = itertools.product(["euclidean", "so3"], ["velocity", "target"], ["gaussian", "line", "near_current"])


@pytest.mark.parametrize(
    ("rotations", "prediction", "noise", "schedule"),
    [(*flow, schedule) for flow, schedule in zip(FLOWS, itertools.cycle(["linear", "exp", "cosine", "exp"]))],
)
def test_flows(build, rotations, prediction, noise, schedule):
    options = {"rotations": rotations, "prediction": prediction, "noise": noise, "schedule": schedule}
    model, batch, features, target = build(*(f"model.{key}={value}" for key, value in options.items()))
    model._denoise = lambda point, time, *_: (
        target if prediction == "target" else model.paths.velocity(point, target) / (1 - time[:, None, None])
    )
    assert_exact(model, batch, features)


def test_logit_normal_times(build):
    model, batch, _, _ = build("model.times=logit_normal")
    seen = []
    model._denoise = lambda point, time, *_: seen.append(time) or point
    model(batch)
    torch.testing.assert_close(seen[0].logit(), normal(batch["key"], "time"))


@pytest.mark.parametrize("scheduler", ["ddim", "ddpm"])
@pytest.mark.parametrize("prediction", ["epsilon", "sample", "v_prediction"])
def test_diffusions(build, scheduler, prediction):
    model, batch, features, target = build(
        "model=diffusion", f"model.scheduler={scheduler}", f"model.prediction={prediction}"
    )
    signal = DDPMScheduler(100, beta_schedule="squaredcos_cap_v2").alphas_cumprod

    def oracle(chunk, level, *_):
        kept = signal[level.long(), None, None]
        noise = (chunk - kept.sqrt() * target) / (1 - kept).sqrt()
        return {"epsilon": noise, "sample": target, "v_prediction": kept.sqrt() * noise - (1 - kept).sqrt() * target}[
            prediction
        ]

    model._denoise = oracle
    assert_exact(model, batch, features)


@pytest.mark.parametrize(
    ("overrides", "spacing", "expected"),
    [
        ("model=diffusion model.steps=4", "trailing", [99, 74, 49, 24]),
        ("model=diffusion model.steps=3", "trailing", [99, 66, 32]),
        ("model=diffusion model.steps=4 model.prediction=epsilon", "truncated", [95, 71, 47, 23]),
        ("model=diffusion model.steps=null model.prediction=epsilon", "truncated", [*range(95, -1, -1)]),
        ("model=ddim_paper model.steps=4", "leading", [75, 50, 25, 0]),
        ("model=ddpm_paper", "leading", [*range(99, -1, -1)]),
    ],
)
def test_the_levels_that_sampling_visits(build, overrides, spacing, expected):
    model, batch, features, _ = build(*overrides.split())
    levels = []
    model._denoise = lambda chunk, level, *_: levels.append(int(level[0])) or chunk
    model.predict(features, normal(batch["key"], "sampling", model.noise_shape))
    assert (model.description["model"]["spacing"], levels) == (spacing, expected)


@pytest.mark.parametrize("steps", [2, 4, 7, 16])
@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_few_steps_reach_the_mean_of_the_actions_though_the_network_errs(build, prediction, steps):
    """For actions of N(1, 0.5²), E[x_0 | x_t] is known. The first level's signal is all that they lack."""
    options = ["model=diffusion", f"model.prediction={prediction}", f"model.steps={steps}", "model.clip=false"]
    model, _, features, _ = build(*options)

    def nearly_best(x_t, level, *_):
        kept = model._noise_scheduler.alphas_cumprod[level.long(), None, None]
        x_0 = 1 + kept.sqrt() * 0.25 / (kept * 0.25 + 1 - kept) * (x_t - kept.sqrt())
        noise = (x_t - kept.sqrt() * x_0) / (1 - kept).sqrt()
        return 0.002 + (noise if prediction == "epsilon" else kept.sqrt() * noise - (1 - kept).sqrt() * x_0)

    model._denoise = nearly_best
    # Each step is linear in x_t, so the mean of the noise leads to the mean of the samples.
    chunk = model._sample(features["condition"], torch.zeros(len(features["condition"]), *model.noise_shape), None)
    assert chunk.mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("kind", "steps", "spacing"),
    [
        (DDIMScheduler, 10, "leading"),
        (DDIMScheduler, 16, "leading"),
        (DDIMScheduler, 10, "trailing"),
        (DDPMScheduler, 10, "leading"),
        (DDPMScheduler, 100, "leading"),
    ],
)
def test_noising_and_sampling_match_diffusers(build, kind, steps, spacing):
    name = "ddpm" if kind is DDPMScheduler else "ddim"
    options = ["model=diffusion", "model.prediction=epsilon", "model.scaling=min_max", f"model.scheduler={name}"]
    options.append(f"model.spacing={spacing}")
    model, batch, features, target = build(*options, f"model.steps={steps}")
    reference = kind(100, beta_schedule="squaredcos_cap_v2", timestep_spacing=spacing)
    condition = features["condition"]
    noise = normal(batch["key"], "noise", model.chunk_shape)
    levels = (100 * uniform(batch["key"], "time")).long()
    expected = model.denoiser(reference.add_noise(target, noise, levels), levels.float(), condition) - noise
    torch.testing.assert_close(model(batch), expected, atol=1e-5, rtol=0)

    generator = torch.Generator().manual_seed(0)
    draws = torch.stack([torch.randn(target.shape, generator=generator) for _ in range(model.noise_shape[0])], dim=1)
    chunk = torch.randn(target.shape, generator=generator.manual_seed(0))
    reference.set_timesteps(steps)
    for level in reference.timesteps:
        output = model.denoiser(chunk, level.float().expand(len(chunk)), condition)
        chunk = reference.step(output, level, chunk, generator=generator).prev_sample
    model.preprocessor.restore_actions = lambda normalized, anchor: normalized
    torch.testing.assert_close(model.predict(model.encode(frames_of(batch)), draws), chunk, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=ddim_paper", "model.steps=60"], r"one of these counts: \[4, 5, 10"),
        (["model=diffusion", "model.steps=101"], "at most model.train_steps"),
        (["model=diffusion", "model.betas=linear"], "Raise model.train_steps"),
        (["model=flow_so3", "dataset.action_layout=[other:10]"], "needs an absolute rotation"),
        (
            [
                "model.noise=near_current",
                "dataset.state_layout=[other:10]",
                "dataset.action_layout=[position,rot6d,gripper]",
            ],
            "a rotation in dataset.state_layout",
        ),
        (["backbone=state", "obs_mode=pcd"], "cannot read the cloud 'pcd_xyz'"),
    ],
)
def test_what_cannot_work_is_refused(build, overrides, message):
    with pytest.raises(pfp.PfpError, match=message):
        build(*overrides)
