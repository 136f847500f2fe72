"""A transformer block with adaptive LayerNorm, as in Peebles and Xie's diffusion transformer."""

from collections.abc import Callable

from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import dropout, layer_norm, scaled_dot_product_attention


class ModulatedBlock(nn.Module):
    """A condition shifts, scales and gates the attention and the MLP. The gates start shut.

    Args:
        drop: The dropout probability on both branches.
        causal: Whether a token attends to no later one.
    """

    def __init__(
        self,
        width: int,
        condition_size: int,
        heads: int,
        head_size: int,
        mlp_size: int,
        drop: float = 0.0,
        causal: bool = False,
    ) -> None:
        super().__init__()
        self._heads = heads
        self._dropout = drop
        self._causal = causal
        self.modulation = nn.Linear(condition_size, 6 * width)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)
        self.before_attention = nn.Linear(width, 3 * heads * head_size)
        self.after_attention = nn.Linear(heads * head_size, width)
        self.mlp = nn.Sequential(nn.Linear(width, mlp_size), nn.GELU(), nn.Linear(mlp_size, width))

    def forward(self, hidden: Tensor, condition: Tensor) -> Tensor:
        """Update (b, token, width) tokens under (b, token or 1, condition_size) conditions."""
        branches: list[Callable[[Tensor], Tensor]] = [self._attend, self.mlp]
        for branch, modulation in zip(branches, self.modulation(condition).chunk(2, -1), strict=True):
            shift, scale, gate = modulation.chunk(3, -1)
            modulated = shift.addcmul(layer_norm(hidden, self.after_attention.bias.shape), 1 + scale)
            hidden = hidden.addcmul(gate, dropout(branch(modulated), self._dropout, self.training))
        return hidden

    def _attend(self, tokens: Tensor) -> Tensor:
        if tokens.shape[1] == 1:  # A lone token attends only to itself.
            return self.after_attention(self.before_attention(tokens).chunk(3, -1)[2])
        pattern = "b token (qkv head d) -> qkv b head token d"
        queries, keys, values = rearrange(self.before_attention(tokens), pattern, qkv=3, head=self._heads)
        attended = scaled_dot_product_attention(queries, keys, values, is_causal=self._causal)
        return self.after_attention(rearrange(attended, "b head token d -> b token (head d)"))
