"""A residual policy (Johannink et al., 2019): a small network that shifts each chunk of a frozen policy."""

from functools import partial
from typing import Any

import torch
from einops import rearrange, reduce
from torch import Tensor, nn

Tensors = dict[str, Tensor]

_LEAST_SPREAD = 0.05  # Or a feature that hardly moved at first would swamp the others later.


def two_layer_network(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """LayerNorm keeps a critic from extrapolating wildly (Ball et al., 2023)."""
    hidden = [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()]
    hidden += [nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def proposal(policy: Any, features: Tensors, noise: Tensor, goal: Tensors | None) -> tuple[Tensor, Tensor]:
    """Return the policy's own normalised chunk (B, H, A), and the (B, S) state from which a residual shifts it."""
    actions = type(policy).predict(policy, features, noise, goal)
    chunk = policy.preprocessor.normalize_actions(actions, features["anchor"])
    condition = policy.condition(features, goal)
    if condition.ndim == 4:
        condition = reduce(condition, "b t token d -> b t d", "mean")
    return chunk, torch.cat([condition.flatten(1).float(), chunk.mean(dim=1)], dim=1)


class Residual(nn.Module):
    """Adds one offset to all actions of a chunk. It begins at zero, and so leaves the policy as it was.

    Args:
        scale: The largest offset, in normalised actions.
    """

    state_mean: Tensor
    state_spread: Tensor
    scale: Tensor

    def __init__(self, state_size: int, action_size: int, width: int, scale: float = 0.0) -> None:
        super().__init__()
        self.sizes = {"state_size": state_size, "action_size": action_size, "width": width}
        self.network = two_layer_network(state_size, width, action_size)
        for parameter in self.network[-1].parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("state_mean", torch.zeros(state_size))
        self.register_buffer("state_spread", torch.ones(state_size))
        self.register_buffer("scale", torch.tensor(scale))

    def fit(self, states: Tensor) -> None:
        """Standardise like these (N, S) states from now on."""
        self.state_mean.copy_(states.mean(dim=0))
        self.state_spread.copy_(states.std(dim=0, correction=0).clamp(min=_LEAST_SPREAD))

    def standardized(self, states: Tensor) -> Tensor:
        return (states - self.state_mean) / self.state_spread

    def forward(self, states: Tensor) -> Tensor:
        """Turn (B, S) states into (B, A) offsets, from -1 to 1."""
        return self.network(self.standardized(states)).tanh()

    def shifted(self, policy: Any, chunk: Tensor, offsets: Tensor, features: Tensors) -> Tensor:
        """Return the raw actions of a normalised (B, H, A) `chunk` with its (B, A) `offsets`."""
        shifted = chunk + self.scale * rearrange(offsets, "b a -> b 1 a")
        return policy.preprocessor.restore_actions(shifted, features["anchor"])

    def attach_to(self, policy: Any) -> None:
        """Make it a part of `policy`, whose `predict` then includes it."""
        policy.residual = self
        policy.description["residual"] = self.sizes
        policy.predict = partial(self._predict, policy)
        policy.continues_chunks = False  # The committed actions hold the last offset, which would count twice.

    def _predict(self, policy: Any, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        chunk, states = proposal(policy, features, noise, goal)
        return self.shifted(policy, chunk, self(states), features)
