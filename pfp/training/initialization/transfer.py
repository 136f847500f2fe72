"""Carrying a policy's weights over to one with other joints or cameras, by what each of them stands for."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pfp.core import registry
from pfp.core.description import Description
from pfp.core.errors import PfpError
from pfp.models.model import Model
from pfp.models.policy import Policy
from pfp.nets.labels import Labels, TensorLabels
from pfp.runs.description import build_model
from pfp.training.initialization.unlabelled_tensors import label_by_shape

log = logging.getLogger(__name__)

_KEPT = "Kept"
_PARTLY_KEPT = "Kept, but for the entries of what is new"
_NEW = "New"


@dataclass(frozen=True)
class Transfer:
    """`weights` is the new model's state dict, and `report` tells the user where its tensors came from."""

    weights: dict[str, Tensor]
    report: str


def transferred(model: Model, loaded: Description, weights: Mapping[str, Tensor], parts: Collection[str]) -> Transfer:
    """Lay the `loaded` model's `weights` over the first ones of `model`, wherever they mean the same.

    A tensor that should be the same in both and is not stays as it was loaded, for `assign_weights` to refuse.
    """
    if "cameras" not in parts and _backbones(loaded) != _backbones(model.description):
        raise PfpError(
            f"The model at load_path has the backbone {_backbones(loaded)}, and this run has "
            f"{_backbones(model.description)}. To train that anew, pass reinitialize=[{','.join([*parts, 'cameras'])}]."
        )
    with torch.random.fork_rng(devices=[]):
        old_model = build_model(loaded, model.local_paths)
        old = _labels_of(old_model, parts)
        new = _labels_of(model, parts)
    assert isinstance(model, Policy)
    if model.narrow_denoiser_advice and not old_model.narrow_denoiser_advice:
        log.warning("The denoiser is too narrow to pass on the noise of this chunk. %s", model.narrow_denoiser_advice)
    old_names = {old.identities.get(name, name): name for name in weights}

    first_weights = model.state_dict()
    result = {name: tensor for name, tensor in weights.items() if name not in old.identities}
    kept_entries = dict.fromkeys(first_weights, 0)
    for name, first in first_weights.items():
        old_name = old_names.get(new.identities.get(name, name))
        if old_name is not None:
            axes = {axis: (old.axes[old_name][axis], labels) for axis, labels in new.axes.get(name, {}).items()}
            result[name], kept_entries[name] = _merged(weights[old_name], first, axes)
        elif name in new.identities or name in old.identities:
            result[name] = first
    lines = [*_tensor_lines(model, kept_entries), *_sensor_lines(old, new)]
    if "cameras" in parts and not model.spec.sensors:
        lines.append("  No sensor is observed. To read the data's cameras, if it has any, choose a backbone for them.")
    return Transfer(result, "\n".join(lines))


def _backbones(description: Description) -> str:
    components = registry.components_in("model", description["model"])
    return " and ".join(repr(settings["name"]) for group, settings in components if group == "backbone")


def _labels_of(model: Model, parts: Collection[str]) -> TensorLabels:
    if not isinstance(model, Policy):
        raise PfpError(f"A {type(model).__name__} is no policy, so each ReplaceablePart must name its tensors.")
    is_relative = bool(model.description["model"].get("relative"))
    labels = TensorLabels(model, model.preprocessor.output_spec, is_relative, parts)
    model.label_tensors(labels)
    tensors = model.state_dict()
    for name, axes in labels.axes.items():
        for axis, entries in axes.items():
            if len(entries) != tensors[name].shape[axis]:
                raise PfpError(
                    f"{type(model).__name__}.label_tensors gives {len(entries)} labels for axis {axis} of {name}, "
                    f"whose shape is {tuple(tensors[name].shape)}. A plug-in that changes a layer's inputs must "
                    "override that method."
                )
    if model.has_unlabelled_layers:
        label_by_shape(model, labels, parts)
    return labels


def _merged(old: Tensor, first: Tensor, axes: Mapping[int, tuple[Labels, Labels]]) -> tuple[Tensor, int]:
    """Return `first` with the entries of `old` whose labels, old and new by axis, are equal. Count those too."""
    other_axes = [axis for axis in range(first.ndim) if axis not in axes]
    if old.ndim != first.ndim or any(old.shape[axis] != first.shape[axis] for axis in other_axes):
        return old, 0
    is_kept = torch.ones((), dtype=torch.bool)
    for axis, (old_labels, labels) in axes.items():
        place_of = {label: place for place, label in enumerate(old_labels)}
        places = torch.tensor([place_of.get(label, -1) for label in labels])
        old = old.index_select(axis, places.clamp(min=0))
        is_kept = is_kept & (places >= 0).reshape(-1, *[1] * (first.ndim - axis - 1))
    return torch.where(is_kept, old, first.cpu()), int(is_kept.expand_as(first).sum())


def _tensor_lines(model: Model, kept_entries: Mapping[str, int]) -> list[str]:
    """List the largest modules that are wholly kept or wholly new, and the tensors that are neither."""
    fates = {}
    for name, tensor in model.state_dict().items():
        if tensor.numel():
            fates[name] = {0: _NEW, tensor.numel(): _KEPT}.get(kept_entries[name], _PARTLY_KEPT)
    fates_under = defaultdict(set)
    for name, fate in fates.items():
        for path in _paths_to(name):
            fates_under[path].add(fate)

    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    kept = sum(kept_entries.get(name, size) for name, size in sizes.items())  # Frozen ones are in no state dict.
    lines = [f"  {kept:,} of {sum(sizes.values()):,} parameters are kept."]
    for fate in (_NEW, _PARTLY_KEPT, _KEPT):
        names = [name for name in fates if fates[name] == fate]
        modules = dict.fromkeys(next(path for path in _paths_to(name) if fates_under[path] == {fate}) for name in names)
        if fate == _KEPT:  # The layers between those above would fill a page.
            modules = dict.fromkeys(
                path if fates_under[path] == {fate} else f"the rest of {path}"
                for path in (name.partition(".")[0] for name in names)
            )
        if modules:
            lines.append(f"  {fate}: {', '.join(modules)}")
    return lines


def _paths_to(name: str) -> list[str]:
    """Turn `a.b.c` into `a`, `a.b` and `a.b.c`."""
    words = name.split(".")
    return [".".join(words[: count + 1]) for count in range(len(words))]


def _sensor_lines(old: TensorLabels, new: TensorLabels) -> list[str]:
    before = {old.sensor(sensor): sensor.key for sensor in old.spec.sensors}
    after = {new.sensor(sensor): sensor.key for sensor in new.spec.sensors}
    groups = {
        "Sensors taken to be the same, by their names": [key for sensor, key in after.items() if sensor in before],
        "New sensors": [key for sensor, key in after.items() if sensor not in before],
        "Sensors that are left out": [key for key in before.values() if key not in after.values()],
    }
    return [f"  {heading}: {', '.join(keys)}" for heading, keys in groups.items() if keys]
