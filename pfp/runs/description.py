"""A model's description, which a bundle stores as `model.json`, and building the model and its task from it."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

import pfp
from pfp.core import limits, local_paths, registry
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.runs.migrations import FORMAT_VERSION


def package_versions(packages: Iterable[str] = ()) -> dict[str, str]:
    versions = {name: version(name) for name in ("torch", "mosaicml", "numpy", *packages)}
    return {"pfp": pfp.__version__, "python": platform.python_version(), **versions}


def describe(spec: Spec, model: Mapping[str, Any], task: Mapping[str, Any], **provenance: Any) -> dict[str, Any]:
    """Return the contents of `model.json`, which docs/formats.md explains."""
    return {
        "format_version": FORMAT_VERSION,
        "spec": spec.to_json(),
        "model": model,
        "task": task,
        "run_id": None,
        "unhashed": [],
        **provenance,
        "versions": package_versions(),
    }


def build_model(description: dict[str, Any], paths: Mapping[str, str], allow: Mapping[str, type] | None = None) -> Any:
    """Build the untrained model. It keeps its `description`, and the `paths` that the stand-ins in that mean."""
    config = local_paths.restore(description["model"], paths)
    limits.check_settings(config, "model")
    spec = Spec.from_json(description["spec"])
    with _limited_parameters():
        model = registry.build("model", config, spec, allow=allow, plugins=description["plugins"])
    model.description = description
    model.local_paths = dict(paths)
    return model


@contextmanager
def _limited_parameters() -> Iterator[None]:
    """Refuse a parameter as it is registered, which is before its memory is written to."""
    sizes = []

    def count(module: Any, name: str, parameter: Tensor) -> None:
        sizes.append(parameter.numel())
        if sizes[-1] > limits.PARAMETERS_A_TENSOR or sum(sizes) > limits.PARAMETERS:
            raise PfpError(
                f"The model would have over {sum(sizes):,} parameters, {sizes[-1]:,} of them in one tensor. pfp's "
                f"limits are {limits.PARAMETERS:,} and {limits.PARAMETERS_A_TENSOR:,}. Lower its widths or layers."
            )

    with torch.nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def build_task(model: Any, changes: Mapping[str, Any] | None = None) -> Any:
    """Build the task that `model` was trained in, with some `task.*` keys changed. A `name` may choose another task."""
    changes = changes or {}
    trained_in = local_paths.restore(model.description["task"], model.local_paths)
    if changes.get("name", trained_in["name"]) != trained_in["name"]:
        return registry.build("task", changes)

    # Naming the model's own task again brings that option's blanks, which must not erase what the data settled.
    filled = {key: value for key, value in changes.items() if value not in (None, {})}
    return registry.build("task", {**trained_in, **filled}, plugins=model.description["plugins"])
