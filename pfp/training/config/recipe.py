"""The general recipe: it fills in, from the data, the keys of `pfp train` that are null.

A run stores what was chosen, and so never follows a later recipe. docs/recipe.md has the evidence for each choice.
"""

import logging
import math
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from pfp.core.config_keys import flatten
from pfp.core.spec import Spec
from pfp.data.window_lengths import Pace
from pfp.models.declaration import ChunkWindow, Declaration
from pfp.processing.image_settings import ImageSettings
from pfp.tasks.base import SimulatedTask
from pfp.tasks.loading import TaskData
from pfp.training.config.settings import TrainSettings

log = logging.getLogger(__name__)

MUON = "pfp.training.muon.Muon"
_MUON_KEYS = {"_target_", "lr", "weight_decay", "momentum", "ns_steps", "betas", "eps"}
_ADAMW = "torch.optim.AdamW"
# Every key that it may choose. One that a model lacks is left out.
RECIPE_KEYS = (
    *("n_obs_steps", "n_pred_steps", "n_action_steps", "language.encoder"),
    *("model.images.size", "model.draws", "model.times", "model.precondition"),
    *("dataloader.batch_size", "max_duration", "optimizer._target_"),
)

_DEFAULT_BACKBONE = "pointnet"  # It gives way to a small one for whatever it cannot read.
_SMALL_BACKBONES = (_DEFAULT_BACKBONE, "state", "color_keypoints", "depth_cnn")
_IMAGE_SIDE = 128  # px
_LARGEST_KEPT_SIDE = 160
_MANY_WINDOWS = 50_000
_STEPS_FOR_1000_WINDOWS = 2500
_STEPS_FOR_1000_WINDOWS_OF_VECTORS = 2000  # Their batches are larger.
_GROWTH_OF_STEPS = 0.25  # The power of the number of windows.
_LEAST_EPOCHS = 10


class Recipe:
    """Call the `choose_*` methods in their order here. `settings` is a copy that holds the choices so far."""

    def __init__(self, settings: TrainSettings, declaration: Declaration) -> None:
        self.settings = deepcopy(settings)
        self._declaration = declaration
        self._open_keys = open_keys(asdict(settings))
        self._lines: list[str] = []

    def _choose(self, key: str, value: Any, reason: str | None) -> None:
        """Set `key` if it is open. A choice without a reason is not worth a line in the log."""
        if key not in self._open_keys:
            return
        self._open_keys.remove(key)
        _set_key(self.settings, key, value)
        if reason:
            self._lines.append(f"  {key}={str(value).lower() if isinstance(value, bool) else value}: {reason}")

    def choose_window(self, task_data: TaskData) -> None:
        """Choose what the spec is derived from."""
        settings = self.settings
        declaration = self._declaration
        reads_history = any(settings.model.get(setting) for setting in declaration.history_settings)
        if reads_history or declaration.window != ChunkWindow():
            self._choose("n_obs_steps", 2, "this model learns from the change between frames")

        pace = task_data.pace
        delay = max(settings.rollout.delay_steps, int(settings.model.get("max_delay") or 0))
        executed = max(delay, Pace.executed_steps(settings.n_pred_steps or pace.predicted_steps))
        executed = min(executed, settings.n_pred_steps or executed)
        predicted = max(pace.predicted_steps, max(settings.n_action_steps or executed, delay) + delay)
        for key, steps in {"n_pred_steps": predicted, "n_action_steps": executed}.items():
            self._choose(key, steps, pace.in_words(steps) if declaration.learns_chunks else None)

        if self._needs_telling(task_data):
            self._choose("language.encoder", "one_hot", "the task's episodes have different instructions")

    def _needs_telling(self, task_data: TaskData) -> bool:
        """In a user's data, different sentences may be wordings of one task, so that is left to the user."""
        settings = self.settings
        task = task_data.task
        is_told_otherwise = settings.goal.source or settings.dataset.ignore_instructions or self._declaration.reads_text
        if is_told_otherwise or settings.load_path or not self._declaration.learns_chunks:
            return False
        if not isinstance(task, SimulatedTask) or settings.paths or task.provided_data():
            return False
        return task.instruction_of(0) is not None and len(task_data.instructions()) > 1

    def choose_inputs(self, spec: Spec, loaded_model: Mapping[str, Any] | None) -> None:
        """Choose what follows from the observed columns. `loaded_model` holds the settings of that at `load_path`."""
        frames = len(spec.obs_offsets)
        reason = "with two frames, it would carry on its motion without looking" if frames == 1 else "they show speeds"
        self._choose("n_obs_steps", frames, reason)

        side = max((min(camera.shape[-3:-1]) for camera in spec.of_kind("image")), default=0)
        is_cropped_in_pixels = ImageSettings.parse(self.settings.model.get("images")).crop > 1
        if loaded_model:
            self._choose("model.images.size", loaded_model.get("images", {}).get("size"), None)
        elif self._has_small_backbone and side > _LARGEST_KEPT_SIDE and not is_cropped_in_pixels:
            self._choose("model.images.size", _IMAGE_SIDE, f"the recorded {side} pixels would make it slow")

        if spec.sensors:
            self._choose("model.draws", 4, "encoding a sensor costs more than denoising")
            self._choose("model.times", "early", "near the noise, only the sensors tell the actions")
            self._choose("model.precondition", True, "so that the first sampling step follows the sensors alone")
        else:
            self._choose("model.draws", 1, None)
            self._choose("model.times", "logit_normal", "it learns to choose among several ways to act")
            self._choose("model.precondition", False, None)

    @property
    def _has_small_backbone(self) -> bool:
        return self.settings.backbone.get("name") in _SMALL_BACKBONES and not self._declaration.encodes_frames

    def choose_optimization(self, spec: Spec, windows: int) -> None:
        """Choose what follows from the number of training windows."""
        settings = self.settings
        if not spec.sensors:
            self._choose("dataloader.batch_size", 256, "vectors cost little")
        elif windows < _MANY_WINDOWS:
            self._choose("dataloader.batch_size", 32, "with sensors, more steps are worth more than larger ones")
        else:
            self._choose("dataloader.batch_size", 64, f"there are {windows:,} samples")

        epoch = windows / settings.dataloader.chosen_batch_size
        steps_for_1000 = _STEPS_FOR_1000_WINDOWS if spec.sensors else _STEPS_FOR_1000_WINDOWS_OF_VECTORS
        steps = max(steps_for_1000 * (windows / 1000) ** _GROWTH_OF_STEPS, _LEAST_EPOCHS * epoch)
        steps = 100 * math.ceil(steps / 100)
        self._choose("max_duration", f"{steps}ba", f"{steps / epoch:,.0f} passes over {windows:,} samples")

        has_small_networks = self._has_small_backbone and settings.denoiser.get("name") == "mlp"
        if not (self._declaration.trains_with_muon and has_small_networks):
            self._choose("optimizer._target_", _ADAMW, "Muon is only tested on the default model and networks")
        elif others := sorted(settings.optimizer.keys() - _MUON_KEYS):
            self._choose("optimizer._target_", _ADAMW, f"Muon has no setting {others[0]}")
        else:
            self._choose("optimizer._target_", MUON, "these small networks learn in fewer steps than with AdamW")

    def report(self) -> None:
        if self._lines:
            log.info("%s", "\n".join(["Chosen from the data. Type a key to set it yourself:", *self._lines]))


def is_trusted_optimizer(target: object) -> bool:
    """Tell whether an import path names one of torch's optimizers, or pfp's."""
    return target == MUON or bool(re.fullmatch(r"torch\.optim\.\w+", str(target)))


def open_keys(config: Mapping[str, Any]) -> list[str]:
    """List the keys that are left to the recipe."""
    values = flatten(config)
    keys = [key for key in RECIPE_KEYS if key in values and values[key] is None]
    return [key for key in keys if key != "max_duration" or config["epochs"] is None]


def with_earlier_choices(settings: TrainSettings, stored: Mapping[str, Any]) -> TrainSettings:
    """Give the open keys the values in the `stored` config of the run that is continued."""
    filled = deepcopy(settings)
    values = flatten(stored)
    for key in open_keys(asdict(settings)):
        _set_key(filled, key, values.get(key))
        if key == "max_duration":
            filled.epochs = stored["epochs"]
    return filled


def _set_key(settings: TrainSettings, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    entries = vars(settings)
    for section in sections:
        entries = entries[section] if isinstance(entries[section], dict) else vars(entries[section])
    entries[name] = value
