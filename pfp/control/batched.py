"""The one place that keeps a policy's history and executes its chunks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from robomimic.utils.tensor_utils import to_device, to_tensor

from pfp.control.frames import prepare_frame, prepare_goal
from pfp.core.errors import PfpError, require_count
from pfp.core.randomness import position_keys
from pfp.core.spec import Spec
from pfp.data.sampling.windows import ENCODED_PREFIX, GOAL_PREFIX, OBS_PREFIX
from pfp.models.policy import Policy
from pfp.processing.action_limits import NEAR, ActionLimits
from pfp.tensors.noise import normal
from pfp.tensors.precision import exact_float32

Frame = dict[str, NDArray]


@dataclass
class _Episode:
    seed: int
    step: int = 0
    frames: dict[int, Frame] = field(default_factory=dict)  # By step.
    chunks: list[NDArray] = field(default_factory=list)  # The ones in use, newest first.
    goal: Frame | None = None

    @property
    def key(self) -> NDArray[np.int64]:
        """(1,): the source of this step's random draws."""
        return position_keys(self.seed, [self.step])


class BatchedController:
    """Runs one episode in each of any number of slots, and predicts for all that are due in one batch.

    A chunk is executed from `latency_steps` dataset steps in. Its actions stay within `margin` of their recorded range.
    With `ensemble` (None: as in training) it predicts for every action, and executes the mean of the latest chunks.
    """

    def __init__(
        self,
        model: Any,
        latency_steps: int = 0,
        ensemble: bool | None = None,
        margin: float | None = NEAR,
    ) -> None:
        self._model, (self.spec, n_action_steps) = model, self._window(model)
        # It is shown each frame that will be read, as it came and prepared.
        self.inspect: Callable[[Mapping[str, ArrayLike], Frame], None] | None = None
        if not self.spec.has_actions:
            raise PfpError("This model was trained on videos alone, so it cannot act. Fine-tune it with load_path=.")
        is_ensemble = model.description["ensemble"] if ensemble is None else ensemble
        executed = n_action_steps * self.spec.stride
        # Dataset steps between predictions, and the chunks that are in use at once.
        self.period, self._overlap = (self.spec.stride, n_action_steps) if is_ensemble else (executed, 1)
        self._latency, spare = latency_steps, len(self.spec.action_offsets) * self.spec.stride - executed
        require_count("latency_steps", latency_steps, minimum=0)
        if latency_steps > spare:
            raise PfpError(
                f"latency_steps={latency_steps} is too many: a chunk has {spare} steps beyond the executed ones. "
                "Load the model with fewer n_action_steps, or train it with more n_pred_steps."
            )
        self._episodes: dict[int, _Episode] = {}
        is_whole = model.description["recorded"]["whole_actions"]
        self._limits = ActionLimits(self.spec.action_parts, model.preprocessor.action_range, margin, is_whole)

    def _window(self, model: Any) -> tuple[Spec, int]:
        """What it observes and predicts, and how many of those actions it executes."""
        return model.spec, model.n_action_steps

    def step_budget(self, most: int) -> int:
        return most

    def companions(self, slot: int) -> list[NDArray[np.uint8]]:
        """Pictures to show beside the slot's in a video."""
        return []

    def reset(self, slot: int, seed: int, goal: Any = None) -> None:
        self._episodes[slot] = _Episode(seed)
        if goal is not None:
            self.set_goal(slot, goal)

    def progress(self, slot: int) -> Any:
        """What `go_back` needs to undo the slot's later steps."""
        episode = self._episodes[slot]
        return _Episode(episode.seed, episode.step, episode.frames, episode.chunks, episode.goal)

    def go_back(self, slot: int, progress: Any) -> None:
        self._episodes[slot] = progress

    def set_goal(self, slot: int, goal: Any) -> None:
        """`goal` is one raw frame, or a list of `goal.frames` of them."""
        self._episodes[slot].goal = prepare_goal(self.spec, goal, self._episodes[slot].key)

    def wanted_keys(self, slot: int) -> Collection[str]:
        """The keys that the slot's next frame must hold: none, if no prediction will look at it."""
        step = self._episodes[slot].step
        is_read = any((step - offset) % self.period == 0 for offset in self.spec.obs_offsets)
        return self.spec.raw_keys if is_read else ()

    def chunk(self, slot: int) -> NDArray | None:
        """(H, A): the slot's latest prediction."""
        return next(iter(self._episodes[slot].chunks), None)

    def act(self, frames: Mapping[int, Mapping[str, ArrayLike]]) -> dict[int, NDArray]:
        """One step's raw frame for each of some slots, to an action (A,) for each."""
        episodes = {slot: self._episodes[slot] for slot in frames}
        for slot, episode in episodes.items():
            if self.wanted_keys(slot):
                oldest = episode.step + self.spec.obs_offsets[0]
                episode.frames = {step: kept for step, kept in episode.frames.items() if step >= oldest}
                episode.frames[episode.step] = self.prepare(frames[slot], episode.key)
        if due_slots := [slot for slot, episode in episodes.items() if episode.step % self.period == 0]:
            due = [episodes[slot] for slot in due_slots]
            # Before an episode's first frame, that frame repeats, as it does in training.
            pasts = [[own.frames[max(0, own.step + offset)] for offset in self.spec.obs_offsets] for own in due]
            chunks = self.predict_within_limits(
                list(zip(due_slots, pasts, strict=True)), np.concatenate([own.key for own in due])
            )
            for episode, chunk in zip(due, chunks, strict=True):
                episode.chunks = [chunk, *episode.chunks][: self._overlap]
        actions = {}
        for slot, episode in episodes.items():
            # A strided target is held until the next is due.
            place = (episode.step % self.period + self._latency) // self.spec.stride
            actions[slot] = self._mean([chunk[place + age] for age, chunk in enumerate(episode.chunks)])
            episode.step += 1
        return actions

    def _mean(self, actions: list[NDArray]) -> NDArray:
        """Rotations are averaged in the form that has no jumps."""
        if len(actions) == 1:
            return actions[0].copy()
        form, recorded = self._model.preprocessor.action_form, self._model.preprocessor.action_range
        mean = form.decode(form.encode(recorded.low.new_tensor(np.array(actions))).mean(dim=0), recorded)
        return self._limits(mean.cpu()).numpy()

    def prepare(self, frame: Mapping[str, ArrayLike], key: NDArray[np.int64]) -> Frame:
        prepared = prepare_frame(self.spec, frame, key)
        if self.inspect is not None:
            self.inspect(frame, prepared)
        return prepared

    def _goals_of(self, slots: Sequence[int]) -> list[Frame]:
        goals = [goal for slot in slots if (goal := self._episodes[slot].goal)]
        if len(goals) < len(slots):
            raise PfpError("This model works towards goals. Give it one with reset(goal=...).")
        return goals

    def predict_within_limits(self, histories: Sequence[tuple[int, Sequence[Frame]]], keys: NDArray) -> NDArray:
        return self._limits(torch.from_numpy(self.predict(histories, keys))).numpy()

    @exact_float32()
    def predict(self, histories: Sequence[tuple[int, Sequence[Frame]]], keys: NDArray[np.int64]) -> NDArray:
        """B slots, each with T prepared frames, and (B,) keys, to (B, H, A)."""
        goals = self._goals_of([slot for slot, _ in histories]) if self.spec.goal else []
        self._embed_new([frame for _, past in histories for frame in past], goals)
        batch = {
            OBS_PREFIX + key: np.array([[frame[key] for frame in past] for _, past in histories])
            for key in histories[0][1][0]
        }
        batch.update({GOAL_PREFIX + key: np.array([goal[key] for goal in goals]) for key in (goals or [{}])[0]})
        return predict_chunks(self._model, {**batch, "key": keys})

    @torch.no_grad()
    def _embed_new(self, frames: Sequence[Frame], goals: Sequence[Frame]) -> None:
        """Put features in the place of the sensors that allow it, so that a frame or goal is encoded only once."""
        for key in self._model.reusable_keys():
            for group, index in ((frames, 0), (goals, slice(None))):  # A goal is several frames already.
                if new := list({id(own): own for own in group if key in own}.values()):
                    raw = torch.from_numpy(np.array([own.pop(key) for own in new])).to(
                        next(self._model.parameters()).device
                    )
                    features = self._model.encode_sensor(key, raw[:, None] if group is frames else raw).cpu().numpy()
                    for own, values in zip(new, features, strict=True):
                        own[ENCODED_PREFIX + key] = values[index]


@torch.no_grad()
@exact_float32()
def predict_chunks(model: Policy, batch: Frame) -> NDArray:
    """A batch of windows to raw actions (B, H, A), with noise from its keys."""
    device, tensors = next(model.parameters()).device, to_tensor(dict(batch))
    noise = normal(tensors["key"], "sampling", model.noise_shape).to(device)
    features, goal = model.encode_batch(to_device(tensors, device))
    return model.predict(features, noise, goal).cpu().numpy()
