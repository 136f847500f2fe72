"""A transformer over frames of tokens, in which a token sees its own frame and the earlier ones."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pfp.errors import PfpError, require_count


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.before_attention = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after_attention = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor, read_out: bool) -> Tensor:
        """(B, T, N, width). With `read_out`, only each frame's last token is carried on."""
        queries, keys, values = rearrange(
            self.before_attention(hidden), "b t n (k h d) -> k b h t n d", k=3, h=self._heads
        )
        if read_out:
            hidden, queries = hidden[:, :, -1:], queries[:, :, :, -1:]
        # A frame at a time needs no mask, so every device's fused kernel applies, and hidden pairs cost nothing.
        frames = [
            scaled_dot_product_attention(
                queries[:, :, frame], *(own[:, :, : frame + 1].flatten(2, 3) for own in (keys, values))
            )
            for frame in range(hidden.shape[1])
        ]
        hidden = hidden + self.after_attention(rearrange(frames, "t b h n d -> b t n (h d)"))
        return hidden + self.mlp(hidden)


class BlockCausalTransformer(nn.Module):
    """`shape` is (T, N, D): frames, tokens in each, and their features."""

    def __init__(self, shape: tuple[int, int, int], width: int, layers: int, heads: int, output_size: int) -> None:
        super().__init__()
        for name, value in {"width": width, "layers": layers, "heads": heads}.items():
            require_count(f"model.{name}", value)
        if width % heads:
            raise PfpError(f"model.width ({width}) must be a multiple of model.heads ({heads}).")
        self.first, self.positions = nn.Linear(shape[2], width), nn.Parameter(0.02 * torch.randn(*shape[:2], width))
        blocks = [_Block(width, heads) for _ in range(layers)]
        self.blocks = nn.ModuleList(blocks)
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, output_size, bias=False))
        residual = [layer for block in blocks for layer in (block.after_attention, block.mlp[-1])]
        for layer in (layer for layer in self.modules() if isinstance(layer, nn.Linear)):
            nn.init.normal_(layer.weight, std=0.02 / math.sqrt(2 * layers if layer in residual else 1))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, T, N, D) to (B, T, output_size), read from each frame's last token."""
        hidden = self.first(tokens) + self.positions
        for block in self.blocks:
            hidden = block(hidden, read_out=block is self.blocks[-1])
        return self.last(hidden[:, :, 0])
