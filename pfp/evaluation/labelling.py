"""Videos with the actions that a model's inverse dynamics infer from them."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from robomimic.utils.tensor_utils import to_device, to_tensor

from pfp.core.errors import PfpError
from pfp.core.randomness import rng_keys_at
from pfp.core.storage import read_json
from pfp.data.episodes import MODEL_LABELLED, Column, Episodes, are_one_rate
from pfp.data.sampling.windows import Windows
from pfp.data.table import load_table
from pfp.data.unlabelled import UnlabelledEpisodes
from pfp.data.views import EpisodesView
from pfp.models.policy import Policy
from pfp.processing.action_limits import ActionLimits
from pfp.runs import bundle, metrics_file, migrations
from pfp.tensors.precision import exact_float32

_BATCH_SIZE = 64
_MAX_ERROR_RATIO = 0.9  # Of the inverse dynamics' error to the mean action's. A smaller gain may be chance.
_INVERSE_ERROR = "metrics/uses/actions/inverse_from_video"
_MEAN_ACTION_ERROR = "metrics/uses/actions/mean_action"


class LabelledEpisodes(EpisodesView):
    """The episodes of `videos`, with the cameras as the model names and sizes them, and the column `action`.

    A step's action is the first of the chunk that leads from its frame to the frame one chunk later. Near the end, the
    last frame stands for the later ones, as it does in training.
    """

    def __init__(self, videos: Episodes, model: Policy, control_hz: float | None, use_cache: bool) -> None:
        super().__init__(videos)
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
        self._table = load_table(self._as_seen, spec, use_cache)
        self._cameras = [camera.key for camera in spec.of_kind("image")]
        self._actions_of = lru_cache(maxsize=1)(self._infer_actions)
        self.columns.update({key: self._as_seen.columns[key] for key in self._cameras})
        self.columns["action"] = Column((spec.action_size,), np.dtype(np.float32))
        self.metadata[MODEL_LABELLED] = {"column": "action", "bundle_hash": bundle.model_hash(model)}
        if names := model.description["names"].get(spec.action_key):
            self.metadata["names"] = {**self.metadata.get("names", {}), "action": names}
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


def require_useful_inverse_dynamics(model: Policy, source: Path) -> None:
    """Refuse a model unless its run's validation shows that it infers actions better than a constant does.

    Args:
        source: The bundle or checkpoint that it was loaded from.
    """
    errors = _validated_errors(model, source)
    anyway = "To label with it all the same, set trust_model=true."
    if errors is None:
        raise PfpError(
            f"Nothing shows that the inverse dynamics of {source} beat the mean action: it is not in its run's folder, "
            f"or that run did not validate on actions by then. Name a validated run's folder. {anyway}"
        )
    inverse, mean_action = errors
    if not inverse < _MAX_ERROR_RATIO * mean_action:
        raise PfpError(
            f"In validation, the inverse dynamics of {source} had an error of {inverse:.3g}, and the mean action one "
            f"of {mean_action:.3g}, so its labels would be little better than a constant. Train it for longer, or on "
            f"more demonstrations. {anyway}"
        )


def _validated_errors(model: Policy, source: Path) -> tuple[float, float] | None:
    """Return the inverse dynamics' and the mean action's errors, in the last validation up to the model's step."""
    step = bundle.step_of(source) or 0
    errors = None
    for folder in source.resolve().parents[:2]:
        with suppress(PfpError):
            if read_json(folder / "run.json").get("wandb_id") != model.description["run_id"]:
                continue
            for row in metrics_file.read_rows(folder / metrics_file.FILE, after_a_kill=True):
                if row["step"] <= step and _MEAN_ACTION_ERROR in row:
                    inverse = migrations.upgraded_metrics(row).get(_INVERSE_ERROR)
                    errors = (math.nan if inverse is None else float(inverse), float(row[_MEAN_ACTION_ERROR] or 0))
    return errors


def require_inverse_dynamics(model: Policy) -> None:
    """Refuse a model that cannot infer the column `action` from frames alone."""
    spec = model.spec
    if not (hasattr(model, "infer_actions") and spec.has_actions):
        raise PfpError("Labelling needs inverse dynamics, which a model=uwm has once it is trained on actions.")
    settings = model.description["model"]
    if spec.vectors and (settings["relative"] or not settings["state_dropout"]):
        raise PfpError(
            "Videos show no state, and this model cannot do without. Train it with proprioception=false, or with "
            "model.relative=false and a model.state_dropout above 0."
        )
    if spec.stride > 1 or spec.action_offsets[0] or spec.action_key != "action":
        raise PfpError("Labelling needs a model of the column `action`, without subs_factor and action_offset.")
