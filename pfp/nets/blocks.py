"""The transformer block that pfp's own transformers share."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import dropout, scaled_dot_product_attention

from pfp.core.errors import PfpError, require_count


def require_sizes(section: str, width: int, layers: int, heads: int) -> None:
    for name, value in {"width": width, "layers": layers, "heads": heads}.items():
        require_count(f"{section}.{name}", value)
    if width % heads:
        raise PfpError(f"{section}.width ({width}) must be a multiple of {section}.heads ({heads}).")


def feed_forward(width: int, hidden: int, bias: bool = True) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, hidden, bias), nn.GELU("tanh"), nn.Linear(hidden, width, bias)
    )


class Block(nn.Module):
    """Pre-norm attention and MLP over frames of tokens. A token sees its own frame and the earlier ones."""

    def __init__(
        self, width: int, heads: int, head_size: int | None = None, mlp_size: int | None = None, drop: float = 0.0
    ) -> None:
        super().__init__()
        self._heads, self._drop, inner = heads, drop, heads * head_size if head_size else width
        self.before_attention = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * inner))
        self.after_attention = nn.Linear(inner, width)
        self.mlp = feed_forward(width, mlp_size or 4 * width)

    def forward(self, hidden: Tensor, read_out: bool = False, visible: Tensor | None = None) -> Tensor:
        """(B, T, N, width). With `read_out`, only each frame's last token is carried on. Of one frame, only the
        tokens that are `visible` (B, N) are attended to."""
        queries, keys, values = rearrange(
            self.before_attention(hidden), "b t n (k h d) -> k b h t n d", k=3, h=self._heads
        )
        if read_out:
            hidden, queries = hidden[:, :, -1:], queries[:, :, :, -1:]
        mask = None if visible is None else visible[:, None, None]
        # A frame at a time needs no mask, so every device's fused kernel applies, and hidden pairs cost nothing.
        frames = [
            scaled_dot_product_attention(
                queries[:, :, frame],
                keys[:, :, : frame + 1].flatten(2, 3),
                values[:, :, : frame + 1].flatten(2, 3),
                mask,
            )
            for frame in range(hidden.shape[1])
        ]
        attended = self.after_attention(rearrange(frames, "t b h n d -> b t n (h d)"))
        hidden = hidden + dropout(attended, self._drop, self.training)
        return hidden + dropout(self.mlp(hidden), self._drop, self.training)


class Blocks(nn.ModuleList):
    """Over one set of tokens, which all see each other."""

    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__(Block(width, heads) for _ in range(layers))

    def forward(self, tokens: Tensor, visible: Tensor | None = None) -> Tensor:
        """(B, N, width), of which those that are not `visible` (B, N) inform no other."""
        hidden = tokens[:, None]
        for block in self:
            hidden = block(hidden, visible=visible)
        return hidden[:, 0]


def learned(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(*shape))


def grid_positions(rows: int, columns: int, width: int, base: float = 10_000) -> Tensor:
    """(rows * columns, width): sines and cosines of the row, then of the column, at rates from 1 down to 1 / `base`."""
    rates = base ** -(torch.arange(width // 4) / (width // 4))
    phases = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))[..., None] * rates
    return torch.cat([phases.sin(), phases.cos()], dim=-1).flatten(1)
