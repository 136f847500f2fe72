"""A transformer decoder over the action chunk, as described by Chi et al. (Diffusion Policy)."""

import math

import torch
from einops import pack
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.nets.blocks import MLP_EXPANSION, initialize_normally, learned_embedding
from pfp.nets.denoisers import FEATURES_TO_CARRY_NOISE
from pfp.nets.denoisers.condition_skip import condition_skip_for
from pfp.nets.denoisers.time_embedding import SinusoidalEmbedding
from pfp.nets.labels import FeatureLabels, TensorLabels


class TransformerDenoiser(nn.Module):
    """A decoder with a token for each action. Its memory is a token for the time, and the condition's tokens.

    Args:
        width, layers, heads, dropout: The transformer's sizes, and its dropout probability.
        causal: Whether an action is kept from attending to later actions.
        outline_past: A chunk of more steps than this gets an `ConditionSkip`.
        init: With `normal`, every layer's weights start as N(0, 0.02²). With `torch`, only the input projections' do.
    """

    inherited_settings = ("outline_past",)
    hidden_actions: Tensor | None  # (horizon, horizon), true where attention is masked.
    hidden_memory: Tensor | None  # (horizon, 1 + t * token), likewise.

    def __init__(
        self,
        chunk_shape: tuple[int, int],
        condition_shape: tuple[int, ...],
        output_size: int,
        width: int,
        layers: int,
        heads: int,
        dropout: float,
        causal: bool,
        outline_past: int | None = None,
        init: str = "torch",
    ) -> None:
        super().__init__()
        _require_settings(width, layers, heads, dropout)
        require_choice("denoiser.init", init, ("torch", "normal"))
        horizon, action_size = chunk_shape
        condition_tokens = math.prod(condition_shape[:-1])
        mlp_size = MLP_EXPANSION * width
        self.carries_noise = FEATURES_TO_CARRY_NOISE * action_size <= width

        self.time = SinusoidalEmbedding(width)
        self.frames = nn.Linear(condition_shape[-1], width)
        self.memory_positions = learned_embedding(1 + condition_tokens, width)
        self.memory = nn.Sequential(nn.Linear(width, mlp_size), nn.Mish(), nn.Linear(mlp_size, width))

        self.actions = nn.Linear(action_size, width)
        self.action_positions = learned_embedding(horizon, width)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, heads, mlp_size, dropout, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, output_size))
        is_later = torch.ones(horizon, horizon, dtype=torch.bool).triu(1)
        self.register_buffer("hidden_actions", is_later if causal else None, persistent=False)
        self.register_buffer("hidden_memory", None, persistent=False)
        self._frames = condition_shape[0]
        self._steps_without_outline = 0

        # The inputs start as small as the positions, which they would otherwise drown.
        for part in [self] if init == "normal" else [self.frames, self.actions]:
            initialize_normally(part)
        self.outline = condition_skip_for(condition_shape, horizon, width, outline_past)

    def hide_later_frames(self) -> None:
        """Let the chunk start in the oldest frame, and keep each action from all that a later frame could tell it."""
        frame_of_action = torch.arange(len(self.action_positions)).clamp(max=self._frames - 1)
        tokens_in_frame = (len(self.memory_positions) - 1) // self._frames
        frame_of_token = torch.arange(self._frames).repeat_interleave(tokens_in_frame)
        frame_of_memory = torch.cat([torch.zeros(1, dtype=torch.long), frame_of_token])  # All actions see the time.

        self.hidden_memory = frame_of_memory > frame_of_action[:, None]
        if self.hidden_actions is None:
            self.hidden_actions = frame_of_action > frame_of_action[:, None]
        self._steps_without_outline = self._frames - 1  # It reads every frame.

    def forward(self, chunk: Tensor, time: Tensor, condition: Tensor) -> Tensor:
        """Map a noisy chunk (b, horizon, action) at a time (b,) to (b, horizon, output_size)."""
        memory_tokens, _ = pack([self.time(time), self.frames(condition.flatten(1, -2))], "b * d")
        memory = self.memory(memory_tokens + self.memory_positions)

        hidden = self.actions(chunk) + self.action_positions
        if self.outline is not None:
            has_outline = torch.arange(chunk.shape[1], device=chunk.device) >= self._steps_without_outline
            hidden = hidden + self.outline(condition) * has_outline[:, None]
        for layer in self.layers:
            hidden = layer(hidden, memory, self.hidden_actions, self.hidden_memory)
        return self.last(hidden)

    def label_tensors(self, labels: TensorLabels, condition: FeatureLabels) -> None:
        labels.inputs(self.frames, condition.columns)
        labels.along(self, "memory_positions", 0, ["time", *condition.tokens])
        labels.along(self, "action_positions", 0, labels.steps(len(self.action_positions)))
        for layer in (self.actions, self.last[1]):
            labels.depends_on(layer, labels.actions)
        if self.outline is not None:
            self.outline.label_tensors(labels, condition)


def _require_settings(width: int, layers: int, heads: int, dropout: float) -> None:
    require_count("denoiser.width", width, minimum=4)
    require_count("denoiser.layers", layers)
    require_count("denoiser.heads", heads)
    if width % heads or width % 2 or not 0 <= dropout < 1:
        raise PfpError(
            f"denoiser.width ({width}) must be an even multiple of denoiser.heads ({heads}), "
            f"and denoiser.dropout ({dropout}) from 0 to below 1."
        )
