"""VQ-BeT's residual quantisation, focal loss, offsets and sampling."""

from unittest import mock

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot

from pfp.core.errors import PfpError
from pfp.models.vqbet.tokenizer import ActionTokenizer
from pfp.tensors.noise import normal
from tests.models.formulas import FROM_STATE, MOVES, assert_actions, assert_losses, inputs_of, masked_mean, random_model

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


def test_with_an_offset_unit_the_offsets_and_their_error_are_in_that_unit():
    model, batch = random_model(*SMALL, *MOVES, "dataset.action_layout=null", "model.offset_unit=0.03")
    features, target = inputs_of(model, batch)
    read_out, logits = read_out_and_logits(model, features)

    def actions_of(codes):
        chunk = chunk_of(model, features, read_out, codes, shares_offsets=False)
        centre = model.tokenizer.decode(codes).unflatten(1, model.chunk_shape)
        return model.preprocessor.restore_actions(centre, features["anchor"]) + 0.03 * (chunk - centre)

    errors = (actions_of(residual_codes(model.tokenizer, target)) - batch["action"]) / 0.03
    torch.testing.assert_close(model(batch)["offsets"], masked_mean(errors.abs(), batch["recorded"]))
    draws = normal(batch["key"], "sampling", model.noise_shape)
    torch.testing.assert_close(model.predict(features, draws), actions_of(gumbel_max(logits, draws)))


@pytest.mark.parametrize("trains_on_padding", [True, False])
def test_the_tokenizer_and_every_frames_loss_count_the_padding_if_asked(trains_on_padding):
    options = ["model.every_frame=true", "model.relative=false", f"model.train_on_padding={trains_on_padding}"]
    with mock.patch.object(ActionTokenizer, "fit", autospec=True, side_effect=ActionTokenizer.fit) as fit:
        model, batch = random_model(*SMALL, *options, "n_obs_steps=2")
    assert fit.call_args.args[2].all() == trains_on_padding
    moved = {**batch, "action": batch["action"] + 0.1 * ~batch["recorded"][..., None]}
    model.tokenizer.codebooks.zero_()  # Or the moved padding would change the chunk's codes.
    assert torch.equal(model(moved)["offsets"], model(batch)["offsets"]) != trains_on_padding


def test_the_code_head_may_decay_at_its_own_rate():
    model, _ = random_model(*SMALL, "model.code_head_decay=0.01")
    groups = torch.optim.AdamW(model.parameter_groups(), weight_decay=2e-4).param_groups
    decay_of = {weight: group["weight_decay"] for group in groups for weight in group["params"]}
    assert {decay_of.pop(weight) for weight in model.code_head.parameters()} == {0.01}
    others = [*model.transformer.parameters(), *model.offset_head.parameters()]
    assert decay_of == {weight: 2e-4 if weight.ndim > 1 else 0 for weight in others}


@pytest.mark.parametrize("setting", ["offset_unit=0", "offset_unit=pixels", "code_head_decay=-1"])
def test_a_unit_or_a_decay_that_cannot_be_is_refused(setting):
    with pytest.raises(PfpError, match=setting.partition("=")[0]):
        random_model(*SMALL, f"model.{setting}")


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
