"""VQ-BeT's transformer over frames of tokens."""

import math

from einops import rearrange
from torch import Tensor, nn

from pfp.nets.blocks import INIT_STD, Block, learned_embedding, require_sizes


class BlockCausalTransformer(nn.Module):
    """A GPT with a block-causal mask: a token attends to its frame and the earlier ones. It has one output a frame.

    Args:
        shape: (t, token, d) of one sample's input.
        width, layers, heads: The transformer's sizes.
        output_size: The features of a frame's output.
    """

    def __init__(self, shape: tuple[int, int, int], width: int, layers: int, heads: int, output_size: int) -> None:
        super().__init__()
        require_sizes("model", width, layers, heads)
        n_frames, n_tokens, feature_size = shape
        self.first = nn.Linear(feature_size, width)
        self.positions = learned_embedding(n_frames, n_tokens, width)
        blocks = [Block(width, heads) for _ in range(layers)]
        self.blocks = nn.ModuleList(blocks)
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, output_size, bias=False))
        self._initialize_as_gpt2(blocks)

    def _initialize_as_gpt2(self, blocks: list[Block]) -> None:
        """Draw small weights, and divide those of the N layers that add to the residual stream by √N."""
        residual_layers: list[nn.Module] = []
        for block in blocks:
            residual_layers += [block.after_attention, block.mlp[-1]]
        residual_std = INIT_STD / math.sqrt(len(residual_layers))
        for layer in self.modules():
            if not isinstance(layer, nn.Linear):
                continue
            nn.init.normal_(layer.weight, std=residual_std if layer in residual_layers else INIT_STD)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (b, t, token, d) to (b, t, output_size), which is read from each frame's last token."""
        hidden = self.first(tokens) + self.positions
        *earlier_blocks, last_block = self.blocks
        for block in earlier_blocks:
            hidden = block(hidden)
        last_tokens = last_block(hidden, read_out=True)
        return self.last(rearrange(last_tokens, "b t 1 d -> b t d"))
