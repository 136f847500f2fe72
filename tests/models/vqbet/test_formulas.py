"""VQ-BeT's residual quantisation, focal loss, offsets and sampling."""

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot

from pfp.models.vqbet.tokenizer import ActionTokenizer
from pfp.tensors.noise import normal
from tests.models.formulas import FROM_STATE, assert_actions, assert_losses, inputs_of, masked_mean, random_model

STAGES = 3
CODES = 4
SMALL = (
    *(*FROM_STATE, "model=vqbet", "model.width=8", "model.layers=1", "model.head_width=8", "model.latent_size=4"),
    *(f"model.stages={STAGES}", f"model.codes={CODES}", "model.tokenizer_steps=1", "model.tokenizer_batch_size=64"),
    *("model.offset_weight=3", "model.temperature=0.5"),
)


def residual_codes(tokenizer, chunks):
    """Each stage takes the code nearest to what the earlier ones left of the latent."""
    left = tokenizer.encoder(chunks.flatten(1))
    codes = []
    for codebook in tokenizer.codebooks:
        codes.append((left[:, None] - codebook).norm(dim=2).argmin(dim=1))
        left = left - codebook[codes[-1]]
    return torch.stack(codes, dim=1)


def read_out_and_logits(model, features):
    read_out = model.transformer(features["condition"][:, :, None])[:, -1]
    return read_out, model.code_head(read_out).unflatten(1, (STAGES, CODES))


def gumbel_max(logits, draws):
    """argmax(logits / T - log(-log u)), for uniform u, is a draw from softmax(logits / T)."""
    return (logits / 0.5 - torch.log(-torch.special.log_ndtr(draws))).argmax(dim=2)


def chunk_of(model, features, read_out, codes, shares_offsets):
    """Decode the sum of the codes' vectors, and add their offsets."""
    chosen = one_hot(codes, CODES).float()
    centre = model.tokenizer.decoder(torch.einsum("bsc,scd->bd", chosen, model.tokenizer.codebooks))
    if shares_offsets:
        offsets = model.offset_head(torch.cat([read_out, features["condition"][:, -1], chosen.flatten(1)], dim=1))
    else:
        offsets = torch.einsum("bsc,bscd->bd", chosen, model.offset_head(read_out).unflatten(1, (STAGES, CODES, -1)))
    return (centre + offsets).unflatten(1, model.chunk_shape)


@pytest.mark.parametrize(("offset_codes", "shared_past"), [("recorded", "null"), ("sampled", 1)])
def test_the_loss_is_focal_on_the_codes_and_l1_on_the_chunk(offset_codes, shared_past):
    """The focal loss is -(1 - p)² log p. The first stage's weighs 5, and each later one's 0.5."""
    model, batch = random_model(
        *SMALL, f"model.offset_codes={offset_codes}", f"model.shared_offsets_past={shared_past}"
    )
    features, target = inputs_of(model, batch)
    read_out, logits = read_out_and_logits(model, features)
    codes = residual_codes(model.tokenizer, target)
    assert all(len(stage.unique()) > 1 for stage in codes.T)
    surprise = cross_entropy(logits.mT, codes, reduction="none")
    focal = ((1 - torch.exp(-surprise)) ** 2 * surprise) @ torch.tensor([5, 0.5, 0.5]) * batch["recorded"][:, 0]

    if offset_codes == "sampled":
        codes = gumbel_max(logits, normal(batch["key"], "codes", (STAGES, CODES)))
    l1 = masked_mean((chunk_of(model, features, read_out, codes, shared_past == 1) - target).abs(), batch["recorded"])
    assert_losses(model, batch, model(batch), {"codes": focal, "offsets": l1, "total": focal + 3 * l1})


@pytest.mark.parametrize("shared_past", ["null", 1])
@torch.no_grad()
def test_it_decodes_codes_that_are_drawn_at_its_temperature(shared_past):
    model, batch = random_model(*SMALL, f"model.shared_offsets_past={shared_past}")
    features, _ = inputs_of(model.eval(), batch)
    read_out, logits = read_out_and_logits(model, features)
    draws = normal(batch["key"], "sampling", model.noise_shape)
    expected = chunk_of(model, features, read_out, gumbel_max(logits, draws), shared_past == 1)
    assert_actions(model, features, model.predict(features, draws), expected)


def test_the_tokenizer_learns_from_the_l1_error_of_what_was_recorded_plus_five_commitment_losses():
    torch.manual_seed(0)
    tokenizer = ActionTokenizer(chunk_size=6, stages=2, codes=CODES, latent_size=4)
    chunks = torch.randn(9, 6)
    recorded = torch.rand(9, 6) < 0.7
    quantized = torch.randn(1, 9, 4)
    loss = tokenizer._loss(lambda _: (quantized, None, torch.tensor([[0.02, 0.01]])), chunks, recorded)
    torch.testing.assert_close(loss, (tokenizer.decoder(quantized[0]) - chunks)[recorded].abs().mean() + 5 * 0.03)
