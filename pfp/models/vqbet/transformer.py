"""A transformer over frames of tokens, in which a token sees its own frame and the earlier ones."""

import math

from torch import Tensor, nn

from pfp.nets.blocks import Block, learned, require_sizes


class BlockCausalTransformer(nn.Module):
    """`shape` is (T, N, D): frames, tokens in each, and their features."""

    def __init__(self, shape: tuple[int, int, int], width: int, layers: int, heads: int, output_size: int) -> None:
        super().__init__()
        require_sizes("model", width, layers, heads)
        self.first, self.positions = nn.Linear(shape[2], width), learned(*shape[:2], width)
        blocks = [Block(width, heads) for _ in range(layers)]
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
