"""The keywords of a run's model, with all that the settings leave open filled in."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import yaml

from pfp.core import local_paths, registry
from pfp.core.config_keys import TypedKeys
from pfp.core.description import Description
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.core.vocabulary import RAW_TEXT
from pfp.models.declaration import Declaration
from pfp.models.policy import Policy
from pfp.nets.backbones.base import Backbone
from pfp.nets.backbones.color_keypoints import ColorKeypointEncoder
from pfp.processing.image_settings import ImageSettings
from pfp.processing.preprocessing import why_not_relative
from pfp.training.config.continuation import StoredModel
from pfp.training.config.settings import ModelSettings

log = logging.getLogger(__name__)

# The options of `backbone=` for a kind of sensor that the chosen one cannot read.
_SMALL_BACKBONES = {"cloud": "pointnet", "depth": "depth_cnn", "image": "color_keypoints"}


def stored_model_config(stored_model: StoredModel) -> dict[str, Any]:
    config = local_paths.restore(stored_model.description["model"], stored_model.local_paths)
    _identify_backbones(config, stored_model.description["plugins"])
    return config


def new_model_config(
    settings: ModelSettings, spec: Spec, declaration: Declaration, typed: TypedKeys, source: Description | None
) -> dict[str, Any]:
    """`source` describes the model at `load_path`."""
    config = dict(settings.model)
    if not declaration.encodes_frames:
        config["backbone"] = _fitting_backbone(deepcopy(settings.backbone), spec, typed, _is_jittered(config))
    offered = {"n_action_steps": settings.n_action_steps, "denoiser": settings.denoiser, "planning": settings.planner}
    config = _with_what_the_model_takes(config, offered, typed)
    if spec.language:
        config["language"] = asdict(settings.language)
        if declaration.reads_text:
            config["language"]["encoder"] = RAW_TEXT

    for backbone in _identify_backbones(config, plugins=None):
        if backbone is ColorKeypointEncoder and _is_jittered(config):
            raise PfpError(
                "The jitter in model.images would hide the colours that backbone=color_keypoints follows. "
                "Set backbone=cnn, or leave the jitter out."
            )
        if backbone.default_crop and "images" in config:
            config["images"] = {**config["images"], "crop": config["images"]["crop"] or backbone.default_crop}
    if isinstance(config.get("features"), str):
        config["features"] = {"name": config["features"]}
    if config.get("relative", False) is None:
        reason = "each frame's actions are learnt" if spec.earlier_actions else why_not_relative(spec)
        config["relative"] = reason is None
        log.info("Positions are %s.", f"absolute: {reason}" if reason else "relative to the agent")
    if source and source["model"]["name"] == config["name"]:
        _follow_loaded_weights(config, source["model"], declaration, typed)
    return config


def _with_what_the_model_takes(config: dict[str, Any], offered: dict[str, Any], typed: TypedKeys) -> dict[str, Any]:
    """Add those `offered` keywords that the constructor has, and drop the keys of conf/policy.yaml that it lacks."""
    name = str(config.get("name"))
    taken = {parameter.name for parameter in registry.parameters_of(registry.find("model", name))}
    policy_keywords = {parameter.name for parameter in registry.parameters_of(Policy)}
    dropped = (policy_keywords & set(config)) - taken

    unused = {f"model.{key}": f"it is for policies, and the model {name!r} is none" for key in dropped}
    if "denoiser" not in taken:
        unused["denoiser"] = f"the model {name!r} has no denoiser"
    if "planning" not in taken:
        unused["planner"] = f"the model {name!r} does not plan"
    if "n_action_steps" not in taken:
        unused["n_action_steps"] = f"the model {name!r} predicts no actions. See planner.execute"
    typed.refuse_unused(unused)

    kept = {key: value for key, value in config.items() if key not in dropped}
    return {**kept, **{key: value for key, value in offered.items() if key in taken}}


def _is_jittered(config: Mapping[str, Any]) -> bool:
    return any(ImageSettings.parse(config.get("images")).jitters)


def _fitting_backbone(chosen: dict[str, Any], spec: Spec, typed: TypedKeys, is_jittered: bool) -> dict[str, Any]:
    """Let the chosen backbone read its kind of sensor. Where the data has the other kind, that gets its small one."""
    observed = {column.kind for column in spec.observations} - {"vector"}
    readable = set(getattr(registry.find("backbone", str(chosen.get("name"))), "reads", ())) - {"vector"}
    lacks_its_images = readable == {"image"} and "image" not in observed  # Its constructor says so.
    if len(readable) != 1 or readable == observed or lacks_its_images:
        return chosen
    if readable.isdisjoint(observed):
        typed.refuse_unused({"backbone": f"the backbone {chosen['name']!r} reads point clouds, and none is observed"})

    by_kind = {kind: chosen if kind in readable else _small_backbone(kind, is_jittered) for kind in sorted(observed)}
    names = " and ".join(f"`{backbone['name']}` for {kind}s" for kind, backbone in by_kind.items())
    log.info("To fit what is observed, the backbone is %s.", names or "`state`")
    if len(by_kind) > 1:
        return {"name": "mixed", **{f"{kind}_backbone": backbone for kind, backbone in by_kind.items()}}
    return next(iter(by_kind.values()), {"name": "state"})


def _small_backbone(kind: str, is_jittered: bool) -> dict[str, Any]:
    option = "cnn" if kind == "image" and is_jittered else _SMALL_BACKBONES[kind]
    file = files("pfp.conf") / "backbone" / f"{option}.yaml"
    return yaml.safe_load(file.read_text(encoding="utf-8"))


def _follow_loaded_weights(
    config: dict[str, Any], source: Mapping[str, Any], declaration: Declaration, typed: TypedKeys
) -> None:
    """What pfp would choose by itself is already decided for the weights of `load_path`."""
    for key in declaration.weight_settings:
        if config.get(key, False) is None:
            config[key] = source.get(key)
    for key in declaration.inherited_settings:
        if f"model.{key}" not in typed:
            config[key] = source.get(key)
    for group in {"backbone", "denoiser"} & config.keys() & source.keys():
        for key in getattr(registry.find(group, str(config[group].get("name"))), "inherited_settings", ()):
            if f"{group}.{key}" not in typed:
                config[group] = {**config[group], key: source[group].get(key)}


def _identify_backbones(config: dict[str, Any], plugins: list[str] | None) -> list[type[Backbone]]:
    """Give each backbone that asks for it the identity of its source. Return the classes of all of them.

    One that has an identity keeps it, with the digest that its source has now, so that other weights are noticed.
    """
    classes = []
    for group, settings in registry.components_in("model", config):
        if group != "backbone":
            continue
        classes.append(registry.find(group, str(settings.get("name")), plugins=plugins))
        if identify := getattr(classes[-1], "identify", None):
            stored = settings.get("identity")
            current = identify(str(settings.get("source")), (stored or settings).get("revision"))
            settings["identity"] = {**(stored or current), "sha256": current["sha256"]}
    return classes
