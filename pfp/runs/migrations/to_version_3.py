"""From format version 2 to 3. Each function changes its argument.

Version 3 lists a bundle's `plugins`. Its spec may have `earlier_actions`, and images that are `resized` or
`compressed`, all of which are off where they are absent.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

# pfp's own names in version 2, which no plug-in could take then. This list never follows today's registry.
_BUILT_IN = {
    "model": "flow diffusion vqbet gr1 latent_world_model",
    "planner": "cem mppi gradient random",
    "backbone": "state pointnet dp3 pointmlp cnn resnet18 frozen vit mixed",
    "denoiser": "mlp unet transformer",
    "features": "pusht_corners pusht_gaps blockpush_nearness",
    "task": "lift can square robomimic gym pusht cube blockpush point_maze pusht_pose libero real",
}


def upgrade_run(record: dict[str, Any], file: Path) -> None:
    """Give each new key the value that version 2 had without being told."""
    record.update(stopped_at=None, stateful_callbacks={})
    config = record["config"]
    config["dataset"].update(episodes=None, exclude_episodes=None, mix_by_position=True)
    config["dataset"]["compress"] = False
    config.update(callbacks={}, algorithms={}, loggers={}, remote_dir=None)
    for backbone in (config["backbone"], config["backbone"].get("image_backbone", {})):
        if backbone.get("name") == "resnet18":
            backbone.update(stages=4, frozen_stages=0)
        if backbone.get("name") == "frozen":
            backbone.update(cache_precision="fp32", grid=None, standardize=False, components=None)
    if config["model"].get("name") in ("diffusion", "vqbet"):
        config["model"]["every_frame"] = False
    if config["model"].get("name") == "diffusion":
        config["model"]["spacing"] = "leading"


def upgrade_bundle(description: dict[str, Any], file: Path) -> None:
    description["plugins"] = [*_plugins_in("model", description["model"]), *_plugins_in("task", description["task"])]


def _plugins_in(group: str, config: Mapping[str, Any]) -> list[str]:
    plugins = [] if config["name"] in _BUILT_IN[group].split() else [f"{group}/{config['name']}"]
    for key, value in config.items():
        inner_group = "planner" if key == "planning" else key.rpartition("_")[2]
        if inner_group in _BUILT_IN and isinstance(value, Mapping):
            plugins += _plugins_in(inner_group, value)
    return plugins


def upgrade_checkpoint(record: dict[str, Any], file: Path) -> None:
    """Its description and its run have versions of their own."""


def upgrade_results(results: dict[str, Any], file: Path) -> None:
    """Nothing in it changed."""
