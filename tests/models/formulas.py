"""What the `test_formulas.py` of each method share.

Those tests write a method's loss and sampling out again from its paper. They take only the networks, the normalisation
and the seeded draws from pfp.
"""

import math
from itertools import pairwise

import torch
from scipy.ndimage import uniform_filter

from tests.commands import ROOT, prepared

# 10-D poses and two cameras of 16 pixels. The targets are later poses, or random 3-D moves.
POSES = (f"data_path={ROOT}/tests/fixtures/release_5/poses.zarr", "dataset.action_layout=[position,rot6d,gripper]")
MOVES = (f"data_path={ROOT}/tests/fixtures/release_5/moves.zarr",)
FROM_STATE = (*POSES, "obs_mode=state", "backbone=state", "n_pred_steps=4")
WHOLE_IMAGES = ("obs_mode=rgb", "model.images.crop=1")
SMALL_VIT = ("backbone=vit", "backbone.patch=8", "backbone.width=8", "backbone.layers=1")
SMALL_CNN = ("backbone=cnn_linear", "backbone.widths=[8,8,8]", "backbone.size=4")
BATCH_SIZE = 16


@torch.enable_grad()
def random_model(*overrides):
    """Return a model and a batch. No weight is left at zero, where it would hide an input."""
    model, batch = prepared(["task=real", "dataset.ignore_instructions=true", *overrides], BATCH_SIZE)
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    return model, batch


def calls_of(module):
    """Return a list that gets the `(inputs, output)` of each later call."""
    calls = []
    module.register_forward_hook(lambda _, inputs, output: calls.append((inputs, output)))
    return calls


def amplify(layer):
    """Make an untrained network's estimates so large that clipping them matters."""
    layer.register_forward_hook(lambda _, inputs, output: 3 * output)


def inputs_of(model, batch):
    """Return a policy's features, and its normalised (B, H, A) targets."""
    features, _ = model.encode_batch(batch)
    return features, model.preprocessor.normalize_actions(batch["action"], features["anchor"])


def images_of(batch, prefix):
    """Return (B, frames, cameras, 3, height, width) from 0 to 1."""
    return torch.stack([batch[prefix + camera] for camera in ("front", "side")], dim=2).movedim(-1, 3) / 255


def masked_mean(values, recorded):
    """Average each sample's (steps, ...) values over its `recorded` steps."""
    assert not recorded.all(), "the batch must hold padding"
    return torch.stack(
        [row[mask].sum() / max(1, row[mask].numel()) for row, mask in zip(values, recorded, strict=True)]
    )


def pose_losses(penalties, recorded):
    """Weigh the (B, H, columns) penalties of position, rotation and gripper by 10, 10 and 1."""
    parts = dict(zip(["position", "rotation", "gripper"], penalties.tensor_split([3, -1], dim=2), strict=True))
    losses = {role: masked_mean(values, recorded) for role, values in parts.items()}
    return {**losses, "total": 10 * losses["position"] + 10 * losses["rotation"] + losses["gripper"]}


def pixel_weights(present, future, share):
    """Return 1 - share + share * m / mean(m), where m is each pixel's change, averaged over 5 by 5 pixels."""
    change = (future - present).abs().mean(dim=-3, keepdim=True)
    motion = torch.from_numpy(uniform_filter(change.numpy(), 5, mode="constant", axes=(-2, -1))) + 1e-4
    return 1 - share + share * motion / motion.mean(dim=(-2, -1), keepdim=True)


def assert_losses(model, batch, outputs, expected):
    """Compare each sample's losses, and the gradient of each loss of the batch, which shows where one is stopped."""
    torch.testing.assert_close(model.sample_losses(outputs, batch), expected, rtol=1e-4, atol=1e-5)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def gradient_of(loss):
        gradients = torch.autograd.grad(loss, trained, retain_graph=True, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    for name, loss in model.loss(outputs, batch).items():
        wanted = gradient_of(expected[name].mean())
        assert (gradient_of(loss) - wanted).norm() < 1e-4 * wanted.norm(), name


def assert_actions(model, features, actions, normalized, tolerance=1e-4):
    expected = model.preprocessor.restore_actions(normalized, features["anchor"])
    torch.testing.assert_close(actions, expected, rtol=tolerance, atol=tolerance)


def _cosine_schedule(levels):
    """Nichol and Dhariwal (2021): ᾱ(u) ∝ cos²(π/2 (u + 0.008) / 1.008), with each β at most 0.999."""
    curve = torch.cos(math.pi / 2 * (torch.linspace(0, 1, levels + 1, dtype=torch.float64) + 0.008) / 1.008) ** 2
    return (curve[1:] / curve[:-1]).clamp(min=0.001).cumprod(dim=0)


ALPHA_BAR = _cosine_schedule(100)


def signal_and_spread(levels, like):
    """Return √ᾱ and √(1 - ᾱ) of (B,) levels, shaped to multiply `like`."""
    alpha_bar = ALPHA_BAR[levels].reshape(-1, *[1] * (like.ndim - 1))
    return alpha_bar.sqrt().float(), (1 - alpha_bar).sqrt().float()


def noised(x_0, epsilon, levels):
    """x_t = √ᾱ x_0 + √(1 - ᾱ) ε."""
    signal, spread = signal_and_spread(levels, x_0)
    return signal * x_0 + spread * epsilon


def denoised(network, x_t, levels, prediction, clip=math.inf, added_noise=None):
    """Sample by DDIM (Song et al., 2021), or by DDPM (Ho et al., 2020) if given each step's `added_noise`.

    As in diffusers, DDIM clips its estimate of x_0 and leaves that of ε as it is.
    """
    alpha_bars = [*ALPHA_BAR[levels].tolist(), 1.0]
    for step, (now, then) in enumerate(pairwise(alpha_bars)):
        output = network(x_t, torch.full((len(x_t),), float(levels[step])))
        x_0 = {
            "sample": output,
            "epsilon": (x_t - (1 - now) ** 0.5 * output) / now**0.5,
            "v_prediction": now**0.5 * x_t - (1 - now) ** 0.5 * output,
        }[prediction]
        epsilon = (x_t - now**0.5 * x_0) / (1 - now) ** 0.5
        x_0 = x_0.clamp(-clip, clip)
        if added_noise is None:
            x_t = then**0.5 * x_0 + (1 - then) ** 0.5 * epsilon
        else:  # A draw from q(x_{t-1} | x_t, x_0).
            beta = 1 - now / then
            mean = (then**0.5 * beta * x_0 + (1 - beta) ** 0.5 * (1 - then) * x_t) / (1 - now)
            x_t = mean + (beta * (1 - then) / (1 - now)) ** 0.5 * added_noise[step]
    return x_t
