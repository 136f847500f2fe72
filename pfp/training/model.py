"""A job's model: built from the settings, then given its first weights and statistics."""

import logging
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
import yaml

from pfp import bundle
from pfp.errors import PfpError
from pfp.nets.frozen import identify
from pfp.nets.preprocessing import why_not_relative
from pfp.policies.base import Policy
from pfp.registry import find, parameters_of
from pfp.spec import Spec
from pfp.training.drift import changes
from pfp.training.job import Job

log = logging.getLogger(__name__)

_MEANING_OF_WEIGHTS = ("name", "relative", "features", "rotations", "prediction", "noise", "train_steps", "betas")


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
    name = "pointnet" if kind == "cloud" else "cnn"
    return yaml.safe_load(files("pfp.conf").joinpath(f"backbone/{name}.yaml").read_text(encoding="utf-8"))


def build_policy(job: Job) -> Policy:
    settings, spec = job.settings, job.spec
    config = {
        **settings.model,
        "backbone": _fitting_backbone(dict(settings.backbone), spec),
        "n_action_steps": settings.n_action_steps,
    }
    if "denoiser" in [parameter.name for parameter in parameters_of(find("model", str(config.get("name"))))]:
        config["denoiser"] = settings.denoiser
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
    data: dict[str, Any] = {
        "fingerprint": job.data.fingerprint,
        "training_episodes": job.data.train.n_episodes,
        "training_steps": len(job.data.train),
    }
    description = bundle.describe(
        spec,
        config,
        job.task.config(),
        data=data,
        ensemble=bool(settings.rollout.ensemble),
        columns=settings.dataset.columns,
        trained_on=sorted(
            {
                part.table.short_digest(spec.action_key, number)
                for part in job.data.train.parts
                for number in part.episodes
            }
        ),
        weights="ema" if settings.use_ema else "raw",
    )
    torch.manual_seed(settings.seed)  # The Trainer seeds only after the model exists.
    try:
        model = bundle.build_model(description)
    except TypeError as error:
        raise PfpError(
            f"A setting of the model may have the wrong type ({error}). The model is {config}. "
            "PFP_TRACEBACK=1 shows where it failed."
        ) from error
    parts = {name: sum(parameter.numel() for parameter in part.parameters()) for name, part in model.named_children()}
    counts = ", ".join(f"{name} {count:,}" for name, count in parts.items() if count)
    log.info("Model: %s with %s parameters (%s)", config["name"], f"{sum(parts.values()):,}", counts)
    return model


def initialize(model: Policy, job: Job) -> list[str]:
    """Fit a new model's statistics, or take weights and statistics from `load_path`, and return its `trained_on`."""
    if job.settings.load_path is None:
        model.prepare(job.data.train)
        return []
    source = bundle.locate(Path(job.settings.load_path).expanduser())
    description, weights = bundle.read(source)

    def meaning(of: dict[str, Any]) -> dict[str, Any]:
        """What the weights depend on, beyond their shapes."""
        frozen = of["model"]["backbone"].get("identity", {}).get("sha256")
        return {
            "spec": of["spec"],
            "model": {key: of["model"].get(key) for key in _MEANING_OF_WEIGHTS},
            "frozen backbone": frozen,
        }

    if differences := changes(meaning(description), meaning(model.description), free=("spec.control_hz",)):
        raise PfpError("\n".join([f"load_path={source} holds a model with other inputs or outputs:", *differences]))
    bundle.assign_weights(model, weights, source)
    model.preprocessor.widen_ranges(job.data.train)
    log.info(
        "Loaded all %d tensors (%s weights) from %s. The run uses that model's normalisation, not this data's.",
        len(weights),
        description["weights"],
        source,
    )
    return description["trained_on"]
