"""Continuing a run that an earlier release began, under an experiment whose recipe has changed since."""

import logging
from collections.abc import Sequence
from dataclasses import asdict

from omegaconf import DictConfig, OmegaConf

from pfp.cli.config import typed_settings
from pfp.training.drift import flatten
from pfp.training.run_folder import RunFolder
from pfp.training.settings import TrainSettings

log = logging.getLogger(__name__)

_FORMER = {
    "pusht_flow": {
        "model.features": "pusht_corners",
        "denoiser.width": 384,
        "optimizer.lr": 1.5e-3,
        "n_action_steps": 8,
    },
}


def as_begun(settings: TrainSettings, experiment: str | None, overrides: Sequence[str]) -> TrainSettings:
    """`settings` under the former recipe, if their run has all of its values that `overrides` leave alone."""
    if experiment not in _FORMER or not settings.run_name:
        return settings
    record = RunFolder(settings.run_path(settings.run_name)).read_record()
    if record is None:
        return settings
    stored, typed = flatten(record.config), {override.lstrip("+").partition("=")[0] for override in overrides}
    if "denoiser" in typed:  # Its option brings its own width.
        typed.add("denoiser.width")
    former = {key: value for key, value in _FORMER[experiment].items() if key in stored and key not in typed}
    if not former or any(stored[key] != value for key, value in former.items()):
        return settings
    log.info("This run keeps the recipe that %s had when it began: %s.", experiment, former)
    changed = OmegaConf.from_dotlist([f"{key}={value}" for key, value in former.items()])
    return typed_settings(DictConfig(OmegaConf.merge(asdict(settings), changed)), TrainSettings)
