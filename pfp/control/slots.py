"""What a model is shown of each episode, whichever runtime then predicts. It needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.control.arrivals import Arrival
from pfp.control.executor import ChunkExecutor, History, Progress
from pfp.control.frames import prepare_frame, prepare_goal
from pfp.control.hold_action import HoldAction
from pfp.core.columns import Meaning
from pfp.core.errors import PfpError
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Spec
from pfp.core.vocabulary import INSTRUCTION
from pfp.data.sampling.windows import ENCODED_PREFIX, GOAL_PREFIX, OBS_PREFIX

Frame = dict[str, NDArray]


@dataclass
class EpisodeState:
    """What the model is told of an episode beside its frames. Its fields are replaced, so a copy is cheap."""

    seed: int
    goal: Frame | None = None
    instruction: NDArray | None = None  # Its (d,) vector.
    plan: Any = None  # For a controller that plans.


class SlotController(ABC):
    """Runs one episode in each of any number of slots, as the source of its own `ChunkExecutor`.

    Args:
        meanings: Of each of an action's entries.

    Attributes:
        spec: What it observes and predicts.
        period: The dataset steps between two predictions.
        requires_finite: Whether a chunk that is not finite raises. A rollout counts it as a failure instead.
        inspect: If set, it is shown each frame that will be read, as it came and as it was prepared.
    """

    def __init__(
        self,
        spec: Spec,
        meanings: Sequence[Meaning | None],
        n_action_steps: int,
        arrival: Arrival,
        latency_steps: int,
        is_ensemble: bool,
    ) -> None:
        self.spec = spec
        self.inspect: Callable[[Mapping[str, ArrayLike], Frame], None] | None = None
        hold_action = HoldAction.of(spec.action_parts, meanings)
        average = self._average if is_ensemble else None
        self.executor = ChunkExecutor(self, arrival, n_action_steps, hold_action, latency_steps, average)
        self.period = self.executor.period
        self.requires_finite = False
        self._episodes: dict[int, EpisodeState] = {}

    @abstractmethod
    def predict_within_limits(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> NDArray:
        """Return raw, clamped chunks (B, H, A) for B histories and their (B,) `rng_keys`."""

    @abstractmethod
    def _average(self, actions: Sequence[NDArray]) -> NDArray:
        """Join the (A,) actions that an ensemble's chunks, newest first, hold for one step."""

    @abstractmethod
    def _embed(self, instruction: object) -> NDArray:
        """Return an instruction's (d,) vector, for a model that takes one."""

    def reset(self, slot: int, seed: int, goal: Any = None) -> None:
        self.executor.reset(slot)
        self._episodes[slot] = EpisodeState(seed)
        if goal is not None:
            self.set_goal(slot, goal)

    def set_goal(self, slot: int, goal: Any) -> None:
        """Give a slot its goal: one raw frame, or a list of `goal.frames` of them."""
        self._episodes[slot].goal = prepare_goal(self.spec, goal, self._rng_key(slot, self.step(slot)))

    def set_instruction(self, slot: int, instruction: object) -> None:
        """Tell a slot what to do, from its next prediction on."""
        self._episodes[slot].instruction = self.vector_of(instruction)

    def vector_of(self, instruction: object) -> NDArray:
        """Return an instruction's (d,) vector, or refuse it."""
        if self.spec.language is None:
            raise PfpError("This model was trained without language.encoder, so it cannot be given an instruction.")
        return self._embed(instruction)

    def snapshot(self, slot: int) -> tuple[EpisodeState, Progress]:
        """Return what `restore` needs to undo the slot's later steps."""
        return replace(self._episodes[slot]), self.executor.episodes[slot]

    def restore(self, slot: int, snapshot: tuple[EpisodeState, Progress]) -> None:
        self._episodes[slot], self.executor.episodes[slot] = snapshot

    def step(self, slot: int) -> int:
        """Count the actions that the slot has been given."""
        return self.executor.episodes[slot].step

    def wanted_keys(self, slot: int) -> Collection[str]:
        return self.executor.wanted_keys(slot)

    def act(self, frames: Mapping[int, Mapping[str, ArrayLike]]) -> dict[int, NDArray]:
        return self.executor.act(frames)

    def _rng_key(self, slot: int, step: int) -> NDArray[np.int64]:
        """(1,): the source of a step's random draws."""
        return rng_keys_at(self._episodes[slot].seed, [step])

    def chunks_for(self, histories: Sequence[History]) -> NDArray:
        rng_keys = np.concatenate([self._rng_key(history.slot, history.step) for history in histories])
        chunks = self.predict_within_limits(histories, rng_keys)
        if self.requires_finite and not np.isfinite(chunks).all():
            raise PfpError("The policy's action is not finite, so none is returned. Check the inputs' units.")
        return chunks

    def prepare(self, slot: int, step: int, frame: Mapping[str, ArrayLike]) -> Frame:
        """Check a raw frame, and bring it into the form that training showed."""
        prepared = prepare_frame(self.spec, frame, self._rng_key(slot, step))
        if self.inspect is not None:
            self.inspect(frame, prepared)
        return prepared

    def _goal_of(self, slot: int) -> Frame:
        goal = self._episodes[slot].goal
        if goal is None:
            raise PfpError("This model works towards goals. Give it one with reset(goal=...).")
        return goal

    def _instruction_of(self, slot: int) -> NDArray:
        instruction = self._episodes[slot].instruction
        if instruction is None:
            raise PfpError("This policy follows instructions. Give each episode one with reset(instruction=...).")
        return instruction

    def _inputs_of(self, histories: Sequence[History], spec: Spec) -> Frame:
        """Gather what a policy of this `spec` reads of the frames, the goals and the instructions."""
        goals = [self._goal_of(history.slot) for history in histories] if spec.goal else []
        batch = {}
        for key in _keys_among(histories[0].frames[0], spec.keys):
            batch[OBS_PREFIX + key] = np.array([[frame[key] for frame in history.frames] for history in histories])
        if spec.language:
            batch[OBS_PREFIX + INSTRUCTION] = np.array([[self._instruction_of(history.slot)] for history in histories])
        for key in _keys_among(goals[0], spec.goal.keys) if spec.goal else ():
            batch[GOAL_PREFIX + key] = np.array([goal[key] for goal in goals])
        return batch


def _keys_among(frame: Frame, columns: Collection[str]) -> list[str]:
    """List a frame's keys that hold one of the columns, raw or encoded."""
    return [key for key in frame if key in columns or key.removeprefix(ENCODED_PREFIX) in columns]
