"""Training a world model's decoder, which only draws pictures, on as few samples as that needs."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pfp.core.errors import PfpError
from pfp.models.model import Model, Tensors

# From (B, 1, ...) latents to (B, 1, cameras, 3, height, width) images, and any (B,) loss of the decoder's own.
Decode = Callable[[Tensor], tuple[Tensor, Tensor]]

_DEVIATIONS = 5


def require_share(share: object) -> float:
    if not (isinstance(share, int | float) and 0 < share <= 1):
        raise PfpError(f"model.decoder.share must be above 0 and at most 1, but is {share!r}.")
    return share


def decoder_loss(model: Model, batch: Tensors, latents: Tensor, decode: Decode, share: float) -> Tensor:
    """Return the (B,) loss of decoding the newest observed frame, out of the window's (B, frames, ...) `latents`.

    Each frame of an episode is the newest of one window, so the others add nothing. In training only a random `share`
    of the samples is decoded, and each of those stands for the ones left out.
    """
    newest = slice(len(model.spec.obs_offsets) - 1, len(model.spec.obs_offsets))
    if share == 1 or not model.training:
        images, own_loss = decode(latents[:, newest])
        return (images - model.pixels(batch, newest)).square().flatten(1).mean(dim=1) + own_loss

    draws = model.uniform(batch["key"], "decoder")
    is_chosen = draws < share
    # The lowest draws, so the chosen are among them. With none chosen, the decoder still gets a gradient on each rank.
    count = int(is_chosen.sum()) if draws.device.type == "cpu" else _most_chosen(len(draws), share)
    rows = draws.topk(max(1, count), largest=False).indices
    some_samples = {name: values[rows] for name, values in batch.items()}
    losses = decoder_loss(model, some_samples, latents[rows], decode, share=1)
    return torch.zeros_like(is_chosen, dtype=losses.dtype).index_add(0, rows, losses) * is_chosen / share


def _most_chosen(batch_size: int, share: float) -> int:
    """Bound the count without reading it from the device. It is exceeded less than once in a million steps."""
    mean = batch_size * share
    return min(batch_size, math.ceil(mean + _DEVIATIONS * math.sqrt(mean) + _DEVIATIONS))
