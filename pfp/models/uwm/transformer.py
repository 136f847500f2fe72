"""The transformer that denoises a chunk and the frames after it, each at its own diffusion timestep."""

from dataclasses import dataclass

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from pfp.core.errors import PfpError, require_count
from pfp.nets.blocks import MLP_EXPANSION, learned_embedding, require_sizes
from pfp.nets.denoisers.time_embedding import SinusoidalEmbedding
from pfp.nets.modulated_block import ModulatedBlock

_TIME_SIZE = 32
_POSITION_STD = 0.5


@dataclass(frozen=True)
class Pair:
    """A value for each modality. As samples they are (N, H, A) and (N, F, cameras, c, h, w)."""

    actions: Tensor
    frames: Tensor


@dataclass(frozen=True)
class Context:
    """What is observed: the backbone's (N, size) `features`, the (N, size) `state`, and the `present` frame.

    That frame is (N, 1, cameras, c, h, w), or None for a transformer that does not read it.
    """

    features: Tensor
    state: Tensor
    present: Tensor | None


class JointTransformer(nn.Module):
    """Its tokens are the actions, patches of the future frames, and registers whose outputs are ignored.

    Args:
        chunk_shape: (H, A).
        frames_shape: (F, cameras, c, h, w).
        context_sizes: Of the features and of the state.
        patch: The side of a patch, which spans all F frames.
        shortcuts: Skip connections: each patch's token also holds that patch of the current frame, and the
            condition also the chunk. Attention alone takes long to find either.
    """

    time: nn.Module
    action_input: nn.Module
    action_positions: Tensor
    frame_input: nn.Module
    frame_positions: Tensor
    last: nn.Module  # Between the last norm and the two outputs.
    action_output: nn.Module
    frame_output: nn.Module

    def __init__(
        self,
        chunk_shape: tuple[int, int],
        frames_shape: tuple[int, ...],
        context_sizes: tuple[int, int],
        patch: int,
        shortcuts: bool,
        width: int,
        layers: int,
        heads: int,
        registers: int,
    ) -> None:
        super().__init__()
        require_sizes("model", width, layers, heads)
        require_count("model.patch", patch)
        require_count("model.registers", registers)
        n_frames, cameras, channels, side, _ = frames_shape
        if side % patch:
            raise PfpError(f"model.patch={patch} must divide the side of a frame's latents, which is {side}.")
        self._chunk_shape = chunk_shape
        self._width = width
        self._has_skip_connections = shortcuts
        self._patch = patch
        self._grid = {"cam": cameras, "row": side // patch, "c": channels, "h": patch, "w": patch}
        self._n_patches = cameras * (side // patch) ** 2
        self._patch_inputs = (n_frames + shortcuts) * channels * patch**2
        self._patch_outputs = n_frames * channels * patch**2
        self._add_layers(*context_sizes, layers, heads, registers)

    def _add_layers(self, feature_size: int, state_size: int, layers: int, heads: int, registers: int) -> None:
        """Make the declared attributes, and call `_add_blocks`."""
        raise NotImplementedError

    def _add_blocks(self, condition_size: int, layers: int, heads: int, registers: int) -> None:
        width = self._width
        self.registers = learned_embedding(registers, width)
        self.blocks = nn.ModuleList(
            ModulatedBlock(width, condition_size, heads, width // heads, MLP_EXPANSION * width) for _ in range(layers)
        )
        self.last_modulation = nn.Linear(condition_size, 2 * width)

    def _condition(self, times: Tensor, noisy: Pair, context: Context) -> Tensor:
        """Return the (N, condition_size) input of each block's adaLN. `times` are both timesteps' sinusoids."""
        raise NotImplementedError

    def forward(self, noisy: Pair, timesteps: Pair, context: Context) -> Pair:
        """Map noisy values at their (N,) timesteps to outputs of the same shapes."""
        times = torch.cat([self.time(timesteps.actions.float()), self.time(timesteps.frames.float())], dim=1)
        condition = self._condition(times, noisy, context)[:, None]

        frames = noisy.frames if context.present is None else torch.cat([noisy.frames, context.present], dim=1)
        pattern = "n f cam c (row h) (column w) -> n (cam row column) (f c h w)"
        patches = rearrange(frames, pattern, h=self._patch, w=self._patch)
        tokens = [
            self.action_input(noisy.actions) + self.action_positions,
            self.frame_input(patches) + self.frame_positions,
            repeat(self.registers, "token d -> n token d", n=condition.shape[0]),
        ]
        hidden = torch.cat(tokens, dim=1)
        for block in self.blocks:
            hidden = block(hidden, condition)
        shift, scale = self.last_modulation(condition).chunk(2, -1)
        hidden = self.last(shift + layer_norm(hidden, self.registers.shape[1:]) * (1 + scale))

        horizon = len(self.action_positions)
        patches = self.frame_output(hidden[:, horizon : -len(self.registers)]).float()
        frames = rearrange(patches, "n (cam row column) (f c h w) -> n f cam c (row h) (column w)", **self._grid)
        return Pair(self.action_output(hidden[:, :horizon]).float(), frames)


class CompactTransformer(JointTransformer):
    """One MLP mixes the timesteps, the features and the state into a condition of twice the width."""

    def _add_layers(self, feature_size: int, state_size: int, layers: int, heads: int, registers: int) -> None:
        horizon, action_size = self._chunk_shape
        width = self._width
        condition_size = 2 * width

        self.time = SinusoidalEmbedding(_TIME_SIZE)
        self.times = nn.Linear(2 * _TIME_SIZE, condition_size)
        self.features = nn.Linear(feature_size, condition_size)
        self.state = nn.Linear(state_size, condition_size) if state_size else None
        self.action_shortcut = nn.Linear(horizon * action_size, condition_size) if self._has_skip_connections else None
        self.condition = nn.Sequential(nn.SiLU(), nn.Linear(condition_size, condition_size), nn.SiLU())

        self.action_input = nn.Linear(action_size, width)
        self.action_positions = learned_embedding(horizon, width, std=_POSITION_STD)
        self.frame_input = nn.Linear(self._patch_inputs, width)
        self.frame_positions = learned_embedding(self._n_patches, width, std=_POSITION_STD)
        self._add_blocks(condition_size, layers, heads, registers)
        self.last = nn.Identity()
        self.action_output = nn.Linear(width, action_size)
        self.frame_output = nn.Linear(width, self._patch_outputs)

    def _condition(self, times: Tensor, noisy: Pair, context: Context) -> Tensor:
        embedded = self.times(times) + self.features(context.features)
        if self.state is not None:
            embedded = embedded + self.state(context.state)
        if self.action_shortcut is not None:
            embedded = embedded + self.action_shortcut(noisy.actions.flatten(1))
        return self.condition(embedded)
