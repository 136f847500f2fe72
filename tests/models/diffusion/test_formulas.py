"""DDPM and DDIM without diffusers. tests/models/test_samplers.py sets them beside its schedulers."""

import math

import pytest
import torch

from pfp.tensors.noise import normal, uniform
from tests.models.formulas import (
    FROM_STATE,
    amplify,
    assert_actions,
    assert_losses,
    denoised,
    inputs_of,
    noised,
    pose_losses,
    random_model,
    signal_and_spread,
)

SMALL = (*FROM_STATE, "model=diffusion", "denoiser.width=16", "denoiser.blocks=1", "model.steps=5")
PREDICTIONS = ["epsilon", "sample", "v_prediction"]
LEVELS = {"leading": [80, 60, 40, 20, 0], "trailing": [99, 79, 59, 39, 19]}


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_the_loss_regresses_the_noise_the_chunk_or_their_velocity(prediction):
    """The velocity is v = √ᾱ ε - √(1 - ᾱ) x_0."""
    model, batch = random_model(*SMALL, f"model.prediction={prediction}")
    features, x_0 = inputs_of(model, batch)
    epsilon = normal(batch["key"], "noise", x_0.shape[1:])
    levels = (100 * uniform(batch["key"], "time")).long()
    signal, spread = signal_and_spread(levels, x_0)
    target = {"epsilon": epsilon, "sample": x_0, "v_prediction": signal * epsilon - spread * x_0}[prediction]
    errors = model.denoiser(noised(x_0, epsilon, levels), levels.float(), features["condition"]) - target
    assert_losses(model, batch, model(batch), pose_losses(errors**2, batch["recorded"]))


@pytest.mark.parametrize(
    ("scheduler", "prediction", "spacing", "clip"),
    [
        *((scheduler, prediction, "leading", True) for scheduler in ("ddim", "ddpm") for prediction in PREDICTIONS),
        ("ddim", "v_prediction", "trailing", False),
        ("ddpm", "sample", "trailing", True),
    ],
)
@torch.no_grad()
def test_sampling_takes_the_steps_of_ddim_or_ddpm(scheduler, prediction, spacing, clip):
    options = {"scheduler": scheduler, "prediction": prediction, "spacing": spacing, "clip": clip}
    model, batch = random_model(*SMALL, *(f"model.{key}={value}" for key, value in options.items()))
    features, _ = inputs_of(model.eval(), batch)
    amplify(model.denoiser)
    noise = normal(batch["key"], "sampling", model.noise_shape)
    start, *added_noise = noise.unbind(dim=1)
    expected = denoised(
        lambda x_t, level: model.denoiser(x_t, level, features["condition"]),
        start,
        LEVELS[spacing],
        prediction,
        clip=float(model.preprocessor.action_extent) if clip else math.inf,
        added_noise=[*added_noise, 0] if scheduler == "ddpm" else None,
    )
    assert_actions(model, features, model.predict(features, noise), expected)
