"""LeWorldModel's predictor: a causal transformer with one token a frame, conditioned on the actions by adaLN."""

from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.nets.blocks import learned_embedding
from pfp.nets.modulated_block import ModulatedBlock


class Predictor(nn.Module):
    """Predicts each frame's successor, as a residual on that frame's latent.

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
            ModulatedBlock(width, action_width, heads, head_size, mlp_size, dropout, causal=True) for _ in range(layers)
        )
        self.change = nn.Linear(width, latent_size)

    def forward(self, latents: Tensor, actions: Tensor) -> Tensor:
        """Map (B, T, D) latents and the normalised (B, T, action_size) actions after each to (B, T, D)."""
        condition = self.actions(actions)
        hidden = self.first(latents) + self.positions[: latents.shape[1]]
        for block in self.blocks:
            hidden = block(hidden, condition)
        return latents + self.change(hidden).float()
