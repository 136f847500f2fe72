"""ACT as a conditional VAE."""

import torch
from torch.distributions import Normal, kl_divergence

from pfp.data.sampling.windows import frames_of
from pfp.tensors.noise import normal
from tests.models.formulas import FROM_STATE, assert_actions, assert_losses, calls_of, inputs_of, random_model

SMALL = (*FROM_STATE, "model=act", "model.width=8", "model.mlp_size=8", "model.latent_size=3", "model.kl_weight=0.3")


def test_the_loss_is_the_l1_error_under_a_drawn_style_plus_the_kl_divergence():
    """z = mean + std ε, from the Gaussian q(z | chunk, newest state). Padding counts as an error of zero."""
    model, batch = random_model(*SMALL)
    styles = calls_of(model.latent_token)
    chunks = calls_of(model.action_head)
    outputs = model(batch)
    [((z,), _)] = styles
    [(_, chunk)] = chunks

    features, target = inputs_of(model, batch)
    vectors, _ = model.preprocessor(frames_of(batch), features["anchor"])
    mean, log_variance = model.style(vectors[:, -1], target, batch["recorded"])
    posterior = Normal(mean, log_variance.exp().sqrt())
    expected_z = posterior.mean + posterior.stddev * normal(batch["key"], "style", (3,))
    torch.testing.assert_close(z, expected_z)
    head = model.style.head.weight
    torch.testing.assert_close(
        *(torch.autograd.grad(style.sum(), head, retain_graph=True) for style in (z, expected_z))
    )

    assert not batch["recorded"].all()
    l1 = torch.where(batch["recorded"][..., None], chunk - target, 0).abs().mean(dim=(1, 2))
    kl = kl_divergence(posterior, Normal(0, 1)).sum(dim=1) * batch["recorded"][:, 0]
    assert_losses(model, batch, outputs, {"actions": l1, "kl": kl, "total": l1 + 0.3 * kl})


@torch.no_grad()
def test_it_acts_as_it_trains_with_the_mean_of_the_prior_as_its_style():
    model, batch = random_model(*SMALL)
    features, _ = inputs_of(model.eval(), batch)
    actions = model.predict(features, torch.zeros(len(batch["key"]), 0))
    chunks = calls_of(model.action_head)
    model(batch)
    model.latent_token.register_forward_pre_hook(lambda _, inputs: torch.zeros_like(inputs[0]))
    model(batch)
    (_, with_drawn_style), (_, with_zeros) = chunks
    assert not torch.allclose(with_drawn_style, with_zeros, atol=1e-2)
    assert_actions(model, features, actions, with_zeros)
