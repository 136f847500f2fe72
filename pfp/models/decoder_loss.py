"""The reconstruction loss of a world model's decoder, which serves only for visualisation."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pfp.core.errors import PfpError
from pfp.models.model import Model, Tensors

# From (B, 1, ...) latents to (B, 1, cameras, 3, height, width) images, and any (B,) vector-quantisation loss.
Decode = Callable[[Tensor], tuple[Tensor, Tensor]]

_STANDARD_DEVIATIONS = 5


def require_share(share: object) -> float:
    if not (isinstance(share, int | float) and 0 < share <= 1):
        raise PfpError(f"model.decoder.share must be above 0 and at most 1, but is {share!r}.")
    return share


def decoder_loss(model: Model, batch: Tensors, latents: Tensor, decode: Decode, share: float) -> Tensor:
    """Return (B,) L_rec = mean((decode(z_t) - o_t)²) + L_vq, for the newest observed of (B, frames, ...) `latents`.

    Each frame of an episode is the newest of one window, so the others add nothing. Training decodes each sample with
    probability `share`, and divides by that, so that the estimate is unbiased.
    """
    newest = slice(len(model.spec.obs_offsets) - 1, len(model.spec.obs_offsets))
    if share == 1 or not model.training:
        images, vq_loss = decode(latents[:, newest])
        return (images - model.pixels(batch, newest)).square().flatten(1).mean(dim=1) + vq_loss

    uniform = model.uniform(batch["key"], "decoder")
    is_chosen = uniform < share
    # The lowest values include the chosen. With none chosen, the decoder still gets a gradient on each rank.
    count = int(is_chosen.sum()) if uniform.device.type == "cpu" else _binomial_upper_bound(len(uniform), share)
    rows = uniform.topk(max(1, count), largest=False).indices
    subset = {name: values[rows] for name, values in batch.items()}
    losses = decoder_loss(model, subset, latents[rows], decode, share=1)
    return torch.zeros_like(is_chosen, dtype=losses.dtype).index_add(0, rows, losses) * is_chosen / share


def _binomial_upper_bound(batch_size: int, share: float) -> int:
    """Bound the count without reading it from the device. It is exceeded less than once in a million steps."""
    mean = batch_size * share
    return min(batch_size, math.ceil(mean + _STANDARD_DEVIATIONS * math.sqrt(mean) + _STANDARD_DEVIATIONS))
