"""Finding which of a plug-in's tensors touch the actions, the state or the cameras, if it does not say.

The model is built again with that part a little larger. What changes its shape then touches the part.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from pfp.models.model import Model
from pfp.nets.labels import TensorLabels
from pfp.runs.description import build_model

_FURTHER_KEY = "one more"


def label_by_shape(model: Model, labels: TensorLabels, parts: Collection[str]) -> None:
    """Tie each tensor whose rows and columns have no labels, as a whole, to those of `parts` that size it."""
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    unlabelled = [name for name in shapes if name not in labels.identities]
    # A plug-in's backbone is already tied to the sensors, but not to the state.
    of_backbone = [name for name in labels.identities if name.startswith("backbone.") and name not in labels.axes]
    meanings = {"actions": labels.actions, "state": labels.state, "cameras": labels.all_sensors}
    for part in (part for part in meanings if part in parts):
        for spec in _larger_specs(model.spec, part):
            larger = _shapes_with(model, spec, part)
            lists = tuple({_list_that_grew(name, shapes) for name in larger if name not in shapes})
            for name in unlabelled + (of_backbone if part == "state" else []):
                if larger.get(name) != shapes[name] or (name in unlabelled and name.startswith(lists)):
                    labels.tie(name, meanings[part])


def _larger_specs(spec: Spec, part: str) -> Iterator[Spec]:
    if part == "actions":
        offsets = (*spec.action_offsets, spec.action_offsets[-1] + spec.stride)
        layout = _widened(spec.action_layout)
        yield replace(spec, action_size=spec.action_size + 1, action_layout=layout, action_offsets=offsets)
    elif part == "state":
        observations = [
            replace(column, shape=(*column.shape[:-1], column.shape[-1] + 1)) if column in spec.vectors else column
            for column in spec.observations
        ]
        observations.append(Observation(_FURTHER_KEY, "vector", (1,)))
        yield replace(spec, observations=tuple(observations), state_layout=_widened(spec.state_layout))
    else:
        for sensor in {sensor.kind: sensor for sensor in spec.sensors}.values():
            yield replace(spec, observations=(*spec.observations, replace(sensor, key=_FURTHER_KEY)))
        if spec.of_kind("image"):
            yield replace(spec, observations=tuple(map(_with_larger_images, spec.observations)))


def _with_larger_images(column: Observation) -> Observation:
    if column.kind != "image":
        return column
    *cameras, height, width, channels = column.shape
    return replace(column, shape=(*cameras, 2 * height, 2 * width, channels))


def _widened(layout: Layout | None) -> Layout | None:
    return Layout.parse([*layout.words(), "other"]) if layout else None


def _shapes_with(model: Model, spec: Spec, part: str) -> dict[str, tuple[int, ...]]:
    description = model.description.copy()
    description["spec"] = spec.to_json()
    try:
        larger = build_model(description, model.local_paths)
    except Exception as error:  # A plug-in's constructor may raise anything.
        raise PfpError(
            f"pfp cannot tell which layers of the model {description['model']['name']!r} belong to {part!r}, because "
            f"it cannot be built with that part larger ({error}). Name their tensors in its Declaration's replaceable."
        ) from error
    return {name: tensor.shape for name, tensor in larger.state_dict().items()}


def _list_that_grew(new_name: str, names: Collection[str]) -> str:
    """Return how the names begin in the module that got this new tensor, such as a list with a network per camera."""
    prefix = new_name
    while prefix and not any(name.startswith(f"{prefix}.") for name in names):
        prefix = prefix.rpartition(".")[0]
    return f"{prefix}." if prefix else new_name
