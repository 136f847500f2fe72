"""The keywords of a job's model, with all that the settings leave open filled in."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pfp.core import local_paths, registry
from pfp.core.config_keys import TypedKeys
from pfp.core.spec import Spec
from pfp.core.vocabulary import RAW_TEXT
from pfp.models.declaration import Declaration
from pfp.models.policy import Policy
from pfp.nets.frozen_network import identify
from pfp.processing.preprocessing import why_not_relative
from pfp.training.job import TrainingJob

log = logging.getLogger(__name__)

# For a kind of sensor that the chosen backbone cannot read. They are backbone=pointnet and backbone=cnn.
SMALL_BACKBONES: dict[str, dict[str, Any]] = {
    "cloud": {"name": "pointnet", "widths": [32, 64], "head": [128, 64], "norm": "none", "octaves": 0},
    "depth": {"name": "depth_cnn", "widths": [24, 32, 48, 48], "pooling": "keypoints", "size": 64},
    "image": {
        "name": "cnn",
        "widths": [24, 32, 48, 48],
        "pooling": "keypoints",
        "size": 64,
        "shared": False,
        "stack_frames": True,
    },
}


def model_config(job: TrainingJob) -> dict[str, Any]:
    if job.stored_model:
        stored = local_paths.restore(job.stored_model.description["model"], job.stored_model.local_paths)
        return _with_current_identity(stored)

    settings = job.settings
    config = {**settings.model, "backbone": _fitting_backbone(dict(settings.backbone), job.spec, job.typed)}
    offered = {"n_action_steps": settings.n_action_steps, "denoiser": settings.denoiser, "planning": settings.planner}
    config = _with_what_the_model_takes(config, offered, job.typed)
    if job.spec.language:
        config["language"] = asdict(settings.language)
        if job.declaration.reads_text:
            config["language"]["encoder"] = RAW_TEXT

    if config.get("every_frame") and not job.spec.earlier_actions:
        job.typed.refuse_unused({"model.every_frame": "with n_obs_steps=1, the newest frame is the only one"})

    frozen = config["backbone"].get("image_backbone", config["backbone"])
    if frozen.get("name") == "frozen":
        frozen["identity"] = identify(str(frozen.get("source")), frozen.get("revision"))
        config["images"] = {**config["images"], "crop": config["images"]["crop"] or 1.0}
    if isinstance(config.get("features"), str):
        config["features"] = {"name": config["features"]}
    if config.get("relative", False) is None:
        reason = "model.every_frame is on" if job.spec.earlier_actions else why_not_relative(job.spec)
        config["relative"] = reason is None
        log.info("Positions are %s.", f"absolute: {reason}" if reason else "relative to the agent")
    if job.source_description and job.source_description["model"]["name"] == config["name"]:
        _follow_loaded_weights(config, job.source_description["model"], job.declaration, job.typed)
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


def _fitting_backbone(chosen: dict[str, Any], spec: Spec, typed: TypedKeys) -> dict[str, Any]:
    """Let the chosen backbone read its kind of sensor. Where the data has the other kind, that gets its small one."""
    observed = {column.kind for column in spec.observations} - {"vector"}
    readable = set(getattr(registry.find("backbone", str(chosen.get("name"))), "reads", ())) - {"vector"}
    lacks_its_images = readable == {"image"} and "image" not in observed  # Its constructor says so.
    if len(readable) != 1 or readable == observed or lacks_its_images:
        return chosen
    if readable.isdisjoint(observed):
        typed.refuse_unused({"backbone": f"the backbone {chosen['name']!r} reads point clouds, and none is observed"})

    by_kind = {kind: chosen if kind in readable else dict(SMALL_BACKBONES[kind]) for kind in sorted(observed)}
    names = " and ".join(f"`{backbone['name']}` for {kind}s" for kind, backbone in by_kind.items())
    log.info("To fit what is observed, the backbone is %s.", names or "`state`")
    if len(by_kind) > 1:
        return {"name": "mixed", **{f"{kind}_backbone": backbone for kind, backbone in by_kind.items()}}
    return next(iter(by_kind.values()), {"name": "state"})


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
    if "outline_past" in config.get("denoiser", {}) and "denoiser.outline_past" not in typed:
        config["denoiser"] = {**config["denoiser"], "outline_past": source["denoiser"].get("outline_past")}


def _with_current_identity(config: dict[str, Any]) -> dict[str, Any]:
    """Add the digest that any frozen backbone's source has now, so that a change to its weights is noticed."""
    backbone = config["backbone"]
    if "identity" in backbone:
        backbone["identity"]["sha256"] = identify(backbone["source"], backbone["identity"]["revision"])["sha256"]
    return config
