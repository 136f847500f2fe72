"""ACT's parts against torch's own layers and closed forms. tests/lerobot_package sets the whole beside LeRobot's."""

import math

import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from pfp.models.act.layers import Decoder, Encoder, LayerSizes, grid_sinusoids
from tests.commands import prepared
from tests.lerobot_package.test_act import copy_attention, copy_mlp

SIZES = LayerSizes(width=16, heads=2, mlp_size=24, dropout=0.0)
OF_TORCH = {"d_model": 16, "nhead": 2, "dim_feedforward": 24, "dropout": 0.0, "batch_first": True}


@pytest.fixture
def model_and_batch(arm_data):
    options = ["task=real", f"data_path={arm_data}", "model=act", "backbone=state", "obs_mode=state"]
    return prepared([*options, "model.ensemble_decay=0.5"], batch_size=16)


def test_the_encoder_is_torchs_and_can_compute_its_first_token_alone():
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(**OF_TORCH) for _ in range(2)]
    encoder = Encoder(SIZES, 2)
    tokens = expected = torch.randn(3, 5, 16)
    visible = torch.arange(5) < torch.tensor([[5], [2], [4]])
    for attention, mlp, layer in zip(encoder.attentions, encoder.mlps, layers, strict=True):
        copy_attention(attention, layer.self_attn, layer.norm1)
        copy_mlp(mlp, layer, layer.norm2)
        expected = layer(expected, src_key_padding_mask=~visible)
    torch.testing.assert_close(encoder(tokens, torch.zeros(5, 16), visible), expected)
    torch.testing.assert_close(encoder(tokens, torch.zeros(5, 16), visible, read=1), expected[:, :1])


def test_the_decoder_is_torchs_on_queries_of_zeros():
    torch.manual_seed(0)
    first, second = (nn.TransformerDecoderLayer(**OF_TORCH) for _ in range(2))
    nn.init.normal_(first.self_attn.in_proj_bias)
    decoder = Decoder(SIZES, 2, horizon=4)
    decoder.positions.data.zero_()
    zeros = torch.zeros(3, 4, 16)
    decoder.start.data = first.norm1(first.self_attn(zeros, zeros, zeros)[0])[0, 0]
    copy_attention(decoder.self_attentions[0], second.self_attn, second.norm1)
    for attention, mlp, layer in zip(decoder.attentions, decoder.mlps, (first, second), strict=True):
        copy_attention(attention, layer.multihead_attn, layer.norm2)
        copy_mlp(mlp, layer, layer.norm3)
    memory = torch.randn(3, 5, 16)
    torch.testing.assert_close(decoder(memory, torch.zeros(5, 16)), decoder.norm(second(first(zeros, memory), memory)))


def test_a_cells_position_is_its_share_of_a_turn_by_row_and_then_by_column():
    first_of_second_row = grid_sinusoids(rows=4, columns=8, width=4)[8]
    torch.testing.assert_close(first_of_second_row, torch.tensor([0, -1, math.sqrt(0.5), math.sqrt(0.5)]))


def test_padding_changes_no_loss_and_the_divergence_is_that_from_a_unit_gaussian(model_and_batch):
    model, batch = model_and_batch
    losses = model(batch)
    is_padding = ~batch["recorded"][..., None]
    assert is_padding.any()
    torch.testing.assert_close(model({**batch, "action": batch["action"] + 0.3 * is_padding}), losses)

    features, target, _ = model.training_inputs(batch)
    mean, log_variance = model.style(features["vectors"], target, batch["recorded"])
    expected = kl_divergence(Normal(mean, log_variance.exp().sqrt()), Normal(0, 1)).sum(dim=1)
    torch.testing.assert_close(losses["kl"], expected)
    torch.testing.assert_close(model.sample_losses(losses, batch)["total"], losses["actions"] + 10 * expected)


def test_an_ensemble_weighs_its_oldest_chunk_most(model_and_batch):
    newest, middle, oldest = model_and_batch[0].ensemble_weights(3).tolist()
    assert [middle / oldest, newest / oldest] == pytest.approx([math.exp(-0.5), math.exp(-1)])
