"""A fine-tuned run takes its source's model, window and optimizer settings, where the user has not chosen others."""

import logging
import math
from collections.abc import Collection, Mapping
from copy import deepcopy
from functools import reduce
from pkgutil import resolve_name
from typing import Any

from pfp.core import local_paths, registry
from pfp.core.config_keys import Choices, TypedKeys, flatten, is_under
from pfp.core.description import OPTIMIZATION_KEYS
from pfp.core.errors import PfpError, require_choice
from pfp.core.spec import Spec
from pfp.data.earlier_training import require_same_depth_size
from pfp.data.typed_marks import typed_marks
from pfp.models.declaration import Declaration, declaration_of
from pfp.runs.drift import changed_keys
from pfp.training.config.continuation import Config, copy_key, require_trusted_optimizer

log = logging.getLogger(__name__)

# The sections of a config that a description nests inside its `model`.
_NESTED_SECTIONS = {"backbone": "backbone", "denoiser": "denoiser", "planner": "planning", "language": "language"}
# Typing one of these chooses what is observed.
_OBSERVATION_KEYS = ("obs_keys", "obs_mode", "proprioception")
# The inherited keys that follow the new data instead, once a new part frees one of these fields.
_FREED_BY = {
    "obs_keys": ("spec.vectors", "spec.cameras"),
    "dataset.state_layout": ("spec.state_layout",),
    "dataset.action_layout": ("spec.action_layout",),
    "dataset.crop_box": ("spec.clouds",),
    "dataset.intrinsics": ("spec.clouds",),
    "dataset.depth_scale": ("spec.clouds",),
    "dataset.extrinsics": ("spec.clouds",),
    "model.relative": ("model.relative",),
    "model.features": ("model.features",),
}


def with_source_settings(composed: Config, choices: Choices) -> Config:
    """Return `composed` with the settings of the model at its `load_path`, under the user's own."""
    from pfp.runs.loading import read_description  # It needs torch.

    description, paths = read_description(str(composed["load_path"]))
    source_model = local_paths.restore(description["model"], paths)
    chooses_a_model = not {"model", "experiment"}.isdisjoint(choices.chosen_options)
    if chooses_a_model and composed["model"].get("name") != source_model["name"]:
        return composed  # The weights will be refused, with the differences.

    declaration = declaration_of(source_model, description["plugins"])
    new_parts = composed["reinitialize"] if isinstance(composed["reinitialize"], list) else []
    require_parts(source_model["name"], declaration, new_parts)
    freed = keys_that_follow_the_data(declaration, new_parts)
    window = _window_settings(Spec.from_json(description["spec"]))
    inherited = {
        **_model_settings(source_model, declaration, freed),
        **{key: value for key, value in window.items() if key not in freed},
    }
    if description["ensemble"]:  # Its n_action_steps would otherwise run without feedback.
        inherited["rollout.ensemble"] = True
    if "experiment" not in choices.chosen_options:  # One for fine-tuning has rates of its own.
        inherited |= _optimization_settings(description["optimization"], composed, choices)
    user_keys = list(choices.typed_keys)
    for group in choices.chosen_options:
        # `model=flow` only repeats what the source is, where `model=flow_target` asks for settings.
        if choices.options[group] != inherited.get(group, {}).get("name"):
            user_keys.append(group)
    for file_keys in choices.file_keys.values():
        user_keys += file_keys
    if any(key in user_keys for key in _OBSERVATION_KEYS):
        inherited.pop("obs_keys", None)
    horizon = composed["n_pred_steps"]
    if "n_pred_steps" in user_keys and isinstance(horizon, int) and inherited.get("n_action_steps", 0) > horizon:
        del inherited["n_action_steps"]

    config = deepcopy(composed)
    for key, value in inherited.items():
        _set_key(config, key, value)
    dataset = config["dataset"]
    if isinstance(dataset["window_stride"], int) and "dataset.frameskip" in inherited:
        dataset["window_stride"] = math.gcd(dataset["window_stride"], dataset["frameskip"])  # It must divide that.
    for key in user_keys:
        if is_under(key, inherited) or key in config:
            copy_key(key, composed, config)
    marks = {"dataset.columns": typed_marks(description["columns"])}
    config["dataset"]["columns"] = marks["dataset.columns"] | config["dataset"]["columns"]

    for key, value in flatten({section: config[section] for section in ("model", "backbone")}).items():
        if key.endswith(".source") and local_paths.is_stand_in(str(value)):
            raise PfpError(f"The model at load_path took some weights from a local folder. Name that with {key}=.")

    changed = changed_keys(composed, config, free=())
    taken = [key for key in inherited | marks if any(is_under(name, [key]) for name in changed)]
    if taken:
        log.info("From the model at load_path: %s.", ", ".join(taken))
    return config


def require_parts(model_name: str, declaration: Declaration, new_parts: Collection[str]) -> None:
    """Refuse words of `reinitialize` that name no part of this model."""
    if new_parts and not declaration.parts:
        raise PfpError(f"{why_no_parts(model_name, declaration)} Leave reinitialize out, or train without load_path.")
    for name in new_parts:
        require_choice("With this model, a part to reinitialize", name, declaration.parts)


def why_no_parts(model_name: str, declaration: Declaration) -> str:
    cause = "reads the raw frames itself" if declaration.learns_chunks else "is a world model"
    return (
        f"The model {model_name!r} cannot be fine-tuned with other inputs or outputs: it {cause}, and declares no part "
        "that may be replaced."
    )


def keys_that_follow_the_data(declaration: Declaration, new_parts: Collection[str]) -> list[str]:
    """List the config keys that are not taken from the source when `reinitialize` names these parts."""
    frees = {field for name, part in declaration.parts.items() if name in new_parts for field in part.frees}
    return [key for key, fields in _FREED_BY.items() if frees.intersection(fields)]


def with_model_presets(config: Config, choices: Choices) -> Config:
    """Return a new run's config with the values that its model declares, under the user's own."""
    presets = declaration_of(config["model"]).presets
    if presets is None:
        return config
    config = deepcopy(config)
    for key, value in resolve_name(presets)(config, choices.sets).items():
        _set_key(config, key, value)
    return config


def require_own_intrinsics(spec: Spec, source: Spec, typed: TypedKeys) -> None:
    """Refuse intrinsics that were inherited from the `source` model, for depth images of another size."""
    trained = {cloud.key: cloud.depth_camera for cloud in source.of_kind("cloud")}
    for cloud in spec.of_kind("cloud"):
        old = trained.get(cloud.key)
        new = cloud.depth_camera
        is_typed = f"dataset.intrinsics.{cloud.key}" in typed
        if old and new and new.intrinsics == old.intrinsics and not is_typed:
            require_same_depth_size(cloud.key, new.size, old)


def _set_key(config: Config, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    reduce(dict.__getitem__, sections, config)[name] = value


def _model_settings(source_model: Mapping[str, Any], declaration: Declaration, freed: list[str]) -> dict[str, Any]:
    """Turn a description's `model` back into the sections of a config."""
    model = deepcopy(dict(source_model))
    settings = {section: model.pop(key) for section, key in _NESTED_SECTIONS.items() if key in model}
    if "n_action_steps" in model:
        settings["n_action_steps"] = model.pop("n_action_steps")
    if model.get("features"):
        model["features"] = model["features"]["name"]
    model.update({key: None for key in model if f"model.{key}" in freed})
    settings["model"] = model

    for _, backbone in registry.components_in("backbone", settings.get("backbone", {})):
        if "identity" in backbone:
            backbone["revision"] = backbone.pop("identity")["revision"]

    # These name where the source got some of its first weights. Now they all come from the source.
    for part in declaration.parts.values():
        if part.source_setting and part.source_setting in flatten(settings):
            _set_key(settings, part.source_setting, None)
    return settings


def _optimization_settings(source: Mapping[str, Any] | None, composed: Config, choices: Choices) -> dict[str, Any]:
    """Return those of the source's that hold. The default rate would wreck weights that were tuned at a far lower."""
    if source is None:
        log.warning("The model at load_path does not say how it was optimised, so optimizer.* has pfp's defaults.")
        return {}
    settings = {key: deepcopy(source[key]) for key in OPTIMIZATION_KEYS}
    target = settings["optimizer"].get("_target_")
    if choices.sets("optimizer._target_"):
        if composed["optimizer"]["_target_"] != target:  # Another optimizer takes other arguments, on another scale.
            del settings["optimizer"]
    else:
        require_trusted_optimizer(target, "The model at load_path was trained")
    return settings


def _window_settings(spec: Spec) -> dict[str, Any]:
    """Return the keys from which this spec was derived."""
    settings: dict[str, Any] = {"n_obs_steps": len(spec.obs_offsets)}
    if spec.action_group:
        settings["dataset.frameskip"] = spec.action_group
    else:
        settings["n_pred_steps"] = len(spec.action_offsets)
        settings["dataset.subs_factor"] = spec.stride
    if spec.goal:
        settings.update({f"goal.{name}": getattr(spec.goal, name) for name in ("source", "frames", "min_gap")})

    settings["obs_keys"] = list(spec.keys)
    for name in ("state_layout", "action_layout"):
        layout = getattr(spec, name)
        if layout:
            settings[f"dataset.{name}"] = layout.words()
    for cloud in spec.of_kind("cloud")[:1]:
        settings["dataset.n_points"] = cloud.shape[0]
        settings["dataset.point_sampler"] = cloud.sampler or "random"
        settings["dataset.crop_box"] = list(cloud.crop_box) if cloud.crop_box else None
        settings["dataset.use_pc_color"] = cloud.color_key is not None
        if cloud.voxel_size:
            settings["dataset.voxel_size"] = cloud.voxel_size
    for depth in spec.of_kind("depth"):
        if depth.resized:
            settings["dataset.depth_size"] = min(depth.resized)
    return settings | _depth_cameras(spec)


def _depth_cameras(spec: Spec) -> dict[str, Any]:
    """Return the keys that made clouds of depth images. For another camera, the user types its own."""
    cameras = {cloud.key: cloud.depth_camera for cloud in spec.of_kind("cloud") if cloud.depth_camera}
    if not cameras:
        return {}
    return {
        "dataset.intrinsics": {key: list(camera.intrinsics) for key, camera in cameras.items()},
        "dataset.depth_scale": {key: camera.scale for key, camera in cameras.items()},
        "dataset.extrinsics": {key: list(camera.pose) for key, camera in cameras.items() if camera.pose},
    }
