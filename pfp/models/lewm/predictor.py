"""LeWorldModel's predictor: a causal transformer with one token a frame, which the actions modulate."""

from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import dropout, layer_norm, scaled_dot_product_attention

from pfp.core.errors import PfpError, require_count
from pfp.nets.blocks import learned_embedding


class Predictor(nn.Module):
    """Predicts each frame's successor, as that frame's latent plus a change.

    Args:
        shape: (frames, D) of the longest input.
        action_size: Of all the actions between two frames together.
        action_width: Of their embedding.
        width, layers, heads, head_size, mlp_size, dropout: The transformer's sizes, and its dropout probability.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        action_size: int,
        action_width: int,
        width: int,
        layers: int,
        heads: int,
        head_size: int,
        mlp_size: int,
        dropout: float,
    ) -> None:
        super().__init__()
        sizes = {"width": width, "layers": layers, "heads": heads, "head_size": head_size, "mlp_size": mlp_size}
        for name, size in {**sizes, "action_width": action_width}.items():
            require_count(f"model.predictor.{name}", size)
        if not 0 <= dropout < 1:
            raise PfpError(f"model.predictor.dropout must be from 0 to below 1, but is {dropout}.")

        n_frames, latent_size = shape
        self.first = nn.Linear(latent_size, width)
        self.positions = learned_embedding(n_frames, width)
        self.actions = nn.Sequential(
            nn.Linear(action_size, mlp_size), nn.SiLU(), nn.Linear(mlp_size, action_width), nn.SiLU()
        )
        self.blocks = nn.ModuleList(
            _ModulatedBlock(width, action_width, heads, head_size, mlp_size, dropout) for _ in range(layers)
        )
        self.change = nn.Linear(width, latent_size)

    def forward(self, latents: Tensor, actions: Tensor) -> Tensor:
        """Map (B, T, D) latents and the normalised (B, T, action_size) actions after each to (B, T, D)."""
        condition = self.actions(actions)
        hidden = self.first(latents) + self.positions[: latents.shape[1]]
        for block in self.blocks:
            hidden = block(hidden, condition)
        return latents + self.change(hidden).float()


class _ModulatedBlock(nn.Module):
    """A block with adaptive LayerNorm. A condition shifts, scales and gates both branches, whose gates start shut."""

    def __init__(self, width: int, condition_size: int, heads: int, head_size: int, mlp_size: int, drop: float) -> None:
        super().__init__()
        self._heads = heads
        self._dropout = drop
        self.modulation = nn.Linear(condition_size, 6 * width)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)
        self.before_attention = nn.Linear(width, 3 * heads * head_size)
        self.after_attention = nn.Linear(heads * head_size, width)
        self.mlp = nn.Sequential(nn.Linear(width, mlp_size), nn.GELU(), nn.Linear(mlp_size, width))

    def forward(self, hidden: Tensor, condition: Tensor) -> Tensor:
        """Update (B, T, width) tokens under their (B, T, condition_size) conditions."""
        for branch, modulation in zip((self._attend, self.mlp), self.modulation(condition).chunk(2, -1), strict=True):
            shift, scale, gate = modulation.chunk(3, -1)
            modulated = shift.addcmul(layer_norm(hidden, hidden.shape[-1:]), 1 + scale)
            hidden = hidden.addcmul(gate, dropout(branch(modulated), self._dropout, self.training))
        return hidden

    def _attend(self, tokens: Tensor) -> Tensor:
        pattern = "b t (qkv head d) -> qkv b head t d"
        queries, keys, values = rearrange(self.before_attention(tokens), pattern, qkv=3, head=self._heads)
        is_lone = tokens.shape[1] == 1
        attended = values if is_lone else scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return self.after_attention(rearrange(attended, "b head t d -> b t (head d)"))
