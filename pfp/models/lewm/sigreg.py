"""SIGReg (Balestriero and LeCun, 2025): how far a batch of latents is from a standard normal distribution."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pfp.tensors.precision import without_autocast

_KNOTS = 17
_MAX_FREQUENCY = 3.0


def sigreg(latents: Tensor, directions: Tensor) -> Tensor:
    """Return the Epps-Pulley statistic of the batch, averaged over frames and directions.

    Along one direction it is B ∫ |φ(t) - g(t)|² g(t) dt. φ is the empirical characteristic function, the
    batch's mean of exp(itx), and g(t) = exp(-t²/2) is that of N(0, 1). For a normal batch it is about 1, whatever B is.

    Args:
        latents: (B, frames, D).
        directions: (D, directions), of any length.
    """
    with without_autocast():
        frequencies = torch.linspace(0, _MAX_FREQUENCY, _KNOTS, device=latents.device)
        gaussian = torch.exp(-frequencies.square() / 2)
        phases = (latents.float() @ normalize(directions, dim=0))[..., None] * frequencies
        errors = (phases.cos().mean(dim=0) - gaussian).square() + phases.sin().mean(dim=0).square()
        # The negative frequencies give as much again.
        return 2 * len(latents) * torch.trapezoid(errors * gaussian, frequencies).mean()
