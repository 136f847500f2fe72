"""`pfp.load`."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from pfp.core.description import OPTIMIZATION_KEYS, Description
from pfp.core.errors import PfpError, require_choice
from pfp.core.storage import read_json
from pfp.nets.residual import Residual
from pfp.runs import bundle
from pfp.runs.checkpoint import read_checkpoint
from pfp.runs.description import build_model
from pfp.runs.foreign import foreign_reader, is_foreign
from pfp.runs.improvement import last_round
from pfp.runs.migrations import upgraded
from pfp.runs.model_size import build_within_limits
from pfp.runs.remote.fetch import local_copy
from pfp.tensors.devices import resolve_device


def load(
    path: str | os.PathLike[str],
    device: str = "cpu",
    *,
    which: str = "final",
    settings: Mapping[str, Any] | None = None,
    allow: Mapping[str, type] | None = None,
) -> Any:
    """Load a model, ready to act, from a run folder, a bundle, one of a run's Composer checkpoints, or LeRobot's.

    Args:
        path: A path, an address in S3 such as `s3://bucket/prefix/run_name`, or `hf://OWNER/NAME[@REVISION]`.
        which: `final` or `best`, for a run folder.
        settings: New values for those of the model's settings that need no retraining, such as `steps`.
        allow: The caller's own classes by name, which the bundle may then build.
    """
    target_device = resolve_device(device)
    source = bundle.locate(local_copy(path, which), which)
    description, weights = bundle.read(source)
    try:
        _change_settings(description, settings or {})
        with torch.random.fork_rng(devices=[]):  # The initial weights would use up the caller's random numbers.
            model = build_model(description, _local_paths(source, description), allow)
            if sizes := description.get("residual"):
                build_within_limits(lambda: Residual(**sizes)).attach_to(model)
    except (KeyError, TypeError, AttributeError) as error:
        problem = f"{type(error).__name__}: {error}"
        raise PfpError(f"The model's description in {source} is malformed ({problem}).") from error
    for name in settings or {}:
        require_choice("A setting that can change after training", name, model.adjustable_settings)
        if description["model"][name] is None:  # As in a new run, the description says what the model chose.
            description["model"][name] = model.resolved_settings.get(name)
    _load_frozen_from_sources(model, weights, source)
    bundle.assign_weights(model, weights, source)
    return model.to(target_device).eval()


def _change_settings(description: Description, settings: Mapping[str, Any]) -> None:
    """A setting that a migration added counts in the model's hash once it has another value."""
    changed = {f"model.{name}" for name, value in settings.items() if description["model"].get(name) != value}
    description["unhashed"] = [name for name in description["unhashed"] if name not in changed]
    description["model"].update(settings)


def _load_frozen_from_sources(model: torch.nn.Module, weights: Collection[str], source: Path) -> None:
    """Load the frozen networks that are not embedded. Any download is now, not at a robot's first step."""
    for prefix, network in bundle.frozen_by_prefix(model).items():
        if any(name.startswith(prefix) for name in weights):
            continue
        try:
            network.weights()
        except PfpError as error:
            raise PfpError(
                f"{source} lacks its frozen weights. {error}\nLoad it where their source is at hand, from its run's "
                "folder. To share it, delete final/ and repeat the training command with bundle.embed_backbone=true."
            ) from error


def read_description(path: str) -> tuple[Description, dict[str, str]]:
    """Return the description of the model that `load` would load, and the local paths that its stand-ins mean."""
    source = bundle.locate(local_copy(path))
    if is_foreign(source):
        return foreign_reader().describe(source)
    description, _ = bundle.read(source)
    record = _record_of_its_run(source, description)
    if record and description["optimization"] is None:
        description["optimization"] = {key: record["config"][key] for key in OPTIMIZATION_KEYS}
    return description, record.get("local_paths", {})


def _local_paths(source: Path, description: Description) -> dict[str, str]:
    if is_foreign(source):
        return foreign_reader().describe(source)[1]
    return _record_of_its_run(source, description).get("local_paths", {})


def _record_of_its_run(source: Path, description: Description) -> dict[str, Any]:
    """It is empty for a bundle that has left its run's folder."""
    for folder in source.absolute().parents[:2]:
        with suppress(PfpError):
            file = last_round(folder) / "run.json"
            record = upgraded("run", read_json(file), file)
            if record["wandb_id"] == description["run_id"]:
                return record
    return read_checkpoint(source).run if source.is_file() else {}
