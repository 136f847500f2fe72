"""A job's model: built from the settings, then given its first weights and statistics."""

import logging
from importlib.resources import files
from typing import Any

import torch
import yaml

from pfp.core import local_paths
from pfp.core.errors import PfpError
from pfp.core.registry import find, parameters_of
from pfp.core.spec import Spec
from pfp.data.checks.habits import recorded_habits
from pfp.models.model import Model
from pfp.nets.frozen import identify
from pfp.processing.preprocessing import why_not_relative
from pfp.runs import bundle
from pfp.training.job import Job

log = logging.getLogger(__name__)


def _fitting_backbone(chosen: dict[str, Any], spec: Spec) -> dict[str, Any]:
    """The chosen encoder reads its kind of sensor. Where the data has the other kind, that gets its small one."""
    kinds = {item.kind for item in spec.observations} - {"vector"}
    reads = set(getattr(find("backbone", str(chosen.get("name"))), "reads", ())) - {"vector"}
    if len(reads) != 1 or reads == kinds or (reads == {"image"} and "image" not in kinds):
        return chosen
    parts = {kind: chosen if kind in reads else _default_backbone(kind) for kind in sorted(kinds)}
    names = " and ".join(f"`{part['name']}` for {kind}s" for kind, part in parts.items())
    log.info("To fit what is observed, the backbone is %s.", names or "`state`")
    if len(parts) == 2:
        return {"name": "mixed", **{f"{kind}_backbone": part for kind, part in parts.items()}}
    return next(iter(parts.values()), {"name": "state"})


def _default_backbone(kind: str) -> dict[str, Any]:
    return _conf_file("backbone/pointnet" if kind == "cloud" else "backbone/cnn")


def _conf_file(name: str) -> dict[str, Any]:
    return yaml.safe_load(files("pfp.conf").joinpath(f"{name}.yaml").read_text(encoding="utf-8"))


def _drop_policy_keys(config: dict[str, Any], takes: list[str]) -> None:
    """Every model is offered the keys of conf/policy.yaml, and a world model has no use for most."""
    for key, default in _conf_file("policy").items():
        if key not in takes and config.pop(key) != default:
            raise PfpError(f"model.{key} is for policies, and this is a world model.")


def _model_config(job: Job) -> dict[str, Any]:
    """The model's keywords, with what the settings leave open filled in."""
    if job.begun:
        return _with_current_identity(local_paths.restore(job.begun.description["model"], job.begun.local_paths))
    settings, spec = job.settings, job.spec
    config = {**settings.model, "backbone": _fitting_backbone(dict(settings.backbone), spec)}
    takes = [parameter.name for parameter in parameters_of(find("model", str(config.get("name"))))]
    offered = {"n_action_steps": settings.n_action_steps, "denoiser": settings.denoiser, "planning": settings.planner}
    config.update({name: value for name, value in offered.items() if name in takes})
    if spec.action_group:
        _drop_policy_keys(config, takes)
    if settings.backbone.get("name") == "frozen":
        frozen = config["backbone"].get("image_backbone", config["backbone"])
        frozen["identity"] = identify(str(frozen.get("source")), frozen.get("revision"))
        config["images"] = {**config["images"], "crop": config["images"]["crop"] or 1.0}
    if isinstance(config.get("features"), str):
        config["features"] = {"name": config["features"]}
    if config.get("relative", False) is None:
        reason = why_not_relative(spec)
        config["relative"] = reason is None
        log.info("Positions are %s.", f"absolute: {reason}" if reason else "relative to the agent")
    if job.loaded and job.loaded["model"]["name"] == config["name"]:
        _follow_loaded_weights(config, job.loaded["model"])
    return config


def _follow_loaded_weights(config: dict[str, Any], source: dict[str, Any]) -> None:
    """What pfp would choose by itself is already decided for the weights of `load_path`."""
    if config.get("prediction", False) is None:
        config["prediction"] = source["prediction"]
    if "shared_offsets_past" in config:
        config["shared_offsets_past"] = source.get("shared_offsets_past")
    if "outline_past" in config.get("denoiser", {}):
        config["denoiser"] = {**config["denoiser"], "outline_past": source["denoiser"].get("outline_past")}


def _with_current_identity(config: dict[str, Any]) -> dict[str, Any]:
    """With the digest that any frozen backbone's source has now, so that a change to its weights is noticed."""
    frozen = config["backbone"]
    if "identity" in frozen:
        frozen["identity"]["sha256"] = identify(frozen["source"], frozen["identity"]["revision"])["sha256"]
    return config


def build_model(job: Job) -> Model:
    settings, spec = job.settings, job.spec
    config = _model_config(job)
    data: dict[str, Any] = {
        "fingerprint": job.data.fingerprint,
        "training_episodes": job.data.train.n_episodes,
        "training_steps": len(job.data.train),
    }
    paths: dict[str, str] = {}
    description = bundle.describe(
        spec,
        local_paths.hide(config, "model", paths),
        local_paths.hide(job.task.config(), "task", paths),
        recorded=recorded_habits(job.data.train.labelled(), spec, job.whole_actions),
        reading={key: getattr(settings.dataset, key) for key in ("flip_images", "libero_upside_down", "spikes")},
        data=data,
        ensemble=bool(settings.rollout.ensemble),
        columns=settings.dataset.columns,
        trained_on=sorted(
            {
                part.table.short_digest(spec.action_key, number)
                for part in job.data.train.labelled().parts
                for number in part.episodes
            }
        ),
        weights="ema" if settings.use_ema else "raw",
    )
    torch.manual_seed(settings.seed)  # The Trainer seeds only after the model exists.
    try:
        model = bundle.build_model(description, paths)
    except TypeError as error:
        raise PfpError(
            f"A setting of the model may have the wrong type ({error}). The model is {config}. "
            "PFP_TRACEBACK=1 shows where it failed."
        ) from error
    description["model"].update(model.settled)
    parts = {name: sum(parameter.numel() for parameter in part.parameters()) for name, part in model.named_children()}
    counts = ", ".join(f"{name} {count:,}" for name, count in parts.items() if count)
    log.info("Model: %s with %s parameters (%s)", config["name"], f"{sum(parts.values()):,}", counts)
    return model
