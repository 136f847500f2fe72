"""Standardising a frozen network's tokens, and projecting them onto their principal components."""

from collections.abc import Iterable

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count

_LEAST_SPREAD = 1e-6


class TokenCompression(nn.Module):
    """Maps a token x in slot i to (x - mean[i]) @ projection. Only `fit` sets the two.

    Most of a raw token is the same in every frame, and tells a policy nothing but its place. What is left is scaled to
    a mean square of 1. The components keep their relative sizes, since the small ones hold the most noise.

    Args:
        shape: (token, d) of one frame.
        components: How many principal components to keep. None keeps every feature.
    """

    mean: Tensor
    projection: Tensor  # (d, components), or a number where every feature is kept.

    def __init__(self, shape: tuple[int, int], components: int | None) -> None:
        super().__init__()
        _, feature_size = shape
        if components is not None:
            require_count("backbone.components", components)
            if components > feature_size:
                raise PfpError(f"backbone.components={components} is more than the tokens' {feature_size} features.")
        self._components = components
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer(
            "projection", torch.ones(()) if components is None else torch.zeros(feature_size, components)
        )

    @torch.no_grad()
    def fit(self, blocks: Iterable[Tensor]) -> None:
        """Take the statistics of blocks of (frame, token, d) tokens, of which only one is held at a time."""
        frames = 0
        slot_sums = torch.zeros(self.mean.shape, dtype=torch.float64)
        products = torch.zeros(self.mean.shape[1], self.mean.shape[1], dtype=torch.float64)
        for block in blocks:
            tokens = block.cpu().double()
            frames += len(tokens)
            slot_sums += tokens.sum(dim=0)
            rows = rearrange(tokens, "frame token d -> (frame token) d")
            products += rows.T @ rows
        mean = slot_sums / frames
        covariance = (products / frames - mean.T @ mean) / len(mean)

        if self._components is None:
            projection = torch.ones(())
            variances = covariance.diagonal()
        else:
            all_variances, directions = torch.linalg.eigh(covariance)  # The smallest come first.
            projection = directions[:, -self._components :].flip(1)
            variances = all_variances[-self._components :]
        self.mean.copy_(mean.float())
        self.projection.copy_((projection / variances.mean().clamp(min=0).sqrt().clamp(min=_LEAST_SPREAD)).float())

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (..., token, d) to (..., token, components or d)."""
        centred = tokens - self.mean
        return centred * self.projection if self._components is None else centred @ self.projection
