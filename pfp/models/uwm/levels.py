"""The noise levels at which training shows the actions and the frames."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pfp.core.errors import PfpError, require_choice
from pfp.models.declaration import require_weight
from pfp.models.uwm.transformer import Pair
from pfp.tensors.noise import uniform

# What each use holds fixed: the actions or the frames, and whether it is given (clean) or unknown (pure noise).
_FIXED_BY_USE = {
    "policy": ("frames", "unknown"),
    "forward": ("actions", "given"),
    "inverse": ("frames", "given"),
    "video": ("actions", "unknown"),
}


class TrainingLevels:
    """Draws the two levels independently, except in the `shares` of the samples that rehearse one use.

    Two independent draws seldom hit the highest or the lowest level, though every use lies there.
    """

    def __init__(self, shares: Mapping[str, float], train_steps: int) -> None:
        for use, share in shares.items():
            require_choice("A key of model.uses", use, _FIXED_BY_USE)
            require_weight(f"model.uses.{use}", share)
        if sum(shares.values()) > 1:
            raise PfpError(f"model.uses are shares of the samples, but add up to {sum(shares.values()):g}.")
        self._shares = dict(sorted(shares.items()))
        self._train_steps = train_steps

    def draw(self, rng_keys: Tensor, has_actions: Tensor) -> Pair:
        """Return two (N,) levels. Where a sample has no actions, theirs is the highest."""
        highest = self._train_steps - 1
        levels = {name: (uniform(rng_keys, name) * self._train_steps).long() for name in ("actions", "frames")}
        choice = uniform(rng_keys, "use")
        for use, share in self._shares.items():
            name, state = _FIXED_BY_USE[use]
            is_chosen = (choice >= 0) & (choice < share)
            levels[name] = torch.where(is_chosen, highest if state == "unknown" else 0, levels[name])
            choice = choice - share
        return Pair(torch.where(has_actions, levels["actions"], highest), levels["frames"])
