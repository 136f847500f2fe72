"""Driving one robot."""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.control.background import BackgroundChunks
from pfp.control.batched import Frame, History
from pfp.control.choice import controller_for
from pfp.control.frames import prepare_goal
from pfp.control.guard import Guard, GuardMemory
from pfp.control.joining import chunking_for
from pfp.control.ranking import USUAL_PROPOSALS, Ranking
from pfp.control.timeline import Commitment
from pfp.core.errors import PfpError, RangeWarning, require_count
from pfp.core.randomness import rng_keys_at
from pfp.data.kinds.vector import finite_vector
from pfp.models.model import Model
from pfp.models.policy import Policy
from pfp.processing.action_limits import clamp_margin

Observation = Mapping[str, ArrayLike]

_SLOT = 0  # The only one of the batched controller that is used.
_CALLERS_FRAME = 4  # From a warning in `_attempt`: past contextlib and `act`.


class Controller:
    """Runs a model on one robot. Call `act` once a dataset step, and `reset` between episodes.

    The actions follow from the seed and the observations alone, unless they are computed in the background, where
    they also depend on how long that takes. A call that raises leaves no trace.

    Args:
        latency_steps: Skip this many dataset steps of each chunk.
        clamp: None holds actions near their recorded range, True holds them inside it, and False frees them.
        guard: Raise `PfpError` for an input far outside the training range, or for a dead camera.
        warn: Give a `RangeWarning` for an input that is only unusual.
        ensemble: Predict for every action, and average the chunks. None is as in training.
        ranker: A world model. It picks, of the policy's `proposals` chunks, the one that leads nearest to the goal.
        background: Compute the next chunk in a thread while the last one runs. Only an episode's first `act` waits.
        chunking: How the two are joined: `realtime`, `blend` or `switch`. None is the first that the policy can do.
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
        background: bool = False,
        chunking: str | None = None,
    ) -> None:
        if isinstance(model, str | os.PathLike):
            raise PfpError(f"A Controller takes a model, not a path. Pass pfp.load({str(model)!r}).")
        if ranker is None and proposals != USUAL_PROPOSALS:
            raise PfpError("proposals has no effect without a ranker.")
        ranking = None if ranker is None else Ranking(ranker, proposals)
        self._batched = controller_for(model, latency_steps, ensemble, clamp_margin(clamp), ranking)
        self._batched.chunking = chunking and chunking_for(model, chunking)
        self._joins_chunks = ranker is None and not model.declaration.plans
        self._background = None
        if background:
            if latency_steps or ranker:
                raise PfpError("background=True drops the past actions itself, and takes no latency_steps or ranker.")
            if reason := why_no_background(model, ensemble):
                raise PfpError(reason)
            action_names = model.description["names"].get(model.spec.action_key)
            assert isinstance(model, Policy)
            self._background = BackgroundChunks(model.spec, model.n_action_steps, action_names, self._predict_ahead)
        self._guard = Guard(model, stops=guard) if guard or warn else None
        self._batched.inspect = self._guard
        self._spec = self._batched.spec
        self._seed = seed
        self._warn = warn
        self._vector_shapes = {vector.key: vector.shape for vector in model.spec.vectors}
        self.reset()

    def reset(self, goal: Any = None, *, seed: int | None = None, instruction: str | None = None) -> None:
        """Forget the history and the rest of the chunk, and take the `goal` or `instruction` that a model needs.

        `seed` replaces the constructor's for this episode.
        """
        seed = self._seed if seed is None else seed
        if goal is not None:
            self._check_goal(prepare_goal(self._spec, goal, rng_keys_at(seed, [0])))
        if instruction is not None:
            self._batched.vector_of(instruction)  # It refuses before anything is forgotten.
        if self._background:
            self._background.reset()
        self._batched.reset(_SLOT, seed, goal)
        if instruction is not None:
            self.instruct(instruction)
        self._episode_seed = seed
        self._steps = 0
        self._predictions = 0
        if self._guard:
            self._guard.memory = GuardMemory()

    def instruct(self, instruction: str) -> None:
        """Give another instruction in mid-episode. It counts from the next prediction on."""
        self._batched.set_instruction(_SLOT, instruction)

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
        return self._spec.raw_keys if self._background else self._batched.wanted_keys(_SLOT)

    @property
    def late_steps(self) -> int:
        """In this episode, the steps in which the robot had to stand still for a chunk from the background."""
        return self._background.late_steps if self._background else 0

    def act(self, observation: Observation) -> NDArray:
        """Take one step's arrays, named like the dataset's columns and in its units, and return an action (A,)."""
        if self._background:
            with self.all_or_nothing():
                with self._attempt(self._steps):
                    frame = self._batched.prepare(observation, rng_keys_at(self._episode_seed, [self._steps]))
                action = self._background.act(frame)
        elif self.wanted_keys:
            with self._attempt(self._steps):
                action = self._batched.act({_SLOT: observation})[_SLOT]
                _require_finite(self._batched.chunk(_SLOT))
        else:
            self._check_unread(observation)
            action = self._batched.act({_SLOT: observation})[_SLOT]
        self._steps += 1
        return action

    def _predict_ahead(self, frames: list[Frame], step: int, commitment: Commitment | None) -> NDArray:
        rng_key = rng_keys_at(self._episode_seed, [step])
        chunk = self._batched.predict_within_limits([History(_SLOT, frames, commitment)], rng_key)[0]
        _require_finite(chunk)
        return chunk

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
        chunk = self._background.chunk if self._background else self._batched.chunk(_SLOT)
        return None if chunk is None else chunk.copy()

    def predict(
        self, observations: Observation | Sequence[Observation], committed: ArrayLike | None = None, delay: int = 0
    ) -> NDArray:
        """Return a whole chunk (H, A), for a robot that executes chunks itself. It leaves `act`'s history alone.

        `observations` are the last `n_obs_steps`, oldest first and `subs_factor` steps apart. Only an episode's first
        call may give fewer, of which the oldest then repeats.

        The chunk is joined to any `committed` (steps, A) actions that are left of the last one, of which the first
        `delay` will have been executed by the time that it is used.
        """
        if self._background:
            raise PfpError("With background=True the Controller executes the chunks. Call act, and read `chunk`.")
        commitment = None if committed is None else self._checked_commitment(committed, delay)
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
            chunk = self._batched.predict_within_limits([History(_SLOT, padding + frames, commitment)], rng_key)[0]
            _require_finite(chunk)
        self._predictions += 1
        return chunk

    def _checked_commitment(self, committed: ArrayLike, delay: int) -> Commitment:
        if not self._joins_chunks:
            raise PfpError("Only a policy without a ranker joins a chunk to committed actions.")
        actions = finite_vector("committed", committed)
        horizon = len(self._spec.action_offsets)
        require_count("delay", delay, minimum=0)
        if actions.shape[1:] != (self._spec.action_size,) or not delay <= len(actions) <= horizon:
            raise PfpError(
                f"committed must hold from delay={delay} to {horizon} actions of {self._spec.action_size} numbers, "
                f"but has the shape {actions.shape}."
            )
        return Commitment(actions, delay)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Take back what the block told the model of this episode, if the block raises."""
        snapshot = self._batched.snapshot(_SLOT)
        memory = self._guard.memory if self._guard else GuardMemory()
        try:
            yield
        except BaseException:
            self._batched.restore(_SLOT, snapshot)
            if self._guard:
                self._guard.memory = memory
            raise

    @contextmanager
    def _attempt(self, step: int) -> Iterator[None]:
        """Guard one step. It is taken back if it raises, or if one of its warnings is made an error."""
        with self.all_or_nothing():
            earlier_notes = self._guard.memory.notes if self._guard else {}
            if self._guard:
                self._guard.step = step
            yield
            notes = self._guard.memory.notes if self._guard and self._warn else {}
            for key, note in notes.items():
                if key not in earlier_notes:
                    warnings.warn(note, RangeWarning, stacklevel=_CALLERS_FRAME)


def why_no_background(model: Model, ensemble: bool | None = None) -> str | None:
    """Say why a model's chunks cannot be computed while it acts, or return None if they can."""
    if model.declaration.plans:
        return "A world model's plan cannot be computed in the background. That needs a policy."
    if model.description["ensemble"] if ensemble is None else ensemble:
        return "An ensemble predicts at every step, and so not in the background. Switch one of the two off."
    if len(model.spec.action_offsets) < 2:
        return "A chunk of one action cannot run while the next is computed. Train with more n_pred_steps."
    return None


def _require_finite(chunk: NDArray | None) -> None:
    if chunk is not None and not np.isfinite(chunk).all():
        raise PfpError("The policy's action is not finite, so none is returned. Check the inputs' units.")
