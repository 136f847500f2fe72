"""A model as the source of a `ChunkExecutor`: what it is shown of each episode, and how it predicts a batch."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from robomimic.utils.tensor_utils import to_device, to_tensor

from pfp.control.arrivals import Arrival
from pfp.control.executor import History
from pfp.control.joining import averaged, chunking_for, predict_joined
from pfp.control.slots import Frame, SlotController
from pfp.core.columns import DataDescription
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.sampling.windows import ENCODED_PREFIX
from pfp.models.model import Model, Tensors
from pfp.models.policy import Policy
from pfp.processing.action_limits import DEFAULT_MARGIN, ActionLimits
from pfp.tensors.noise import normal
from pfp.tensors.precision import exact_float32


class BatchedController(SlotController):
    """Predicts with a model in torch, for all slots that are due in one batch.

    Args:
        latency_steps: A chunk is executed from this many dataset steps in.
        ensemble: Predict for every action, and execute the mean of the latest chunks. None is as in training.
        margin: Actions stay within this share of their recorded range of it. None frees them.
        chunking: How a chunk is joined to a commitment; see `chunking_for`.
        arrival: When a chunk arrives. None is at once.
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
        spec = self._acting_spec()
        if not spec.has_actions:
            raise PfpError("This model was trained on videos alone, so it cannot act. Fine-tune it with load_path=.")

        is_ensemble = model.description["ensemble"] if ensemble is None else ensemble
        meanings = DataDescription.from_json(model.description["data_description"]).action.meanings
        super().__init__(spec, meanings, self.executed_actions(), arrival or Arrival(), latency_steps, is_ensemble)

        are_whole_numbers = model.description["recorded"]["whole_actions"]
        self._limits = ActionLimits(self.spec.action_parts, model.preprocessor.action_range, margin, are_whole_numbers)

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

    def _embed(self, instruction: object) -> NDArray:
        return self._model.preprocessor.language.vector_of(instruction)

    def _average(self, actions: Sequence[NDArray]) -> NDArray:
        stacked = self._model.preprocessor.action_range.low.new_tensor(np.array(actions))
        return self._limits(averaged(self._model, stacked, self._model.ensemble_weights(len(actions))).cpu()).numpy()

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
        spec = self._model.spec
        goals = [self._goal_of(history.slot) for history in histories] if spec.goal else []
        for key in self._model.reusable_keys():
            self._encode_once(key, [frame for history in histories for frame in history.frames], are_goals=False)
            self._encode_once(key, goals, are_goals=True)
        return {"key": rng_keys, **self._inputs_of(histories, spec)}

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
