from functools import partial

import pytest
import torch
import transformers

import pfp
from pfp.models.vqbet.transformer import BlockCausalTransformer
from pfp.nets.frozen_network import FrozenNetwork, identify
from tests import pretrained

# From normalised pixels to the patch tokens, by each model's own interface.
PATCHES = {
    "dinov2": lambda model, pixels: model(pixels).last_hidden_state[:, 1:],
    "vit": lambda model, pixels: model(pixels).last_hidden_state[:, 1:],
    "registers": lambda model, pixels: model(pixels).last_hidden_state[:, 4:],
    "dinov3": lambda model, pixels: model(pixels).last_hidden_state[:, 5:],
    "siglip": lambda model, pixels: model.vision_model(pixels).last_hidden_state,
    "vjepa2": lambda model, pixels: model.get_vision_features(torch.stack([pixels, pixels], dim=1)),
    "resnet": lambda model, pixels: model.resnet(pixels).last_hidden_state.permute(0, 2, 3, 1).flatten(1, 2),
}


def network(source, tokens="patch", resolution=64):
    return FrozenNetwork(str(source), identify(str(source), None), tokens, resolution)


@pytest.mark.parametrize("family", pretrained.FAMILIES)
def test_each_family_gives_its_own_patch_tokens(tmp_path, family):
    model = pretrained.save(family, tmp_path)
    images = torch.rand(2, 3, 64, 64)
    mean = torch.tensor(pretrained.MEAN)[:, None, None]
    spread = torch.tensor(pretrained.SPREAD)[:, None, None]
    expected = PATCHES[family](model, (images - mean) / spread)

    fine = network(tmp_path)
    torch.testing.assert_close(fine(images).float(), expected, atol=5e-3, rtol=5e-3)
    mean_token = network(tmp_path, "mean")(images)[:, 0]
    torch.testing.assert_close(mean_token.float(), expected.mean(dim=1), atol=5e-3, rtol=5e-3)
    coarse = network(tmp_path, resolution=32)
    assert coarse(images).shape[1:] == coarse.shape == (fine.shape[0] // 4, 48)


def test_real_dinov2_agrees_with_its_own_processor():
    try:
        dinov2 = network("facebook/dinov2-small", "cls", 56)
    except pfp.PfpError as error:
        pytest.skip(str(error))
    images = torch.randint(256, (1, 3, 56, 56), dtype=torch.uint8)
    processor = transformers.AutoImageProcessor.from_pretrained(
        "facebook/dinov2-small", do_resize=False, do_center_crop=False
    )
    expected = transformers.AutoModel.from_pretrained("facebook/dinov2-small")(**processor(images, return_tensors="pt"))
    torch.testing.assert_close(dinov2(images / 255)[:, 0].float(), expected.pooler_output, atol=0.02, rtol=0.01)
    assert len(dinov2.identity.revision) == 40


def test_what_a_network_cannot_give_is_refused(tmp_path):
    pretrained.save("siglip", tmp_path)
    for arguments, message in [(("cls", 64), "no class token"), (("patch", 60), "multiple of the patch size")]:
        with pytest.raises(pfp.PfpError, match=message):
            network(tmp_path, *arguments)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(pfp.PfpError, match="bert is not known"):
        network(tmp_path)


def test_a_later_frame_cannot_change_an_earlier_frames_output():
    net = BlockCausalTransformer((3, 4, 5), width=16, layers=2, heads=2, output_size=6)
    tokens = torch.randn(1, 3, 4, 5)
    changed = tokens.clone()
    changed[:, 1, 0] += 1  # The first token of the middle frame.
    assert (net(changed) != net(tokens)).any(dim=-1).tolist() == [[False, True, True]]


def test_a_pixel_range_replaces_the_sources_statistics_and_names_other_tokens(tmp_path):
    model = pretrained.save("dinov2", tmp_path)
    make_network = partial(FrozenNetwork, str(tmp_path), identify(str(tmp_path), None), "patch", 64)
    signed = make_network(pixel_range=[-1, 1])
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(signed(images).float(), PATCHES["dinov2"](model, 2 * images - 1), atol=5e-3, rtol=5e-3)
    assert signed.fingerprint != make_network().fingerprint
    for wrong in ([1, -1], [0], "signed", ["a", "b"], 1):
        with pytest.raises(pfp.PfpError, match="pixel_range must be"):
            make_network(pixel_range=wrong)
