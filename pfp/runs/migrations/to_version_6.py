"""From format version 5 to 6. Each function changes its argument.

Version 6 stores a run's `lineage`, a ranked result's `unranked`, and a bundle's `data_description`, start poses and
camera thumbnails. An older bundle gets no starts and no thumbnails, so `pfp run` does not move to a start, and the
guard cannot recognise its cameras. Its cameras are not marked `exact`, so a run that began on the tokens of JPEG
copies continues on them. A key that is added here stays out of the model's hash.
"""

import math
from collections.abc import Collection
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any

from pfp.core.columns import READING, ColumnDescription, DataDescription, Entry, Fact, stated_meaning
from pfp.core.layouts import Layout
from pfp.core.scores import score_interval
from pfp.runs.lineage import GUESSED

# UWM's inverse dynamics were validated only with the robot's state in view.
METRIC_FORERUNNERS = {"metrics/uses/actions/inverse_from_video": "metrics/uses/actions/inverse"}

# Each of pfp's components, and the value that each of its new keys had in effect. A dot leads into a section.
_NEW_SETTINGS: dict[str, dict[str, Any]] = {
    "model/act": {"train_on_padding": False},
    "model/diffusion": {"train_on_padding": False, "spacing": "leading"},
    "model/flow": {"train_on_padding": False, "precondition": False},
    "model/gr1": {"train_on_padding": False, "resampler.latent_std": 0.02},
    "model/latent_world_model": {
        "predictor.block": "gpt",
        "decoder.tapered": True,
        "decayed": "weights",
        "latent_noise": 0.0,
    },
    "model/uwm": {"train_on_padding": False, "network": "compact", "spacing": "trailing", "vae.bound": None},
    "model/vqbet": {"train_on_padding": False, "offset_unit": None, "code_head_decay": None},
    "backbone/frozen": {"pixel_range": None},
    "backbone/pointnet": {"fovea": 0.0},
    "backbone/resnet18": {"pixel_scaling": "imagenet", "relu": False},
    "denoiser/transformer": {"init": "torch"},
    "task/point_maze": {"goal_check_interval": 1},
    "task/pusht": {"image_size": None, "horizon": 300, "stop_at_success": True, "legacy_start": True},
    "task/pusht_pose": {"image_size": None, "goal_check_interval": 1, "with_velocity": False},
    "task/wall": {"goal_check_interval": 1, "other_room": False},
}
# Likewise for the keys that came before version 5. The earlier steps left those to the constructors' defaults.
_PERTURBATIONS = {"state_noise": 0.0, "state_dropout": 0.0}
_EARLIER_SETTINGS: dict[str, dict[str, Any]] = {
    "model/diffusion": {"every_frame": False, "max_delay": 0, **_PERTURBATIONS},
    "model/flow": {"max_delay": 0, **_PERTURBATIONS},
    "model/gr1": {"motion_share": 0.0, **_PERTURBATIONS},
    "model/latent_world_model": {"random_encoder": False, "components": None, "imagined_steps": 1},
    "model/vqbet": {"shared_offsets_past": None, "every_frame": False, **_PERTURBATIONS},
    "backbone/frozen": {"grid": None, "standardize": False, "components": None, "cache_precision": "fp32"},
    "denoiser/transformer": {"outline_past": None},
    "denoiser/unet": {"outline_past": None},
    "task/point_maze": {"hard_goals": False},
    "task/pusht_pose": {"hard_goals": False, "replays": 0},
}
_GROUPS = ("model", "backbone", "denoiser", "planner", "task")


def upgrade_run(record: dict[str, Any], file: Path) -> None:
    """Give each new key the value that version 5 had without being told."""
    record["lineage"] = [[start, f"{GUESSED}{total}"] for start, total in record["durations"]]
    if record["choices"]:
        record["choices"]["config_dir"] = None
    config = record["config"]
    config["wandb"]["id"] = None
    config["cuda_graphs"] = False
    config["ema"]["half_life"] = None
    config["dataloader"]["resident"] = False
    config["dataset"].update(sample_weight=None, failures="keep")
    config["dataset"]["corrections"] = {"share": None, "lead_steps": None, "policy_steps": "keep"}
    config["dataset"].update(ignore_instructions=False, trust_meta=True, validate_on_model_labels=True)
    config["dataset"].update(find_impacts=False, kinds={}, intrinsics={}, extrinsics={}, depth_scale={}, depth_size=128)
    config["model"]["train_on_padding"] = False  # A config has the policies' keys under every model.
    _add_settings(config)
    if config["task"].get("replays") and config["data_path"]:
        config["task"]["replays"] = 0  # None were made from data_path.


def upgrade_bundle(description: dict[str, Any], file: Path) -> None:
    """Describe the columns by what it holds, and let a world model's run keep its windows."""
    spec = description["spec"]
    description["data_description"] = _describe_columns(spec, description["names"]).to_json()
    is_shifted = description["data_description"]["action_offset"]["value"] != 0  # By the values or by the user.
    description["reading"].update(failures="keep", excluded=[], action_lead=None if is_shifted else 0)
    for stats in description["recorded"]["sensors"].values():
        stats.update(blank_contrast=0.0, blank_steps=0, extremes={})
    description["recorded"]["cameras"] = {}
    description["recorded"]["starts"] = {}
    description["optimization"] = None
    if spec["action_group"] and spec["action_offsets"][-1] > spec["future_offsets"][-1]:
        spec["pads_actions"] = True
        description["unhashed"].append("pads_actions")
    added = _add_settings(description, description["plugins"])
    description["unhashed"] += [key for key in added if key.startswith("model.")]


def _add_settings(parent: dict[str, Any], plugins: Collection[str] = ()) -> list[str]:
    """Give pfp's components in `parent`, at any depth, the settings that they lack. Return their dotted keys."""
    added = []
    for place, settings in parent.items():
        group = "planner" if place == "planning" else place.rpartition("_")[2]  # As in `cloud_backbone`.
        if group not in _GROUPS or not isinstance(settings, dict):
            continue
        component = f"{group}/{settings.get('name')}"
        new_settings = _EARLIER_SETTINGS.get(component, {}) | _NEW_SETTINGS.get(component, {})
        if component in plugins:
            new_settings = {}
        keys = [key for key, value in new_settings.items() if _add_setting(settings, key, value)]
        added += [f"{place}.{key}" for key in [*keys, *_add_settings(settings, plugins)]]
    return added


def _add_setting(settings: dict[str, Any], key: str, value: Any) -> bool:
    """Set a dotted key unless it is there, and tell whether it was set."""
    *sections, name = key.split(".")
    section = reduce(dict.__getitem__, sections, settings)
    if name in section:
        return False
    section[name] = deepcopy(value)
    return True


def _describe_columns(spec: dict[str, Any], names: dict[str, list[str]]) -> DataDescription:
    def entries(key: str, size: int, words: list[str] | None, is_action: bool) -> tuple[Entry, ...]:
        parts = (Layout.parse(words) if words else Layout.unknown(size)).part_of_each_column()
        described = []
        for index, part in enumerate(parts):
            name = names[key][index] if key in names else None
            # Version 5 also took some grippers for angles or quaternions, so those give no meaning and no unit.
            said = Layout.unknown(1).parts[0] if part.kind in ("angle", "quaternion") else part
            meaning = stated_meaning(said, name, "bundle") if is_action else READING
            unit = Fact(said.angle_unit, "bundle") if said.angle_unit else None
            period = Fact(part.full_turn, "bundle") if part.kind in ("angle", "euler") else None
            described.append(Entry(name, meaning, unit, period))
        return tuple(described)

    observations = []
    for observation in spec["observations"]:
        key, kind, shape = (observation[field] for field in ("key", "kind", "shape"))
        words = spec["state_layout"] if key == spec["state_key"] else None
        numbers = entries(key, math.prod(shape), words, is_action=False) if kind == "vector" else ()
        observations.append(ColumnDescription(key, Fact(kind, "bundle"), tuple(shape), numbers))

    key, size = (spec[field] for field in ("action_key", "action_size"))
    commands = entries(key, size, spec["action_layout"], is_action=True)
    offset = spec["action_offsets"][0] - (spec["obs_offsets"][0] if spec["action_group"] else 0)
    if key == spec["state_key"]:
        offset -= spec["stride"]  # Future states begin a step ahead.
    action = ColumnDescription(key, Fact("vector", "format"), (size,), commands)
    return DataDescription(tuple(observations), action, Fact(offset, "bundle"))


def upgrade_checkpoint(record: dict[str, Any], file: Path) -> None:
    """Its description and its run have versions of their own."""


def upgrade_results(results: dict[str, Any], file: Path) -> None:
    """A ranked result of version 5 was not played without its ranker, and its score's interval was too narrow."""
    if scores := [episode["score"] for episode in results["episodes"] if episode["status"] != "error"]:
        results["score_interval"] = list(score_interval(scores))
    results["unranked"] = None
    _add_settings(results)
