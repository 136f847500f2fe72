"""The transformer in the form that the paper's code gives it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pfp.models.uwm.transformer import Context, JointTransformer, Pair
from pfp.nets.blocks import MLP_EXPANSION, initialize_normally, learned_embedding
from pfp.nets.denoisers.time_embedding import SinusoidalEmbedding

_TIME_SIZE = 512


class PaperTransformer(JointTransformer):
    """Each block's condition is all the features and the state, beside an embedding of the two timesteps.

    MLPs read and write the actions. The modulations and the output are zero-initialised, as in DiT's adaLN-Zero.
    """

    def _add_layers(self, feature_size: int, state_size: int, layers: int, heads: int, registers: int) -> None:
        horizon, action_size = self._chunk_shape
        width = self._width
        hidden_size = MLP_EXPANSION * max(width, action_size)
        condition_size = feature_size + state_size + _TIME_SIZE

        self.time = SinusoidalEmbedding(_TIME_SIZE)
        self.times = _mish_mlp(2 * _TIME_SIZE, MLP_EXPANSION * _TIME_SIZE, _TIME_SIZE)
        self.action_shortcut = nn.Linear(horizon * action_size, _TIME_SIZE) if self._has_skip_connections else None
        self.action_input = _mish_mlp(action_size, hidden_size, width)
        self.action_positions = learned_embedding(horizon, width)
        self.frame_input = nn.Linear(self._patch_inputs, width)
        self.frame_positions = learned_embedding(self._n_patches, width)
        self._add_blocks(condition_size, layers, heads, registers)
        self.last = nn.Linear(width, width)
        self.action_output = _mish_mlp(width, hidden_size, action_size)
        self.frame_output = nn.Linear(width, self._patch_outputs)

        initialize_normally(self)
        for layer in (*(block.get_submodule("modulation") for block in self.blocks), self.last_modulation, self.last):
            nn.init.zeros_(layer.get_parameter("weight"))

    def _condition(self, times: Tensor, noisy: Pair, context: Context) -> Tensor:
        embedded = self.times(times)
        if self.action_shortcut is not None:
            embedded = embedded + self.action_shortcut(noisy.actions.flatten(1))
        return silu(torch.cat([context.features, context.state, embedded], dim=1))


def _mish_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, hidden_size), nn.Mish(), nn.Linear(hidden_size, output_size))
