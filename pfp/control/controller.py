"""Driving one robot."""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.control.frames import finite_vector, prepare_goal
from pfp.control.guard import Guard, Memory
from pfp.control.planning import controller_for
from pfp.core.errors import PfpError, RangeWarning
from pfp.core.randomness import position_keys
from pfp.models.model import Model
from pfp.processing.action_limits import margin_of

Observation = Mapping[str, ArrayLike]


class Controller:
    """Call `act` once a dataset step, and `reset` between episodes. The actions follow from the seed and the
    observations alone, and a call that raises leaves no trace.

    With `guard`, an input far outside the training range, or a dead camera, raises `PfpError`. With `warn`, one that
    is only unusual brings a `RangeWarning`. Actions stay near their recorded range; `clamp=True` holds them inside
    it, and `clamp=False` frees them. `latency_steps` skips that many dataset steps of each chunk. `ensemble` predicts
    for every action and averages the chunks; None is as in training.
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
    ) -> None:
        if isinstance(model, str | os.PathLike):
            raise PfpError(f"A Controller takes a model, not a path. Pass pfp.load({str(model)!r}).")
        self._batched = controller_for(model, latency_steps, ensemble, margin_of(clamp))
        self._guard = self._batched.inspect = Guard(model, stops=guard) if guard or warn else None
        self._spec, self._seed, self._warn = self._batched.spec, seed, warn
        self._vector_shapes = {item.key: item.shape for item in self._spec.of_kind("vector")}
        self.reset()

    def reset(self, goal: Any = None, *, seed: int | None = None) -> None:
        """Forget the history and the rest of the chunk, and take the `goal` of a policy that needs one.

        `seed` replaces the constructor's for this episode.
        """
        seed = self._seed if seed is None else seed
        if goal is not None:
            self._check_goal(prepare_goal(self._spec, goal, position_keys(seed, [0])))
        self._batched.reset(0, seed, goal)
        self._episode_seed, self._steps, self._predictions = seed, 0, 0
        if self._guard:
            self._guard.memory = Memory()

    def _check_goal(self, goal: Mapping[str, NDArray]) -> None:
        if self._guard is None:
            return
        memory = self._guard.memory
        try:
            for frame in zip(*goal.values(), strict=True):
                self._guard.check_frame(dict(zip(goal, frame, strict=True)))
        except PfpError as error:
            raise PfpError(f"The goal is refused. {error}") from None
        finally:
            self._guard.memory = memory

    @property
    def wanted_keys(self) -> Collection[str]:
        """The keys that the next `act` will read. When there are none, cameras need not be read for it."""
        return self._batched.wanted_keys(0)

    def act(self, observation: Observation) -> NDArray:
        """One step's arrays, keyed like the dataset's columns and in its units, to an action (A,) in its units."""
        if self.wanted_keys:
            with self._attempt(self._steps):
                action = self._batched.act({0: observation})[0]
                _require_finite(self._batched.chunk(0))
        else:
            self._check_unread(observation)
            action = self._batched.act({0: observation})[0]
        self._steps += 1
        return action

    def _check_unread(self, observation: Observation) -> None:
        for key, shape in self._vector_shapes.items():
            if isinstance(observation, Mapping) and key in observation:
                values = finite_vector(key, observation[key])
                if self._guard and values.shape == shape:
                    self._guard.check_vector(key, values)

    @property
    def chunk(self) -> NDArray | None:
        """(H, A): the whole prediction that `act` is executing, skipped actions included. None before the first."""
        chunk = self._batched.chunk(0)
        return None if chunk is None else chunk.copy()

    def predict(self, observations: Observation | Sequence[Observation]) -> NDArray:
        """A whole chunk (H, A), for a robot that executes chunks itself. It leaves `act`'s history alone.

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
        key = position_keys(self._episode_seed, [self._predictions])
        with self._attempt(self._steps + self._predictions * self._batched.period):
            frames = [self._batched.prepare(observation, key) for observation in given]
            chunk = self._batched.predict_within_limits([(0, frames[:1] * (needed - len(frames)) + frames)], key)[0]
            _require_finite(chunk)
        self._predictions += 1
        return chunk

    @contextmanager
    def _attempt(self, step: int) -> Iterator[None]:
        """Everything that the block changes is taken back if it raises, or if a warning of it is made an error."""
        progress = self._batched.progress(0)
        memory = self._guard.memory if self._guard else Memory()
        try:
            if self._guard:
                self._guard.step = step
            yield
            for key, note in self._guard.memory.notes.items() if self._guard and self._warn else ():
                if key not in memory.notes:
                    warnings.warn(note, RangeWarning, stacklevel=4)
        except BaseException:
            self._batched.go_back(0, progress)
            if self._guard:
                self._guard.memory = memory
            raise


def _require_finite(chunk: NDArray | None) -> None:
    if chunk is not None and not np.isfinite(chunk).all():
        raise PfpError("The policy's action is not finite, so none is returned. Check the inputs' units.")
