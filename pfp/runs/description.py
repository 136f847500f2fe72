"""A model's description, which a bundle stores as `model.json`, and building the model and its task from it."""

import platform
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import nn

import pfp
from pfp.core import limits, local_paths, registry
from pfp.core.columns import DataDescription, listed
from pfp.core.description import Description
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.runs.migrations import upgraded
from pfp.runs.model_size import build_within_limits

_LISTED_PROBLEMS = 3


class DescribedModule(nn.Module):
    """A model, as far as its files are concerned.

    Attributes:
        description: What it was built from, which a bundle stores as `model.json`.
        local_paths: What the stand-ins for paths in the description mean on this machine.
    """

    description: Description
    local_paths: Mapping[str, str] = {}


def package_versions(packages: Iterable[str] = ()) -> dict[str, str]:
    versions = {name: version(name) for name in ("torch", "mosaicml", "numpy", *packages)}
    return {"pfp": pfp.__version__, "python": platform.python_version(), **versions}


def checked_description(stored: dict[str, Any], file: Path) -> Description:
    """Bring what was read from `file` up to date, and refuse it if it lacks a field or has one of a wrong type."""
    description = upgraded("bundle", stored, file)
    problems = _problems(Description, description, strict=True)
    if not problems:
        problems = _problems(DataDescription, description["data_description"], strict=False, key="data_description")
        problems += [
            f"{key}.name is no text" for key in ("model", "task") if not isinstance(description[key].get("name"), str)
        ]
        try:
            Spec.from_json(description["spec"])
        except (KeyError, TypeError, AttributeError) as error:
            problems.append(f"spec cannot be read ({type(error).__name__}: {error})")
    if problems:
        raise PfpError(f"The model's description in {file} is malformed: {listed(problems, _LISTED_PROBLEMS)}.")
    return description


def _problems(schema: type, stored: Any, strict: bool, key: str = "") -> list[str]:
    try:
        _validator(schema).validate_python(stored, strict=strict)
    except ValidationError as error:
        problems = []
        for found in error.errors():
            place = ".".join(map(str, [key, *found["loc"]])).lstrip(".")
            is_missing = found["type"] == "missing"
            problems.append(
                f"{place} is missing" if is_missing else f"{place} is {found['input']!r:.40} ({found['msg']})"
            )
        return problems
    return []


_validator = cache(TypeAdapter)


def build_model(description: Description, paths: Mapping[str, str], allow: Mapping[str, type] | None = None) -> Any:
    """Build the untrained model. It keeps its `description`, and the `paths` that the stand-ins in that mean."""
    config = local_paths.restore(description["model"], paths)
    limits.check_settings(config, "model")
    spec = Spec.from_json(description["spec"])
    plugins = description["plugins"]
    model = build_within_limits(lambda: registry.build("model", config, spec, allow=allow, plugins=plugins))
    model.description = description
    model.local_paths = dict(paths)
    return model


def build_task(model: DescribedModule, changes: Mapping[str, Any] | None = None) -> Any:
    """Build the task that `model` was trained in, with some `task.*` keys changed. A `name` may choose another task."""
    changes = changes or {}
    trained_in = local_paths.restore(model.description["task"], model.local_paths)
    if changes.get("name", trained_in["name"]) != trained_in["name"]:
        return registry.build("task", changes)

    # Naming the model's own task again brings that option's blanks, which must not erase what the data settled.
    filled = {key: value for key, value in changes.items() if value not in (None, {})}
    return registry.build("task", {**trained_in, **filled}, plugins=model.description["plugins"])
