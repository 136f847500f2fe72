"""GR-1's decoder from a few tokens to an image."""

import math

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.nets.blocks import TransformerBlocks, grid_positions, learned_embedding, require_sizes


class PatchDecoder(nn.Module):
    """A masked autoencoder's decoder, for which every patch is masked: it reconstructs them all from the given tokens.

    Args:
        token_size: The features of a given token.
        size: The image's height and width, in pixels. Patches that overhang it are cut.
        patch: The side of a patch, in pixels.
        width, layers, heads: The transformer's sizes.
    """

    positions: Tensor

    def __init__(self, token_size: int, size: tuple[int, ...], patch: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        require_sizes("model.decoder", width, layers, heads)
        require_count("model.decoder.patch", patch)
        if width % 4:
            raise PfpError(f"model.decoder.width must be a multiple of 4, but is {width}.")
        self._image_height, self._image_width = size
        self._patch = patch
        self._rows = math.ceil(self._image_height / patch)
        columns = math.ceil(self._image_width / patch)

        self.first = nn.Linear(token_size, width)
        self.mask = learned_embedding(width)
        self.blocks = TransformerBlocks(width, layers, heads)
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * patch**2))
        self.register_buffer("positions", grid_positions(self._rows, columns, width), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Decode (b, token, token_size) to images (b, 3, h, w)."""
        batch_size, n_tokens, _ = tokens.shape
        mask_tokens = repeat(self.mask + self.positions, "patch d -> b patch d", b=batch_size)
        hidden = self.blocks(torch.cat([self.first(tokens), mask_tokens], dim=1))
        patches = self.last(hidden[:, n_tokens:])
        images = rearrange(
            patches, "b (row column) (h w c) -> b c (row h) (column w)", row=self._rows, h=self._patch, c=3
        )
        return images[..., : self._image_height, : self._image_width]
