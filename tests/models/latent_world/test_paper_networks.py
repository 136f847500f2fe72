"""The predictor, the decoder and the weight decay of `model=dino_wm_paper`, against what its source has."""

from unittest import mock

import pytest
import torch
from einops import rearrange
from torch.nn.functional import gelu

import pfp
from pfp.models.latent_world.predictor import Predictor
from pfp.nets.dropout import Dropout
from pfp.nets.pixel_decoder import PixelDecoder
from tests.commands import prepared, settings, train


def count(network):
    return sum(weight.numel() for weight in network.parameters())


def test_the_predictor_and_the_decoder_have_their_sources_sizes():
    paper = settings("model=dino_wm_paper").model
    decoder_options = {key: value for key, value in paper["decoder"].items() if key not in ("share", "source")}
    with torch.device("meta"):
        assert count(Predictor((3, 196, 404), **paper["predictor"])) == 20_122_600
        assert count(PixelDecoder((196, 384), (224, 224), **decoder_options)) == 10_140_163


def test_the_vit_block_has_exact_gelu_and_dropout_in_four_places():
    """Each dropout is replaced by a function that no other place could stand in for."""

    def drop(values):
        return values.tanh()

    torch.manual_seed(0)
    predictor = Predictor((3, 2, 8), None, layers=1, heads=2, head_size=5, mlp_size=16, dropout=0.1, block="vit")
    (block,) = predictor.double().blocks
    tokens = torch.randn(4, 3, 2, 8, dtype=torch.float64)

    hidden = (tokens + predictor.positions).flatten(1, 2)
    attention_norm, qkv = block.before_attention
    q, k, v = rearrange(attention_norm(hidden) @ qkv.weight.T, "b n (qkv h d) -> qkv b h n d", qkv=3, h=2)
    frame = torch.arange(6) // 2
    weights = (q @ k.mT / 5**0.5).masked_fill(frame > frame[:, None], -torch.inf).softmax(dim=-1)
    hidden = hidden + drop(block.after_attention(rearrange(drop(weights) @ v, "b h n d -> b n (h d)")))
    mlp_norm, expand, _, project = block.mlp
    hidden = hidden + drop(project(drop(gelu(expand(mlp_norm(hidden))))))

    with (
        mock.patch.object(Dropout, "forward", lambda layer, values: drop(values) if layer.p == 0.1 else values),
        mock.patch("pfp.nets.blocks.dropout", lambda values, p, _: drop(values) if p == 0.1 else values),
    ):
        torch.testing.assert_close(predictor(tokens).flatten(1, 2), predictor.norm(hidden))


@pytest.mark.parametrize(("tokens", "codes"), [(4, None), (4, 3), (1, 3)])
def test_an_untapered_decoder_takes_tokens_of_another_size_than_its_width(tokens, codes):
    decoder = PixelDecoder((tokens, 6), (20, 24), width=8, blocks=1, codes=codes, tapered=False)
    images, losses = decoder(torch.randn(2, tokens, 6))
    assert images.shape == (2, 3, 20, 24) and losses.any() == (codes is not None)


def test_all_of_the_dynamics_decays_and_none_of_the_decoder(sliding):
    model, _ = prepared([*sliding, "model.decayed=dynamics", "model.rates.decoder=3e-4"])
    groups = torch.optim.AdamW(model.parameter_groups(), lr=5e-4, weight_decay=0.01).param_groups
    found = {weight: (group["lr"], group["weight_decay"]) for group in groups for weight in group["params"]}
    expected = dict.fromkeys([*model.embedders.parameters(), *model.predictor.parameters()], (5e-4, 0.01))
    assert found == expected | dict.fromkeys(model.decoder.parameters(), (3e-4, 0))


@pytest.mark.parametrize("key", ["model.decayed", "model.predictor.block", "model.decoder.tapered"])
def test_an_unknown_choice_is_refused(sliding, key):
    with pytest.raises(pfp.PfpError, match=key):
        prepared([*sliding, f"{key}=paper"])


def test_only_dino_wm_maps_its_pixels_onto_plus_and_minus_one():
    ranges = [settings(f"+experiment={name}_paper").backbone["pixel_range"] for name in ("dino_wm", "prejepa")]
    assert ranges == [[-1, 1], None]


def test_the_weights_remember_their_pixel_range(sliding, tmp_path):
    run = train(tmp_path / "run", *sliding, "backbone.pixel_range=[-1,1]")
    tuned, _ = prepared([*sliding, f"load_path={run}"])
    for model in (pfp.load(run), tuned):
        assert model.backbone.network.identity.mean == model.backbone.network.identity.spread == [0.5] * 3
    with pytest.raises(pfp.PfpError, match="another backbone"):
        prepared([*sliding, f"model.decoder.source={run}"])
