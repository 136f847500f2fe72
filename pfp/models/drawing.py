"""Training a world model's decoder, which only draws pictures, on as few samples as that needs."""

from collections.abc import Callable

import torch
from torch import Tensor

from pfp.core.errors import PfpError
from pfp.models.model import Model, Tensors

# From (B, 1, ...) latents to (B, 1, cameras, 3, height, width) images, and any (B,) loss of the decoder's own.
Decode = Callable[[Tensor], tuple[Tensor, Tensor]]


def require_share(share: object) -> float:
    if not (isinstance(share, int | float) and 0 < share <= 1):
        raise PfpError(f"model.decoder.share must be above 0 and at most 1, but is {share!r}.")
    return share


def decoder_loss(model: Model, batch: Tensors, latents: Tensor, decode: Decode, share: float) -> Tensor:
    """Return the (B,) loss of decoding the newest observed frame, out of the window's (B, frames, ...) `latents`.

    Each frame of an episode is the newest of one window, so the others add nothing. In training only a random `share`
    of the samples counts, and each of those stands for the ones left out.
    """
    newest = slice(len(model.spec.obs_offsets) - 1, len(model.spec.obs_offsets))
    if share == 1 or not model.training:
        images, own_loss = decode(latents[:, newest])
        return (images - model.pixels(batch, newest)).square().flatten(1).mean(dim=1) + own_loss

    is_chosen = model.uniform(batch["key"], "decoder") < share
    if latents.device.type != "cpu":  # Picking them would wait for the device, and give each step another shape.
        return decoder_loss(model, batch, latents, decode, share=1) * is_chosen / share
    decoded = is_chosen.clone()
    decoded[0] = True  # So that the decoder has a gradient on every rank.
    rows = decoded.nonzero()[:, 0]
    some_samples = {name: values[rows] for name, values in batch.items()}
    losses = decoder_loss(model, some_samples, latents[rows], decode, share=1)
    return torch.zeros_like(is_chosen, dtype=losses.dtype).index_add(0, rows, losses) * is_chosen / share
