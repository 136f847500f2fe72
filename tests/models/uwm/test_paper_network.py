"""The transformer, the encoder and the latents of `uwm_paper`, against what its source has."""

import pytest
import torch
from diffusers import AutoencoderKL
from einops import rearrange
from torch.nn.functional import conv3d, gelu, layer_norm, linear, mish, silu
from torchvision.models import resnet18

import pfp
from pfp.core import registry
from pfp.core.spec import Observation, Spec
from pfp.models.uwm.paper_transformer import PaperTransformer
from pfp.models.uwm.transformer import Context, Pair
from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD, standardize
from tests.commands import prepared, settings, train
from tests.models.uwm.test_formulas import PAPER, SMALL

OPTIONS = ["task=real", "dataset.ignore_instructions=true", *SMALL, *PAPER[2:], "model.shortcuts=false"]


def test_the_transformer_starts_at_zero_and_computes_the_papers_function():
    torch.manual_seed(0)
    net = PaperTransformer((3, 2), (2, 2, 4, 4, 4), (5, 1), 2, False, width=8, layers=2, heads=2, registers=3)
    noisy = Pair(torch.randn(1, 3, 2), torch.randn(1, 2, 2, 4, 4, 4))
    levels = Pair(torch.tensor([7]), torch.tensor([90]))
    context = Context(torch.randn(1, 5), torch.randn(1, 1), None)
    first = net(noisy, levels, context)
    assert not first.actions.any() and not first.frames.any()
    for weight in net.parameters():
        weight.data += 0.05 * torch.randn_like(weight)

    def mlp(layers, values, activation):
        return layers[2](activation(layers[0](values)))

    def modulated(tokens, shift, scale):
        return layer_norm(tokens, (8,)) * (1 + scale) + shift

    rates = 1e-4 ** (torch.arange(256) / 255)
    times = torch.cat([wave(level * rates) for level in (7, 90) for wave in (torch.sin, torch.cos)])
    condition = silu(torch.cat([context.features[0], context.state[0], mlp(net.times, times, mish)]))
    kernel = rearrange(net.frame_input.weight, "d (f c h w) -> d c f h w", f=2, h=2, w=2)
    patches = conv3d(rearrange(noisy.frames, "1 f cam c h w -> cam c f h w"), kernel, net.frame_input.bias, stride=2)
    tokens = torch.cat(
        [
            mlp(net.action_input, noisy.actions[0], mish) + net.action_positions,
            rearrange(patches, "cam d 1 row column -> (cam row column) d") + net.frame_positions,
            net.registers,
        ]
    )
    for block in net.blocks:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = block.modulation(condition).chunk(6)
        qkv = block.before_attention(modulated(tokens, shift, scale))
        q, k, v = rearrange(qkv, "n (qkv head d) -> qkv head n d", qkv=3, head=2)
        attended = rearrange((q @ k.mT / 2).softmax(dim=-1) @ v, "head n d -> n (head d)")
        tokens = tokens + gate * block.after_attention(attended)
        tokens = tokens + mlp_gate * mlp(block.mlp, modulated(tokens, mlp_shift, mlp_scale), gelu)
    tokens = linear(modulated(tokens, *net.last_modulation(condition).chunk(2)), net.last.weight, net.last.bias)

    output = net(noisy, levels, context)
    torch.testing.assert_close(output.actions[0], mlp(net.action_output, tokens[:3], mish))
    output_patches = rearrange(output.frames, "1 f cam c (row h) (column w) -> (cam row column) (f c h w)", h=2, w=2)
    torch.testing.assert_close(output_patches, net.frame_output(tokens[3:-3]))


@torch.no_grad()
def test_all_cameras_share_torchvisions_resnet_with_group_norm_and_768_outputs():
    spec = Spec((Observation("cameras", "image", (2, 3, 40, 40)),), "action", 1, (0,), (0,))
    backbone = registry.build("backbone", settings("+experiment=uwm_paper").backbone, spec, 0)
    reference = resnet18(num_classes=768, norm_layer=lambda channels: torch.nn.GroupNorm(channels // 16, channels))
    for weight, copy in zip(backbone.parameters(), reference.parameters(), strict=True):
        copy.copy_(weight)
    images = torch.rand(2, 3, 40, 40)
    expected = reference(standardize(images, IMAGENET_MEAN, IMAGENET_SPREAD))
    torch.testing.assert_close(backbone.encode_sensor("cameras", images[None, None])[0, 0], expected.flatten())


def saved_vae(folder):
    """Return a small VAE, and the options that choose it."""
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    vae = AutoencoderKL(block_out_channels=[4, 4], norm_num_groups=2, latent_channels=4, **blocks)
    vae.save_pretrained(folder)
    return vae, [*OPTIONS, f"model.vae.source={folder}", "model.vae.shrink=2"]


def test_the_vae_reads_the_recorded_frames_and_not_their_jpeg_copies(tmp_path):
    _, options = saved_vae(tmp_path)
    _, raw = prepared([*options, "dataset.compress=false"])
    _, compressed = prepared([*options, "dataset.compress=true"])
    torch.testing.assert_close(compressed, raw)


@torch.no_grad()
def test_bounded_latents_are_divided_and_clipped(tmp_path):
    vae, options = saved_vae(tmp_path)
    model, batch = prepared([*options, "model.vae.bound=3", "model.prediction=epsilon"])
    images = torch.rand(33, 3, 16, 16)  # More than it encodes at once.
    posterior_mean = vae.encode(2 * images - 1).latent_dist.mean
    latents = model.space.encode(images)
    torch.testing.assert_close(latents, posterior_mean * vae.config.scaling_factor / 3)
    torch.testing.assert_close(model.space.decode(latents), (vae.decode(posterior_mean).sample / 2 + 0.5).clamp(0, 1))
    assert model.imagine_frames(model.observed(batch), None).abs().max() == pytest.approx(1)


def test_with_other_cameras_only_what_reads_them_is_new(tmp_path):
    options = [*OPTIONS, "max_duration=1ba", "dataset.train_fraction=1", "lr_scheduler.name=constant"]
    first = train(tmp_path / "first", *options)
    tuning = [f"load_path={first}", "obs_keys=[robot_state,front]", "reinitialize=[cameras]", "optimizer.lr=0"]
    tuned = train(tmp_path / "tuned", *(word for word in options if word != "obs_mode=rgb"), *tuning)
    before, after = (pfp.load(run).transformer.blocks[0] for run in (first, tuned))
    torch.testing.assert_close(after.mlp.state_dict(), before.mlp.state_dict())
    assert before.modulation.in_features - after.modulation.in_features == 2 * 4  # Frames, and a camera's features.


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("network=large", "model.network"), ("vae.bound=0", "model.vae.bound"), ("frame_steps=1", "timestep 0 of 100")],
)
def test_what_cannot_work_is_refused(setting, cause):
    with pytest.raises(pfp.PfpError, match=cause):
        prepared([*OPTIONS, f"model.{setting}"])
