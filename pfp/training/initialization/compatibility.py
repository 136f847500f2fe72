"""How the inputs and outputs of a new model differ from those that the weights at `load_path` were trained for."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pfp.core.config_keys import is_under
from pfp.core.description import Description
from pfp.core.spec import Spec
from pfp.data.earlier_training import other_names_error
from pfp.models.model import Model
from pfp.runs.drift import changed_keys, changes

_SHARED_WEIGHT_SETTINGS = ("name", "relative", "features")  # Beside those that the model declares.


@dataclass(frozen=True)
class Difference:
    """`key` is as in `ReplaceablePart.frees`, and `line` words it for a message."""

    key: str
    line: str


def differences(model: Model, loaded: Description, new_parts: Collection[str], by_position: bool) -> list[Difference]:
    """List what would change the meaning of kept weights, though their shapes may fit.

    With `by_position`, joints are taken in their order, whatever their names.
    """
    free = ["spec.control_hz", "spec.earlier_actions"]
    free += [key for name in new_parts for key in model.declaration.parts[name].frees]
    free += ["spec.action_offsets", "spec.future_offsets"]  # They follow from how each dataset was stored.
    if model.spec.action_parts.positions and "spec.action_layout" not in free:
        free = [key for key in free if key != "model.relative"]  # It sets what the kept targets are measured from.

    settings = [*_SHARED_WEIGHT_SETTINGS, *model.declaration.weight_settings]
    old = _meaning_of_weights(loaded, settings)
    new = _meaning_of_weights(model.description, settings)
    found = list(map(Difference, changed_keys(old, new, free), changes(old, new, free)))
    other_joints = () if by_position else _other_joints(model, loaded)
    return found + [difference for difference in other_joints if not is_under(difference.key, free)]


def _other_joints(model: Model, loaded: Description) -> Iterator[Difference]:
    for key, names in model.description["names"].items():
        trained = loaded["names"].get(key, names)
        if names == trained:
            continue
        line = f"  {other_names_error(key, names, trained)}"
        if len(names) != len(trained) and not set(trained) < set(names):  # It has no advice for another robot.
            line = f"  {key}: was [{', '.join(trained)}], is now [{', '.join(names)}]"
        if key == model.spec.action_key:
            yield Difference("spec.action_size", line)
        if key in model.spec.keys:  # A future state may be the target too.
            yield Difference("spec.vectors", line)


def _meaning_of_weights(description: Description, settings: Sequence[str]) -> dict[str, Any]:
    """Return what the weights depend on, beyond their shapes, as a config whose keys a message can name."""
    spec = Spec.from_json(description["spec"])
    fields = spec.to_json()
    observations = fields.pop("observations")
    fields.pop("pads_actions", None)
    fields["language"] = spec.language and description["model"]["language"]["encoder"]
    fields["vectors"] = [f"{vector.key} {vector.shape}" for vector in spec.vectors]
    fields["cameras"] = [f"{image.key} {image.shape}" for image in spec.of_kind("image")]
    fields["depths"] = [f"{depth.key} {depth.shape} as {depth.batch_shape}" for depth in spec.of_kind("depth")]
    fields["clouds"] = [observation for observation in observations if observation["kind"] == "cloud"]
    for stored, cloud in zip(fields["clouds"], spec.of_kind("cloud"), strict=True):
        # Another camera gives the same points, as long as they are in the same frame.
        stored.pop("depth_camera", None)
        stored["in_camera_frame"] = cloud.is_in_camera_frame
    fields["predicted_steps"] = (len(spec.action_offsets), len(spec.future_offsets))
    return {
        "spec": fields,
        "model": {key: description["model"].get(key) for key in settings},
        "frozen backbone": frozen_digest(description),
    }


def frozen_digest(description: Description) -> str | None:
    """Return the digest of a frozen backbone's weights, if the model has one."""
    return description["model"].get("backbone", {}).get("identity", {}).get("sha256")
