"""A model as the source of a `ChunkExecutor`: what it is shown of each episode, and how it predicts a batch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from einops import einsum
from numpy.typing import ArrayLike, NDArray
from robomimic.utils.tensor_utils import to_device, to_tensor

from pfp.control.arrivals import Arrival
from pfp.control.executor import ChunkExecutor, History, Progress
from pfp.control.frames import prepare_frame, prepare_goal
from pfp.control.joining import chunking_for, predict_joined
from pfp.control.stillness import Stillness
from pfp.core.columns import DataDescription
from pfp.core.errors import PfpError
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Spec
from pfp.core.vocabulary import INSTRUCTION
from pfp.data.sampling.windows import ENCODED_PREFIX, GOAL_PREFIX, OBS_PREFIX
from pfp.models.model import Model, Tensors
from pfp.models.policy import Policy
from pfp.processing.action_limits import DEFAULT_MARGIN, ActionLimits
from pfp.tensors.noise import normal
from pfp.tensors.precision import exact_float32

Frame = dict[str, NDArray]


@dataclass
class EpisodeState:
    """What the model is told of an episode beside its frames. Its fields are replaced, so a copy is cheap."""

    seed: int
    goal: Frame | None = None
    instruction: NDArray | None = None  # Its (d,) vector.
    plan: Any = None  # For a controller that plans.


class BatchedController:
    """Runs one episode in each of any number of slots, and predicts for all that are due in one batch.

    Args:
        latency_steps: A chunk is executed from this many dataset steps in.
        ensemble: Predict for every action, and execute the mean of the latest chunks. None is as in training.
        margin: Actions stay within this share of their recorded range of it. None frees them.
        chunking: How a chunk is joined to a commitment; see `chunking_for`.
        arrival: When a chunk arrives. None is at once.

    Attributes:
        spec: What it observes and predicts.
        period: The dataset steps between two predictions.
        requires_finite: Whether a chunk that is not finite raises. A rollout counts it as a failure instead.
        inspect: If set, it is shown each frame that will be read, as it came and as it was prepared.
    """

    def __init__(
        self,
        model: Model,
        latency_steps: int = 0,
        ensemble: bool | None = None,
        margin: float | None = DEFAULT_MARGIN,
        chunking: str | None = None,
        arrival: Arrival | None = None,
    ) -> None:
        self._model: Any = model  # A policy here, and a world model in a controller that plans.
        self.chunking = chunking
        self.spec = self._acting_spec()
        self.inspect: Callable[[Mapping[str, ArrayLike], Frame], None] | None = None
        if not self.spec.has_actions:
            raise PfpError("This model was trained on videos alone, so it cannot act. Fine-tune it with load_path=.")

        is_ensemble = model.description["ensemble"] if ensemble is None else ensemble
        meanings = DataDescription.from_json(model.description["data_description"]).action.meanings
        self.executor = ChunkExecutor(
            self,
            arrival or Arrival(),
            self.executed_actions(),
            Stillness.of(self.spec.action_parts, meanings),
            latency_steps,
            self._average if is_ensemble else None,
        )
        self.period = self.executor.period
        self.requires_finite = False

        are_whole_numbers = model.description["recorded"]["whole_actions"]
        self._limits = ActionLimits(self.spec.action_parts, model.preprocessor.action_range, margin, are_whole_numbers)
        self._episodes: dict[int, EpisodeState] = {}

    def _acting_spec(self) -> Spec:
        return self._model.spec

    def executed_actions(self) -> int:
        """How many actions of each chunk are executed."""
        return self._model.n_action_steps

    def step_budget(self, most: int) -> int:
        """Return how many steps an episode may take, if the task allows `most`."""
        return most

    @property
    def trained_on(self) -> Collection[str]:
        """The digests of the episodes that whatever chooses the actions has seen."""
        return self._model.description["trained_on"]

    def baseline(self) -> "BatchedController | None":
        """Return a controller of random actions, if its score belongs beside this one's."""
        return None

    def companions(self, slot: int) -> list[NDArray[np.uint8]]:
        """Return pictures to show beside the slot's in a video."""
        return []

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
        return self._model.preprocessor.language.vector_of(instruction)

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

    def _average(self, actions: Sequence[NDArray]) -> NDArray:
        """Rotations are averaged in the form that has no jumps."""
        form = self._model.preprocessor.action_form
        recorded_range = self._model.preprocessor.action_range
        encoded = form.encode(recorded_range.low.new_tensor(np.array(actions)))
        weights = self._model.ensemble_weights(len(actions))
        if weights is None:
            mean = encoded.mean(dim=0)
        else:
            mean = einsum((weights / weights.sum()).to(encoded), encoded, "chunk, chunk action -> action")
        return self._limits(form.decode(mean, recorded_range).cpu()).numpy()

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

    def predict_within_limits(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> NDArray:
        return self._limits(torch.from_numpy(self.predict(histories, rng_keys))).numpy()

    @exact_float32()
    def predict(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> NDArray:
        """Return raw chunks (B, H, A) for B histories and their (B,) `rng_keys`."""
        batch = self._batch_of(histories, rng_keys)
        commitments = [history.commitment for history in histories]
        if not any(commitments) or self.chunking == "switch":
            return predict_chunks(self._model, batch)
        return predict_joined(self._model, batch, commitments, chunking_for(self._model, self.chunking))

    def _batch_of(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> Frame:
        """Gather what the policy reads of the frames and the goals."""
        spec = self._model.spec
        goals = [self._goal_of(history.slot) for history in histories] if spec.goal else []
        for key in self._model.reusable_keys():
            self._encode_once(key, [frame for history in histories for frame in history.frames], are_goals=False)
            self._encode_once(key, goals, are_goals=True)

        batch = {"key": rng_keys}
        for key in _keys_among(histories[0].frames[0], spec.keys):
            batch[OBS_PREFIX + key] = np.array([[frame[key] for frame in history.frames] for history in histories])
        if spec.language:
            batch[OBS_PREFIX + INSTRUCTION] = np.array([[self._instruction_of(history.slot)] for history in histories])
        for key in _keys_among(goals[0], spec.goal.keys) if goals else ():
            batch[GOAL_PREFIX + key] = np.array([goal[key] for goal in goals])
        return batch

    @torch.no_grad()
    def _encode_once(self, key: str, frames: Sequence[Frame], are_goals: bool) -> None:
        """Put a sensor's features in its place, in each frame that still holds it raw. A goal has an axis of frames."""
        raw_frames = list({id(frame): frame for frame in frames if key in frame}.values())
        if not raw_frames:
            return
        device = next(self._model.parameters()).device
        raw = torch.from_numpy(np.array([frame.pop(key) for frame in raw_frames])).to(device)
        features = self._model.encode_sensor(key, raw if are_goals else raw[:, None]).cpu().numpy()
        for frame, encoded in zip(raw_frames, features, strict=True):
            frame[ENCODED_PREFIX + key] = encoded if are_goals else encoded[0]


def _keys_among(frame: Frame, columns: Collection[str]) -> list[str]:
    """List a frame's keys that hold one of the columns, raw or encoded."""
    return [key for key in frame if key in columns or key.removeprefix(ENCODED_PREFIX) in columns]


@torch.no_grad()
@exact_float32()
def predict_chunks(model: Policy, batch: Frame, samples: int = 1) -> NDArray:
    """Return raw actions (B * samples, H, A) for a batch of windows, with noise from its rng keys.

    A window's samples follow each other, and its first does not depend on how many there are.
    """
    device = next(model.parameters()).device
    tensors = to_device(to_tensor(dict(batch)), device)
    noise = normal(tensors["key"], "sampling", (samples, *model.noise_shape)).flatten(0, 1)
    features, goal = model.encode_batch(tensors)
    if samples > 1:
        features = _repeated(features, samples)
        goal = goal and _repeated(goal, samples)
    return model.predict(features, noise, goal).cpu().numpy()


def _repeated(tensors: Tensors, samples: int) -> Tensors:
    return {name: values.repeat_interleave(samples, dim=0) for name, values in tensors.items()}
