"""A convolutional decoder from a camera's latent tokens to its image."""

import math

from einops import rearrange, reduce
from torch import Tensor, nn
from torch.nn.functional import interpolate, mse_loss

from pfp.core.errors import PfpError, require_count
from pfp.nets.quantization import nearest_code

_COMMITMENT_WEIGHT = 0.25
_CODEBOOK_INIT_STD = 0.3
_LONE_TOKEN_GRID_SIDE = 4
_MID_GREY = 0.5


class PixelDecoder(nn.Module):
    """A VQ-VAE's decoder. It lays the tokens out as a grid of cells, enlarges that 16 times, and resizes the result.

    Args:
        shape: (token, d) of one image. The tokens form a square, and a lone token is spread over 4 x 4 cells.
        size: The image's height and width, in pixels.
        width: The channels of a cell.
        blocks: The residual blocks of each of its two stages.
        codes: If set, each cell is first replaced by the nearest of this many learned codes.
        tapered: Whether the tokens are projected to `width`, and the second stage has half of that. If not, it is
            DINO-WM's decoder: both stages have `width`, and each takes as many channels as a token has.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        size: tuple[int, ...],
        width: int,
        blocks: int,
        codes: int | None,
        tapered: bool = True,
    ) -> None:
        super().__init__()
        require_count("model.decoder.width", width, minimum=4)
        require_count("model.decoder.blocks", blocks, minimum=0)
        if not isinstance(tapered, bool):
            raise PfpError(f"model.decoder.tapered must be true or false, but is {tapered!r}.")
        n_tokens, token_size = shape
        self._image_size = size
        self._grid_side = _LONE_TOKEN_GRID_SIDE if n_tokens == 1 else math.isqrt(n_tokens)
        self._cells_per_token = self._grid_side**2 if n_tokens == 1 else 1
        cell_size = width if tapered else token_size
        is_projected = tapered or n_tokens == 1
        self.first = nn.Linear(token_size, cell_size * self._cells_per_token) if is_projected else nn.Identity()
        self.codebook = None
        if codes is not None:
            require_count("model.decoder.codes", codes, minimum=2)
            # Trained by gradients. The usual running means would depend on the ranks and microbatches.
            self.codebook = nn.Embedding(codes, cell_size)
            nn.init.normal_(self.codebook.weight, std=_CODEBOOK_INIT_STD)
        between_stages = width // 2 if tapered else token_size
        second_width = width // 2 if tapered else width
        self.stages = nn.Sequential(
            _upsample_4x(cell_size, width, between_stages, blocks),
            _upsample_4x(between_stages, second_width, 3, blocks),
        )

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Decode (b, token, d) tokens.

        Returns:
            Images (b, 3, h, w) from about 0 to 1, and the quantisation loss (b,), which is zero without codes.
        """
        cells = rearrange(self.first(tokens), "b token (cell d) -> b (token cell) d", cell=self._cells_per_token)
        cells, quantization_loss = self._quantize(cells.float())
        images = self.stages(rearrange(cells, "b (h w) d -> b d h w", h=self._grid_side))
        images = interpolate(images.float(), self._image_size, mode="bilinear")
        return images + _MID_GREY, quantization_loss

    def _quantize(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Replace (b, cell, d) cells z by their nearest codes e, at the loss |e - sg(z)|² + 0.25 |z - sg(e)|²."""
        if self.codebook is None:
            return cells, cells.new_zeros(cells.shape[0])
        nearest = self.codebook(nearest_code(cells, self.codebook.weight))
        codebook_loss = mse_loss(nearest, cells.detach(), reduction="none")
        commitment_loss = mse_loss(cells, nearest.detach(), reduction="none")
        loss = reduce(codebook_loss + _COMMITMENT_WEIGHT * commitment_loss, "b cell d -> b", "mean")
        straight_through = cells + (nearest - cells).detach()
        return straight_through, loss


def _upsample_4x(in_channels: int, channels: int, out_channels: int, blocks: int) -> nn.Sequential:
    """Build a convolution, residual blocks, and two transposed convolutions that each double the sides."""
    middle_channels = channels // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, channels, 3, padding=1),
        *[_ResidualBlock(channels) for _ in range(blocks)],
        nn.ReLU(),
        nn.ConvTranspose2d(channels, middle_channels, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(middle_channels, out_channels, 4, stride=2, padding=1),
    )


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow_channels = max(1, channels // 3)
        self.layers = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(channels, narrow_channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(narrow_channels, channels, 1),
        )

    def forward(self, feature_maps: Tensor) -> Tensor:
        return feature_maps + self.layers(feature_maps)
