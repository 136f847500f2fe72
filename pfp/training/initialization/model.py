"""Building a job's untrained model, with the description that its bundles will store."""

import logging
from dataclasses import asdict
from typing import Any

import torch

from pfp.core import local_paths, registry
from pfp.core.description import OPTIMIZATION_KEYS, Description
from pfp.core.errors import PfpError
from pfp.data.checks.sensor_stats import recorded_stats
from pfp.data.frame_storage import with_exact_frames
from pfp.models.model import Model
from pfp.nets.backbones.frozen import FrozenEncoder
from pfp.nets.frozen_weights import frozen_parts
from pfp.runs import description as descriptions
from pfp.runs.migrations import FORMAT_VERSION
from pfp.training.dataloading.cached_features import tables_of
from pfp.training.initialization.model_config import new_model_config, stored_model_config
from pfp.training.job import TrainingJob

log = logging.getLogger(__name__)


def build_model(job: TrainingJob) -> Model:
    if job.stored_model:
        config = stored_model_config(job.stored_model)
    else:
        config = new_model_config(job.settings, job.spec, job.declaration, job.typed, job.source_description)
        if job.declaration.has_frozen_encoder or _has_frozen_backbone(config):
            _read_frames_as_recorded(job)
    paths: dict[str, str] = {}
    description = _describe(job, config, paths)

    torch.manual_seed(job.settings.seed)  # The Trainer seeds only after the model exists.
    try:
        model = descriptions.build_model(description, paths)
    except TypeError as error:
        raise PfpError(
            f"A setting of the model may have the wrong type ({error}). The model is {config}. "
            "PFP_TRACEBACK=1 shows where it failed."
        ) from error
    description["model"].update(model.resolved_settings)
    if not frozen_parts(model):
        job.typed.refuse_unused({"bundle.embed_backbone": "the model has no frozen weights to leave out"})

    sizes = {name: sum(parameter.numel() for parameter in part.parameters()) for name, part in model.named_children()}
    listing = ", ".join(f"{name} {size:,}" for name, size in sizes.items() if size)
    log.info("Model: %s with %s parameters (%s)", config["name"], f"{sum(sizes.values()):,}", listing)
    return model


def _has_frozen_backbone(config: dict[str, Any]) -> bool:
    backbone = config.get("backbone")
    return bool(backbone and issubclass(registry.find("backbone", str(backbone.get("name"))), FrozenEncoder))


def _read_frames_as_recorded(job: TrainingJob) -> None:
    """A frozen encoder cannot learn to overlook JPEG, which moves its tokens as far as real motion does."""
    job.spec = with_exact_frames(job.spec)
    for table in tables_of(job.data):
        table.read_as_recorded(job.spec.observations)


def _describe(job: TrainingJob, config: dict[str, Any], paths: dict[str, str]) -> Description:
    """Return the description, and fill `paths` with what its stand-ins for local paths mean."""
    dataset = job.settings.dataset
    with_actions = job.data.train.labelled()
    trained_on: set[str] = set()
    for windows in with_actions.parts:
        trained_on.update(windows.table.short_digest(job.spec.action_key, episode) for episode in windows.episodes)
        trained_on.update(windows.table.replayed)

    return Description(
        format_version=FORMAT_VERSION,
        spec=job.spec.to_json(),
        model=local_paths.hide(config, "model", paths),
        task=local_paths.hide(job.task.config(), "task", paths),
        run_id=None,
        unhashed=[],
        plugins=_plugins(job, config),
        recorded=recorded_stats(with_actions, job.spec, job.whole_actions, dataset.cache),
        reading=job.reading,
        data={
            "fingerprint": job.data.fingerprint,
            "training_episodes": job.data.train.n_episodes,
            "training_steps": len(job.data.train),
        },
        ensemble=bool(job.settings.rollout.ensemble),
        columns={name: made_of for name, made_of in dataset.columns.items() if made_of is not None},
        names=job.entry_names,
        data_description=job.data_description.to_json(),
        trained_on=sorted(trained_on),
        optimization={key: value for key, value in asdict(job.settings).items() if key in OPTIMIZATION_KEYS},
        weights="ema" if job.settings.use_ema else "raw",
        versions=descriptions.package_versions(),
    )


def _plugins(job: TrainingJob, config: dict[str, Any]) -> list[str]:
    """List the components that are plug-ins, so that a later built-in of the same name is never taken for one."""
    if job.stored_model:
        return job.stored_model.description["plugins"]

    plugins = [*registry.plugins_in("model", config), *registry.plugins_in("task", job.task.config())]
    if "planning" in config:
        plugins += registry.plugins_in("planner", config["planning"])
    for plugin in plugins:
        group, _, name = plugin.partition("/")
        if name in registry.BUILT_IN[group]:
            log.info("The %s %r is a plug-in's, which goes before pfp's own of that name.", group, name)
    return plugins
