"""Driving one robot."""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.control.batched import History
from pfp.control.choice import controller_for
from pfp.control.frames import finite_vector, prepare_goal
from pfp.control.guard import Guard, GuardMemory
from pfp.control.ranking import USUAL_PROPOSALS, Ranking
from pfp.core.errors import PfpError, RangeWarning
from pfp.core.randomness import rng_keys_at
from pfp.models.model import Model
from pfp.processing.action_limits import clamp_margin

Observation = Mapping[str, ArrayLike]

_SLOT = 0  # The only one of the batched controller that is used.
_CALLERS_FRAME = 4  # From a warning in `_attempt`: past contextlib and `act`.


class Controller:
    """Runs a model on one robot. Call `act` once a dataset step, and `reset` between episodes.

    The actions follow from the seed and the observations alone. A call that raises leaves no trace.

    Args:
        latency_steps: Skip this many dataset steps of each chunk.
        clamp: None holds actions near their recorded range, True holds them inside it, and False frees them.
        guard: Raise `PfpError` for an input far outside the training range, or for a dead camera.
        warn: Give a `RangeWarning` for an input that is only unusual.
        ensemble: Predict for every action, and average the chunks. None is as in training.
        ranker: A world model. It picks, of the policy's `proposals` chunks, the one that leads nearest to the goal.
    """

    def __init__(
        self,
        model: Model,
        seed: int = 0,
        *,
        latency_steps: int = 0,
        clamp: bool | None = None,
        guard: bool = True,
        warn: bool = True,
        ensemble: bool | None = None,
        ranker: Model | None = None,
        proposals: int = USUAL_PROPOSALS,
    ) -> None:
        if isinstance(model, str | os.PathLike):
            raise PfpError(f"A Controller takes a model, not a path. Pass pfp.load({str(model)!r}).")
        if ranker is None and proposals != USUAL_PROPOSALS:
            raise PfpError("proposals has no effect without a ranker.")
        ranking = None if ranker is None else Ranking(ranker, proposals)
        self._batched = controller_for(model, latency_steps, ensemble, clamp_margin(clamp), ranking)
        self._guard = Guard(model, stops=guard) if guard or warn else None
        self._batched.inspect = self._guard
        self._spec = self._batched.spec
        self._seed = seed
        self._warn = warn
        self._vector_shapes = {vector.key: vector.shape for vector in model.spec.of_kind("vector")}
        self.reset()

    def reset(self, goal: Any = None, *, seed: int | None = None) -> None:
        """Forget the history and the rest of the chunk, and take the `goal` of a model that needs one.

        `seed` replaces the constructor's for this episode.
        """
        seed = self._seed if seed is None else seed
        if goal is not None:
            self._check_goal(prepare_goal(self._spec, goal, rng_keys_at(seed, [0])))
        self._batched.reset(_SLOT, seed, goal)
        self._episode_seed = seed
        self._steps = 0
        self._predictions = 0
        if self._guard:
            self._guard.memory = GuardMemory()

    def _check_goal(self, goal: Mapping[str, NDArray]) -> None:
        if self._guard is None:
            return
        memory = self._guard.memory
        try:
            for frame_values in zip(*goal.values(), strict=True):
                self._guard.check_frame(dict(zip(goal, frame_values, strict=True)))
        except PfpError as error:
            raise PfpError(f"The goal is refused. {error}") from None
        finally:
            self._guard.memory = memory

    @property
    def wanted_keys(self) -> Collection[str]:
        """The columns that the next `act` will read. When there are none, cameras need not be read for it."""
        return self._batched.wanted_keys(_SLOT)

    def act(self, observation: Observation) -> NDArray:
        """Take one step's arrays, named like the dataset's columns and in its units, and return an action (A,)."""
        if self.wanted_keys:
            with self._attempt(self._steps):
                action = self._batched.act({_SLOT: observation})[_SLOT]
                _require_finite(self._batched.chunk(_SLOT))
        else:
            self._check_unread(observation)
            action = self._batched.act({_SLOT: observation})[_SLOT]
        self._steps += 1
        return action

    def _check_unread(self, observation: Observation) -> None:
        """Check the vectors of a step that the model does not read, since they are cheap and may show a fault."""
        for key, shape in self._vector_shapes.items():
            if isinstance(observation, Mapping) and key in observation:
                values = finite_vector(key, observation[key])
                if self._guard and values.shape == shape:
                    self._guard.check_vector(key, values)

    @property
    def chunk(self) -> NDArray | None:
        """(H, A): the whole prediction that `act` is executing, skipped actions included. None before the first."""
        chunk = self._batched.chunk(_SLOT)
        return None if chunk is None else chunk.copy()

    def predict(self, observations: Observation | Sequence[Observation]) -> NDArray:
        """Return a whole chunk (H, A), for a robot that executes chunks itself. It leaves `act`'s history alone.

        `observations` are the last `n_obs_steps`, oldest first and `subs_factor` steps apart. Only an episode's first
        call may give fewer, of which the oldest then repeats.
        """
        given = [observations] if isinstance(observations, Mapping) else observations
        needed = len(self._spec.obs_offsets)
        if not 1 <= len(given) <= needed:
            raise PfpError(f"predict takes 1 to {needed} observations, and was given {len(given)}.")
        if len(given) < needed and (self._predictions or self._steps):
            raise PfpError(
                f"In mid-episode, predict needs a history of {needed} observations (n_obs_steps), and was given "
                f"{len(given)}: the policy would take the robot to be at rest. For a new episode, call reset() first."
            )

        rng_key = rng_keys_at(self._episode_seed, [self._predictions])
        with self._attempt(self._steps + self._predictions * self._batched.period):
            frames = [self._batched.prepare(observation, rng_key) for observation in given]
            padding = frames[:1] * (needed - len(frames))
            chunk = self._batched.predict_within_limits([History(_SLOT, padding + frames)], rng_key)[0]
            _require_finite(chunk)
        self._predictions += 1
        return chunk

    @contextmanager
    def _attempt(self, step: int) -> Iterator[None]:
        """Take back all that the block changes if it raises, or if one of its warnings is made an error."""
        snapshot = self._batched.snapshot(_SLOT)
        memory = self._guard.memory if self._guard else GuardMemory()
        try:
            if self._guard:
                self._guard.step = step
            yield
            notes = self._guard.memory.notes if self._guard and self._warn else {}
            for key, note in notes.items():
                if key not in memory.notes:
                    warnings.warn(note, RangeWarning, stacklevel=_CALLERS_FRAME)
        except BaseException:
            self._batched.restore(_SLOT, snapshot)
            if self._guard:
                self._guard.memory = memory
            raise


def _require_finite(chunk: NDArray | None) -> None:
    if chunk is not None and not np.isfinite(chunk).all():
        raise PfpError("The policy's action is not finite, so none is returned. Check the inputs' units.")
