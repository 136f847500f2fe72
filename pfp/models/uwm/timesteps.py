"""Sampling the two diffusion timesteps in training: t_a of the actions, and t_o' of the future frames."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pfp.core.errors import PfpError, require_choice
from pfp.models.declaration import require_weight
from pfp.models.uwm.transformer import Pair
from pfp.tensors.noise import uniform

# Each inference mode fixes one modality's timestep: at 0 to condition on it, or at the last to marginalise it.
_FIXED_BY_MODE = {
    "policy": ("frames", "marginalized"),
    "forward": ("actions", "conditioned"),
    "inverse": ("frames", "conditioned"),
    "video": ("actions", "marginalized"),
}


class TimestepSampler:
    """Samples the two timesteps independently and uniformly, and then fixes one as a mode does, with its probability.

    Two uniform samples seldom hit the first or the last timestep, though every mode lies there.
    """

    def __init__(self, mode_probs: Mapping[str, float], train_steps: int) -> None:
        for mode, probability in mode_probs.items():
            require_choice("A key of model.uses", mode, _FIXED_BY_MODE)
            require_weight(f"model.uses.{mode}", probability)
        if sum(mode_probs.values()) > 1:
            raise PfpError(f"model.uses are probabilities, but add up to {sum(mode_probs.values()):g}.")
        self._mode_probs = dict(sorted(mode_probs.items()))
        self._train_steps = train_steps

    def sample(self, rng_keys: Tensor, has_actions: Tensor) -> Pair:
        """Return two (N,) timesteps. An action-free sample's t_a is the last."""
        last = self._train_steps - 1
        timesteps = {name: (uniform(rng_keys, name) * self._train_steps).long() for name in ("actions", "frames")}
        choice = uniform(rng_keys, "use")
        for mode, probability in self._mode_probs.items():
            modality, treatment = _FIXED_BY_MODE[mode]
            is_chosen = (choice >= 0) & (choice < probability)
            fixed = last if treatment == "marginalized" else 0
            timesteps[modality] = torch.where(is_chosen, fixed, timesteps[modality])
            choice = choice - probability
        return Pair(torch.where(has_actions, timesteps["actions"], last), timesteps["frames"])
