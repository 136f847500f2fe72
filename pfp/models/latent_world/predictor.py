"""DINO-WM's predictor: a frame-causal transformer over frames of latent tokens."""

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.nets.blocks import Block


class Predictor(nn.Module):
    """`shape` is (T, N, D). Without a `width` it works on the tokens as they are, as in the papers. With one it works
    on a narrower projection, and predicts the change and, if `gated`, how much of each token to keep."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        width: int | None,
        layers: int,
        heads: int,
        head_size: int,
        mlp_size: int,
        dropout: float,
        gated: bool = False,
    ) -> None:
        super().__init__()
        inner = shape[2] if width is None else width
        sizes = {"width": inner, "layers": layers, "heads": heads, "head_size": head_size, "mlp_size": mlp_size}
        for name, value in sizes.items():
            require_count(f"model.predictor.{name}", value)
        if not 0 <= dropout < 1:
            raise PfpError(f"model.predictor.dropout must be from 0 to below 1, but is {dropout}.")
        self.first = nn.Linear(shape[2], width) if width else nn.Identity()
        self.positions = nn.Parameter(torch.randn(*shape[:2], inner) * (0.5 if width else 1.0))
        self.blocks = nn.ModuleList(Block(inner, heads, head_size, mlp_size, dropout) for _ in range(layers))
        self.norm, self.change = nn.LayerNorm(inner), nn.Linear(width, shape[2]) if width else None
        self.kept = nn.Linear(inner, 1) if gated and width else None
        if self.change is not None:  # It begins close to predicting that nothing changes.
            nn.init.normal_(self.change.weight, std=1e-3)
            nn.init.zeros_(self.change.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, up to T, N, D) to the same shape."""
        hidden = self.first(tokens) + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            hidden = block(hidden)
        hidden = self.norm(hidden)
        if self.change is None:
            return hidden
        return (tokens if self.kept is None else tokens * (self.kept(hidden) + 1).sigmoid()) + self.change(hidden)
