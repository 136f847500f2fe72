"""The methods of a `Controller`, whichever runtime predicts. It needs no torch."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import ArrayLike, NDArray

from pfp.control.executor import Commitment, History
from pfp.control.frames import prepare_goal
from pfp.control.guard import Guard, GuardMemory
from pfp.control.slots import SlotController
from pfp.core.errors import PfpError, RangeWarning, require_count
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Observation as ObservedColumn
from pfp.data.kinds.vector import finite_vector

Observation = Mapping[str, ArrayLike]

_SLOT = 0  # The only one that is used.
_CALLERS_FRAME = 4  # From a warning in `_attempt`: past contextlib and `act`.


class GuardedController:
    """One robot's episode, in one slot and behind a guard.

    Args:
        vectors: Those that are checked in every step, also where the model reads no frame.
        joins_chunks: Whether `predict` takes committed actions.
    """

    def __init__(
        self,
        slots: SlotController,
        guard: Guard | None,
        vectors: Sequence[ObservedColumn],
        seed: int,
        *,
        warn: bool,
        background: bool,
        joins_chunks: bool = True,
    ) -> None:
        slots.requires_finite = True
        slots.inspect = guard
        self._slots = slots
        self._executor = slots.executor
        self._guard = guard
        self._joins_chunks = joins_chunks
        self.background = background
        self.spec = slots.spec
        self._seed = seed
        self._warn = warn
        self._vector_shapes = {vector.key: vector.shape for vector in vectors}
        self.reset()

    def reset(
        self, goal: Any = None, *, seed: int | None = None, instruction: str | None = None, resumes: bool = False
    ) -> None:
        """Forget the history and the rest of the chunk, and take the `goal` or `instruction` that a model needs.

        `seed` replaces the constructor's for this episode. If it `resumes` one, as after a pause or a correction, the
        guard does not hold the next frame to what it asks of an episode's first.
        """
        seed = self._seed if seed is None else seed
        if goal is not None:
            self._check_goal(prepare_goal(self.spec, goal, rng_keys_at(seed, [0])))
        if instruction is not None:
            self._check_instruction(instruction)  # It refuses before anything is forgotten.
        self._slots.reset(_SLOT, seed, goal)
        if instruction is not None:
            self._slots.set_instruction(_SLOT, instruction)
        self._predictions = 0
        if self._guard:
            earlier = self._guard.memory if resumes else GuardMemory()
            self._guard.memory = GuardMemory(notes=earlier.notes, has_begun=earlier.has_begun)

    def instruct(self, instruction: str) -> None:
        """Give another instruction in mid-episode. It counts from the next prediction on."""
        self._check_instruction(instruction)
        self._slots.set_instruction(_SLOT, instruction)

    def _check_instruction(self, instruction: str) -> None:
        self._slots.vector_of(instruction)
        note = self._guard.check_instruction(instruction) if self._guard else None
        if note and self._warn:
            warnings.warn(note, RangeWarning, stacklevel=3)

    def _check_goal(self, goal: Mapping[str, NDArray]) -> None:
        if self._guard is None:
            return
        memory = self._guard.memory
        self._guard.memory = GuardMemory()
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
        return self._executor.wanted_keys(_SLOT)

    @property
    def late_steps(self) -> int:
        """In this episode, the steps in which the robot had to stand still for a chunk from the background."""
        return self._executor.episodes[_SLOT].late_steps

    def act(self, observation: Observation) -> NDArray:
        """Take one step's arrays, named like the dataset's columns and in its units, and return an action (A,)."""
        if not self.wanted_keys:
            self.check_vectors(observation)
            return self._executor.act({_SLOT: observation})[_SLOT]
        with self._attempt(self._slots.step(_SLOT)):
            return self._executor.act({_SLOT: observation})[_SLOT]

    def check_vectors(self, observation: Observation) -> None:
        """Check the vectors alone, as `act` does in a step that the model does not read. That is cheap."""
        for key, shape in self._vector_shapes.items():
            if isinstance(observation, Mapping) and key in observation:
                values = finite_vector(key, observation[key])
                if self._guard and values.shape == shape:
                    self._guard.check_vector(key, values)

    @property
    def chunk(self) -> NDArray | None:
        """(H, A): the whole prediction that `act` is executing, skipped actions included. None before the first."""
        chunk = self._executor.chunk(_SLOT)
        return None if chunk is None else chunk.copy()

    def predict(
        self,
        observations: Observation | Sequence[Observation],
        committed: ArrayLike | None = None,
        delay: int = 0,
        step: int | None = None,
    ) -> NDArray:
        """Return a whole chunk (H, A), for a robot that executes chunks itself. It leaves `act`'s history alone.

        `observations` are the last `n_obs_steps`, oldest first and `subs_factor` steps apart. Only an episode's first
        call may give fewer, of which the oldest then repeats.

        The chunk is joined to any `committed` (steps, A) actions that are left of the last one, of which the first
        `delay` will have been executed by the time that it is used. Given the episode's `step` of the newest
        observation, it is the very chunk that `act` would predict there.
        """
        if self.background:
            raise PfpError("With background=True the Controller executes the chunks. Call act, and read `chunk`.")
        commitment = None if committed is None else self._checked_commitment(committed, delay)
        given = [observations] if isinstance(observations, Mapping) else observations
        needed = len(self.spec.obs_offsets)
        if not 1 <= len(given) <= needed:
            raise PfpError(f"predict takes 1 to {needed} observations, and was given {len(given)}.")
        if len(given) < needed and (self._predictions or self._slots.step(_SLOT)):
            raise PfpError(
                f"In mid-episode, predict needs a history of {needed} observations (n_obs_steps), and was given "
                f"{len(given)}: the policy would take the robot to be at rest. For a new episode, call reset() first."
            )

        if step is None:
            seeding_steps = [self._predictions] * needed
            step = self._slots.step(_SLOT) + self._predictions * self._slots.period
        else:
            require_count("step", step, minimum=0)
            seeding_steps = [max(0, step + offset) for offset in self.spec.obs_offsets]
        with self._attempt(step):
            seeded = zip(seeding_steps[-len(given) :], given, strict=True)
            frames = [self._slots.prepare(_SLOT, seeding_step, frame) for seeding_step, frame in seeded]
            padding = frames[:1] * (needed - len(frames))
            chunk = self._slots.chunks_for([History(_SLOT, seeding_steps[-1], padding + frames, commitment)])[0]
        self._predictions += 1
        return chunk

    def _checked_commitment(self, committed: ArrayLike, delay: int) -> Commitment:
        if not self._joins_chunks:
            raise PfpError("Only a policy without a ranker joins a chunk to committed actions.")
        actions = finite_vector("committed", committed)
        horizon = len(self.spec.action_offsets)
        require_count("delay", delay, minimum=0)
        if actions.shape[1:] != (self.spec.action_size,) or not delay <= len(actions) <= horizon:
            raise PfpError(
                f"committed must hold from delay={delay} to {horizon} actions of {self.spec.action_size} numbers, "
                f"but has the shape {actions.shape}."
            )
        return Commitment(actions, delay)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Take back what the block told the model of this episode, if the block raises."""
        snapshot = self._slots.snapshot(_SLOT)
        memory = self._guard.memory if self._guard else GuardMemory()
        try:
            yield
        except BaseException:
            self._slots.restore(_SLOT, snapshot)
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
