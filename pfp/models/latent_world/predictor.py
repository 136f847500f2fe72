"""DINO-WM's predictor: a frame-causal transformer over frames of latent tokens."""

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.nets.blocks import Block

_PROJECTED_POSITION_STD = 0.5  # The papers' position embeddings, for tokens as they are, start at 1.
_CHANGE_INIT_STD = 1e-3
_GATE_BIAS = 1  # The gate starts near sigmoid(1), and so keeps most of each token.


class Predictor(nn.Module):
    """A transformer that predicts each frame's successor from that frame and the earlier ones.

    Args:
        shape: (t, token, d) of the longest input.
        width: With None, it works on the tokens as they are and outputs the prediction, as in the papers. With a
            number, it works on a projection of that width and predicts a residual, `tokens + change`.
        layers, heads, head_size, mlp_size, dropout: The number of blocks, and what `Block` takes.
        gated: With a `width`, it predicts `gate * tokens + change`, with a gate from 0 to 1 for each token.
        block: The `style` of `Block`. The papers' is `vit`.
    """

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
        block: str = "gpt",
    ) -> None:
        super().__init__()
        n_frames, n_tokens, token_size = shape
        is_projected = width is not None
        hidden_size = token_size if width is None else width
        require_count("model.predictor.width", hidden_size)
        require_count("model.predictor.layers", layers)
        require_count("model.predictor.heads", heads)
        require_count("model.predictor.head_size", head_size)
        require_count("model.predictor.mlp_size", mlp_size)
        require_choice("model.predictor.block", block, ("gpt", "vit"))
        if not 0 <= dropout < 1:
            raise PfpError(f"model.predictor.dropout must be from 0 to below 1, but is {dropout}.")

        self.first = nn.Linear(token_size, hidden_size) if is_projected else nn.Identity()
        position_std = _PROJECTED_POSITION_STD if is_projected else 1.0
        self.positions = nn.Parameter(torch.randn(n_frames, n_tokens, hidden_size) * position_std)
        self.blocks = nn.ModuleList(
            Block(hidden_size, heads, head_size, mlp_size, dropout, block) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(hidden_size)
        self.change = nn.Linear(hidden_size, token_size) if is_projected else None
        self.kept = nn.Linear(hidden_size, 1) if is_projected and gated else None
        if self.change is not None:  # It is initialised close to the identity.
            nn.init.normal_(self.change.weight, std=_CHANGE_INIT_STD)
            nn.init.zeros_(self.change.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """Predict the successors of (b, t, token, d) frames, in the same shape. t may be less than the longest."""
        n_frames = tokens.shape[1]
        hidden = self.first(tokens) + self.positions[:n_frames]
        for block in self.blocks:
            hidden = block(hidden)
        hidden = self.norm(hidden)
        if self.change is None:
            return hidden
        if self.kept is None:
            return tokens + self.change(hidden)
        gate = (self.kept(hidden) + _GATE_BIAS).sigmoid()
        return tokens * gate + self.change(hidden)
