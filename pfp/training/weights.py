"""A new run's first weights and statistics: fitted to its data, or taken from `load_path`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pfp.core.config_keys import flatten, is_under
from pfp.core.description import Description
from pfp.core.errors import PfpError, require_choice
from pfp.core.spec import Spec
from pfp.data.checks.lengths import depth_scale_advice
from pfp.data.earlier_training import other_names_error
from pfp.data.sampling.windows import Mixture
from pfp.data.settings import DatasetSettings
from pfp.models.model import Model
from pfp.processing.preprocessing import Preprocessor
from pfp.runs import bundle
from pfp.runs.drift import changed_keys, changes
from pfp.runs.remote.fetch import local_copy

log = logging.getLogger(__name__)

_SHARED_WEIGHT_SETTINGS = ("name", "relative", "features")  # Beside those that the model declares.


def initialize(
    model: Model, windows: Mixture, load_path: str | None, new_parts: Sequence[str], dataset: DatasetSettings
) -> list[str]:
    """Give `model` its first state. Return the digests of the episodes that any loaded weights were trained on.

    `new_parts` are the words of `reinitialize`.
    """
    replaceable = model.declaration.replaceable
    for name in new_parts:
        require_choice("With this model, a part to reinitialize", name, replaceable)
    if load_path is None:
        if model.lacks_weights:
            raise PfpError(model.lacks_weights)
        model.prepare(windows)
        return []

    settings = flatten({"model": model.description["model"]})
    for name, part in replaceable.items():
        if part.source_setting and settings.get(part.source_setting) and name not in new_parts:
            raise PfpError(f"With load_path, {part.source_setting} needs reinitialize=[{name}].")

    source = bundle.locate(local_copy(load_path))
    description, weights = bundle.read(source)
    _require_same_meaning(model, description, source, new_parts, dataset)

    prefixes = tuple(prefix for name in new_parts for prefix in replaceable[name].tensors)
    if new_parts:
        model.prepare(windows)
    # Frozen weights come from their sources, as they will when this run continues. Their digests are checked.
    replaced = (*prefixes, bundle.FROZEN_PREFIX)
    kept = {name: tensor for name, tensor in weights.items() if not name.startswith(replaced)}
    new = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(prefixes)}
    bundle.assign_weights(model, {**kept, **new}, source)
    if not dataset.mix_by_position:
        _require_trained_depth_scale(model, windows.labelled())
    model.adapt_to(windows)

    if new_parts:
        log.info("Loaded %d tensors from %s. New are the %d of: %s.", len(kept), source, len(new), ", ".join(new_parts))
    else:
        message = "Loaded all %d tensors (%s weights) from %s. The run uses that model's normalisation where it fits."
        log.info(message, len(weights), description["weights"], source)
    return description["trained_on"]


def _require_trained_depth_scale(model: Model, windows: Mixture) -> None:
    """Refuse a cloud from depths in another unit. Its camera's pose and the robot's positions would not follow it."""
    preprocessor = getattr(model, "preprocessor", None)
    if not isinstance(preprocessor, Preprocessor) or not any(cloud.depth_camera for cloud in model.spec.sensors):
        return
    for cloud, ratio in preprocessor.other_units(windows) if len(windows) else ():
        if cloud.depth_camera:
            raise PfpError(
                f"The cloud from {cloud.key!r} is {ratio:.3g} times as large as for the model at load_path. If these "
                f"depths are in another unit, set {depth_scale_advice(cloud, ratio)}. If that size is meant, set "
                "dataset.mix_by_position=true."
            )


def _require_same_meaning(
    model: Model, loaded: Description, source: Path, new_parts: Sequence[str], dataset: DatasetSettings
) -> None:
    """Refuse weights that have the right shapes, but were trained on other inputs or for other outputs."""
    replaceable = model.declaration.replaceable
    free = ["spec.control_hz", "spec.earlier_actions"]
    free += [key for name in new_parts for key in replaceable[name].frees]
    free += ["spec.action_offsets", "spec.future_offsets"]  # They follow from how each dataset was stored.
    if model.spec.action_parts.positions and "spec.action_layout" not in free:
        free = [key for key in free if key != "model.relative"]  # It sets what the kept targets are measured from.

    if not dataset.mix_by_position:
        _require_joints_in_place(model, loaded, free)

    settings = [*_SHARED_WEIGHT_SETTINGS, *model.declaration.weight_settings]
    old = _meaning_of_weights(loaded, settings)
    new = _meaning_of_weights(model.description, settings)
    keys = changed_keys(old, new, free)
    if not keys:
        return

    hints = []
    freeing = [name for name, part in replaceable.items() if any(is_under(key, part.frees) for key in keys)]
    if not set(freeing) <= set(new_parts):
        needed = [name for name in replaceable if name in new_parts or name in freeing]
        hints.append(f"To train those parts anew, pass reinitialize=[{','.join(needed)}].")
    if "spec.action_layout" in keys and dataset.find_angles:
        hints.append("If angles wrap only in this data, dataset.find_angles=false learns them as plain numbers.")
    if "spec.cameras" in keys:
        hints.append(f"To observe what it did, pass obs_keys=[{','.join(Spec.from_json(loaded['spec']).keys)}].")
    heading = f"load_path={source} holds a model with other inputs or outputs:"
    raise PfpError("\n".join([heading, *changes(old, new, free), *hints]))


def _require_joints_in_place(model: Model, loaded: Description, free: Sequence[str]) -> None:
    """Refuse a joint in the place of another that the kept weights know. Another robot's names are taken in order."""
    for key, names in model.description["names"].items():
        trained = loaded["names"].get(key, names)
        is_new = ("spec.action_size" if key == model.spec.action_key else "spec.vectors") in free
        has_moved = any(name in trained and trained.index(name) != names.index(name) for name in names)
        if not is_new and (has_moved or set(trained) < set(names)):
            raise other_names_error(key, names, trained)
        if not is_new and names != trained and len(names) == len(trained):
            log.info("In %r, [%s] take the places of [%s].", key, ", ".join(names), ", ".join(trained))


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
