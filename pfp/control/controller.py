"""Driving one robot."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.control.frames import finite_vector
from pfp.control.planning import controller_for
from pfp.control.range_watch import RangeWatch
from pfp.errors import PfpError
from pfp.policies.model import Model
from pfp.randomness import position_keys

Observation = Mapping[str, ArrayLike]


class Controller:
    """Call `act` once a dataset step, and `reset` between episodes. The actions follow from the seed and the
    observations alone.

    `latency_steps` skips that many dataset steps of each chunk. `clamp` holds actions, absolute rotations apart, to
    their range in the training data. With `warn`, an input outside its range there brings a `RangeWarning`.
    `ensemble` predicts for every action and averages the chunks; None is as in training.
    """

    def __init__(
        self,
        model: Model,
        seed: int = 0,
        *,
        latency_steps: int = 0,
        clamp: bool = False,
        warn: bool = True,
        ensemble: bool | None = None,
    ) -> None:
        if isinstance(model, str | os.PathLike):
            raise PfpError(f"A Controller takes a model, not a path. Pass pfp.load({str(model)!r}).")
        self._watch = RangeWatch(model) if warn else None
        self._batched = controller_for(model, latency_steps, self._watch, ensemble)
        self._spec, self._seed, self._limits = self._batched.spec, seed, _limits(model) if clamp else (-np.inf, np.inf)
        self.reset()

    def reset(self, goal: Any = None, *, seed: int | None = None) -> None:
        """Forget the history and the rest of the chunk, and take the `goal` of a policy that needs one.

        `seed` replaces the constructor's for this episode.
        """
        self._episode_seed, self._predictions = self._seed if seed is None else seed, 0
        self._batched.reset(0, self._episode_seed, goal)
        if self._watch:
            self._watch.reset()

    @property
    def wanted_keys(self) -> Collection[str]:
        """The keys that the next `act` will read. When there are none, cameras need not be read for it."""
        return self._batched.wanted_keys(0)

    def act(self, observation: Observation) -> NDArray:
        """One step's arrays, keyed like the dataset's columns and in its units, to an action (A,) in its units."""
        for item in self._spec.of_kind("vector"):  # Also on the steps that do not read it.
            if isinstance(observation, Mapping) and item.key in observation:
                finite_vector(item.key, observation[item.key])
        return self._safe(self._batched.act({0: observation})[0])

    @property
    def chunk(self) -> NDArray | None:
        """(H, A): the whole prediction that `act` is executing, skipped actions included. None before the first."""
        chunk = self._batched.chunk(0)
        return None if chunk is None else self._safe(chunk)

    def predict(self, observations: Observation | Sequence[Observation]) -> NDArray:
        """A whole chunk (H, A), for a robot that executes chunks itself. It leaves `act`'s history alone.

        `observations` are the last `n_obs_steps`, oldest first and `subs_factor` steps apart. With fewer, the oldest
        repeats, as at an episode's start.
        """
        given, needed = (
            [observations] if isinstance(observations, Mapping) else observations,
            len(self._spec.obs_offsets),
        )
        if not 1 <= len(given) <= needed:
            raise PfpError(f"predict takes 1 to {needed} observations, and was given {len(given)}.")
        key = position_keys(self._episode_seed, [self._predictions])
        frames = [self._batched.prepare(observation, key) for observation in given]
        self._predictions += 1
        return self._safe(self._batched.predict([(0, frames[:1] * (needed - len(frames)) + frames)], key)[0])

    def _safe(self, actions: NDArray) -> NDArray:
        if not np.isfinite(actions).all():
            raise PfpError("The policy's action is not finite, so none is returned. Check the inputs' units.")
        return np.clip(actions, *self._limits)


def _limits(model: Model) -> tuple[NDArray, NDArray]:
    recorded = model.preprocessor.action_range
    low, high = recorded.low.cpu().numpy().copy(), recorded.high.cpu().numpy().copy()
    for part in model.spec.action_parts:
        # Clamping these numbers one by one would give another rotation, or none.
        if part.role == "rotation" and not (part.delta and part.size == 3):
            low[part.span], high[part.span] = -np.inf, np.inf
    return low, high
