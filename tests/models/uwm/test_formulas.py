"""The Unified World Model's joint diffusion, and its four uses."""

import pytest
import torch

from pfp.data.sampling.windows import frames_of
from pfp.models.uwm.transformer import Context, Pair
from pfp.tensors.noise import normal, uniform
from tests.models.formulas import (
    BATCH_SIZE,
    POSES,
    SMALL_CNN,
    WHOLE_IMAGES,
    amplify,
    assert_actions,
    assert_losses,
    denoised,
    images_of,
    inputs_of,
    masked_mean,
    noised,
    pixel_weights,
    pose_losses,
    random_model,
)

SMALL = (
    *(*POSES, *WHOLE_IMAGES, *SMALL_CNN, "n_pred_steps=4", "model=uwm", "model.width=8", "model.layers=1"),
    *("model.frame_size=16", "model.steps=4", "model.frame_steps=2", "model.image_weight=3", "model.motion_share=0.3"),
    *(f"model.uses.{use}=0" for use in ("policy", "forward", "inverse", "video")),
)
PAPER = ("epsilon", False, "model.network=paper", "model.spacing=leading", "model.frame_steps=4")
CLEAN = torch.zeros(BATCH_SIZE)
PURE_NOISE = torch.full((BATCH_SIZE,), 99.0)


class Setting:
    """A model and a batch, with the frames as colours from -2 to 2."""

    def __init__(self, prediction, shortcuts, *options):
        form = [f"model.prediction={prediction}", f"model.shortcuts={shortcuts}"]
        self.model, self.batch = random_model(*SMALL, *form, *options)
        self.levels = [75, 50, 25, 0] if "model.spacing=leading" in options else [99, 74, 49, 24]
        amplify(self.model.transformer.action_output)
        self.prediction = prediction
        self.features, self.chunk = inputs_of(self.model.eval(), self.batch)
        self.future = 4 * images_of(self.batch, "future/") - 2
        self.present = 4 * images_of(self.batch, "obs/")[:, -1:] - 2 if shortcuts else None

    def noise(self, draws):
        actions, frames = draws.tensor_split([self.chunk[0].numel()], dim=1)
        return Pair(actions.reshape(self.chunk.shape), frames.reshape(self.future.shape))

    def network(self, actions, actions_level, frames, frames_level):
        """With shortcuts, clean frames are predicted as a change of the present one."""
        context = Context(self.features["condition"].flatten(1), self.features["state"], self.present)
        output = self.model.transformer(Pair(actions, frames), Pair(actions_level, frames_level), context)
        predicts_change = self.present is not None and self.prediction == "sample"
        return Pair(output.actions, output.frames + self.present) if predicts_change else output


@pytest.fixture(
    scope="module", params=[("sample", True), ("epsilon", False), PAPER], ids=["default", "epsilon", "paper"]
)
def setting(request):
    return Setting(*request.param)


def test_the_loss_denoises_actions_and_frames_from_independent_levels(setting):
    model = setting.model
    batch = setting.batch
    noise = setting.noise(normal(batch["key"], "noise", model.noise_shape))
    t_a, t_o = ((100 * uniform(batch["key"], name)).long() for name in ("actions", "frames"))
    noisy = Pair(noised(setting.chunk, noise.actions, t_a), noised(setting.future, noise.frames, t_o))
    output = setting.network(noisy.actions, t_a, noisy.frames, t_o)

    target = noise if setting.prediction == "epsilon" else Pair(setting.chunk, setting.future)
    actions = pose_losses((output.actions - target.actions) ** 2, batch["recorded"])["total"]
    weights = 1 if setting.present is None else pixel_weights(setting.present, setting.future, 0.3)
    images = masked_mean(weights * (output.frames - target.frames) ** 2, batch["future_recorded"])
    assert_losses(model, batch, model(batch), {"actions": actions, "images": images, "total": actions + 3 * images})


@pytest.mark.parametrize("use", ["policy", "inverse"])
@torch.no_grad()
def test_actions_are_denoised_beside_frames_that_are_pure_noise_or_clean(setting, use):
    model = setting.model
    draws = normal(setting.batch["key"], "sampling", model.noise_shape)
    noise = setting.noise(draws)
    frames = (noise.frames, PURE_NOISE) if use == "policy" else (setting.future, CLEAN)
    expected = denoised(
        lambda x_t, level: setting.network(x_t, level, *frames).actions,
        noise.actions,
        setting.levels,
        setting.prediction,
        clip=float(model.preprocessor.action_extent),
    )
    actions = model.predict(setting.features, draws) if use == "policy" else model.infer_actions(setting.batch)
    # At the highest level, an estimate from ε is divided by √ᾱ = 5e-4, and its rounding with it.
    assert_actions(model, setting.features, actions, expected, tolerance=2e-3)


@pytest.mark.parametrize("use", ["video", "forward"])
@torch.no_grad()
def test_frames_are_denoised_beside_actions_that_are_pure_noise_or_clean(use):
    setting = Setting("sample", shortcuts=True)  # From ε, an untrained network's frames would saturate.
    model = setting.model
    noise = setting.noise(normal(torch.zeros(BATCH_SIZE, dtype=torch.long), "sampling", model.noise_shape))
    actions = (noise.actions, PURE_NOISE) if use == "video" else (setting.chunk, CLEAN)
    expected = denoised(
        lambda x_t, level: setting.network(*actions, x_t, level).frames, noise.frames, [99, 49], "sample"
    )
    images = model.predict_frames(frames_of(setting.batch), None if use == "video" else setting.batch["action"])
    torch.testing.assert_close(images, ((expected + 2) / 4).clamp(0, 1), rtol=1e-4, atol=1e-4)
