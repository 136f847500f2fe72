"""An image from a few tokens, as a masked autoencoder decodes one of which every patch is masked."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.nets.blocks import Blocks, grid_positions, learned, require_sizes


class PatchDecoder(nn.Module):
    """`size` is the image's height and width, and `patch` a patch's side, in pixels."""

    positions: Tensor

    def __init__(self, token_size: int, size: tuple[int, ...], patch: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        require_sizes("model.decoder", width, layers, heads)
        require_count("model.decoder.patch", patch)
        if width % 4:
            raise PfpError(f"model.decoder.width must be a multiple of 4, but is {width}.")
        self._size, self._patch, self._grid = size, patch, [math.ceil(side / patch) for side in size]
        self.first, self.mask, self.blocks = nn.Linear(token_size, width), learned(width), Blocks(width, layers, heads)
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * patch**2))
        self.register_buffer("positions", grid_positions(self._grid[0], self._grid[1], width), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, N, token_size) to (B, 3, height, width)."""
        masks = (self.mask + self.positions).expand(tokens.shape[0], -1, -1)
        patches = self.last(self.blocks(torch.cat([self.first(tokens), masks], dim=1))[:, tokens.shape[1] :])
        images = rearrange(patches, "b (h w) (p q c) -> b c (h p) (w q)", h=self._grid[0], p=self._patch, c=3)
        return images[..., : self._size[0], : self._size[1]]
