"""Videos with the actions that a model's inverse dynamics infer from them."""

import math
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from robomimic.utils.tensor_utils import to_device, to_tensor

from pfp.core.errors import PfpError
from pfp.core.randomness import rng_keys_at
from pfp.data.episodes import Column, Episodes, are_one_rate
from pfp.data.sampling.windows import Windows
from pfp.data.table import load_table
from pfp.data.unlabelled import UnlabelledEpisodes
from pfp.data.views import EpisodesView
from pfp.models.policy import Policy
from pfp.processing.action_limits import ActionLimits
from pfp.runs.bundle import model_hash
from pfp.tensors.precision import exact_float32

_BATCH_SIZE = 64


class LabelledEpisodes(EpisodesView):
    """The episodes of `videos`, with the cameras as the model names and sizes them, and the column `action`.

    A step's action is the first of the chunk that leads from its frame to the frame one chunk later. Near the end, the
    last frame stands for the later ones, as it does in training.
    """

    def __init__(self, videos: Episodes, model: Policy, control_hz: float | None) -> None:
        super().__init__(videos)
        _require_inverse_dynamics(model)
        spec = model.spec
        rates = [control_hz] if control_hz else videos.rates
        if spec.control_hz and not are_one_rate([spec.control_hz, *rates]):
            raise PfpError(
                f"{videos.path} was recorded at {rates} Hz, and the model's data at {spec.control_hz:g} Hz, so its "
                f"actions would be too large or too small. To label it anyway, set "
                f"dataset.control_hz={spec.control_hz:g}."
            )

        self._model = model
        self._as_seen = UnlabelledEpisodes(videos, spec)
        self._table = load_table(self._as_seen, spec)
        self._cameras = [camera.key for camera in spec.of_kind("image")]
        self._actions_of = lru_cache(maxsize=1)(self._infer_actions)
        self.columns.update({key: self._as_seen.columns[key] for key in self._cameras})
        self.columns["action"] = Column((spec.action_size,), np.dtype(np.float32))
        self.metadata["model_labelled"] = {"column": "action", "bundle_hash": model_hash(model)}
        if spec.control_hz:
            self.metadata["control_hz"] = spec.control_hz

    def blocks(self, column: str, episode: int) -> list[tuple[int, int]]:
        return self._as_seen.blocks(column, episode) if column in self._cameras else super().blocks(column, episode)

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [] if column == "action" or column in self._cameras else super().files(column, episode)

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column == "action":
            return self._actions_of(episode)[start:stop]
        return (self._as_seen if column in self._cameras else self._source).read(column, episode, start, stop)

    @torch.no_grad()
    @exact_float32()
    def _infer_actions(self, episode: int) -> NDArray:
        model: Any = self._model
        windows = Windows(self._table, [episode], model.spec)
        device = next(model.parameters()).device
        chunks = []
        for steps in np.array_split(np.arange(len(windows)), math.ceil(len(windows) / _BATCH_SIZE)):
            batch = to_device(to_tensor(windows.gather(steps, rng_keys_at(episode, steps))), device)
            chunks.append(model.infer_actions(batch).cpu())
        are_whole_numbers = model.description["recorded"]["whole_actions"]
        limits = ActionLimits(model.spec.action_parts, model.preprocessor.action_range, 0.0, are_whole_numbers)
        return limits(torch.cat(chunks))[:, 0].numpy()


def _require_inverse_dynamics(model: Policy) -> None:
    spec = model.spec
    if not (hasattr(model, "infer_actions") and spec.has_actions):
        raise PfpError("Labelling needs inverse dynamics, which a model=uwm has once it is trained on actions.")
    settings = model.description["model"]
    if spec.of_kind("vector") and (settings["relative"] or not settings["state_dropout"]):
        raise PfpError(
            "Videos show no state, and this model cannot do without. Train it with proprioception=false, or with "
            "model.relative=false and a model.state_dropout above 0."
        )
    if spec.stride > 1 or spec.action_offsets[0] or spec.action_key != "action":
        raise PfpError("Labelling needs a model of the column `action`, without subs_factor and action_offset.")
