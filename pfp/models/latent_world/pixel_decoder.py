"""A convolutional decoder from a camera's latent tokens to its image."""

import math

from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import interpolate, mse_loss

from pfp.core.errors import require_count
from pfp.nets.quantization import nearest_code

_COMMITMENT_WEIGHT = 0.25
_LEAST_GRID = 4  # One token is spread over a grid of this side.


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = max(1, width // 3)
        self.layers = nn.Sequential(
            nn.ReLU(), nn.Conv2d(width, inner, 3, padding=1), nn.ReLU(), nn.Conv2d(inner, width, 1)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.layers(maps)


def _fourfold(before: int, width: int, after: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(before, width, 3, padding=1),
        *(_Residual(width) for _ in range(blocks)),
        *(nn.ReLU(), nn.ConvTranspose2d(width, width // 2, 4, 2, 1)),
        *(nn.ReLU(), nn.ConvTranspose2d(width // 2, after, 4, 2, 1)),
    )


class PixelDecoder(nn.Module):
    """`shape` is (N, D), with N a square. With `codes`, each token is first replaced by the nearest of that many."""

    def __init__(
        self, shape: tuple[int, int], size: tuple[int, ...], width: int, blocks: int, codes: int | None
    ) -> None:
        super().__init__()
        require_count("model.decoder.width", width, minimum=4)
        require_count("model.decoder.blocks", blocks, minimum=0)
        self._side, self._size = math.isqrt(shape[0]), size
        self._spread = _LEAST_GRID if shape[0] == 1 else 1
        self.first = nn.Linear(shape[1], width * self._spread**2)
        self.codebook = None
        if codes is not None:
            require_count("model.decoder.codes", codes, minimum=2)
            # Trained by gradients. The usual running means would depend on the ranks and microbatches.
            self.codebook = nn.Embedding(codes, width)
            nn.init.normal_(self.codebook.weight, std=0.3)
        self.stages = nn.Sequential(
            _fourfold(width, width, width // 2, blocks), _fourfold(width // 2, width // 2, 3, blocks)
        )

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, D) to images (B, 3, *size), about 0 to 1, and the (B,) loss of quantising."""
        cells = self.first(tokens).unflatten(2, (self._spread**2, -1)).flatten(1, 2).float()
        loss = cells.new_zeros(cells.shape[0])
        if self.codebook is not None:
            nearest = self.codebook(nearest_code(cells, self.codebook.weight))
            pulls = (
                mse_loss(nearest, cells.detach(), reduction="none"),
                mse_loss(cells, nearest.detach(), reduction="none"),
            )
            loss = (pulls[0] + _COMMITMENT_WEIGHT * pulls[1]).mean(dim=(1, 2))
            cells = cells + (nearest - cells).detach()
        images = self.stages(rearrange(cells, "b (h w) d -> b d h w", h=self._side * self._spread))
        return interpolate(images.float(), self._size, mode="bilinear") + 0.5, loss
