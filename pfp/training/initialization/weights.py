"""A new run's first weights and statistics: fitted to its data, or taken from `load_path`."""

import logging
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from pfp.core.config_keys import flatten, typed_list
from pfp.core.description import Description
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.checks.lengths import depth_scale_advice
from pfp.data.sampling.windows import Mixture
from pfp.data.settings import DatasetSettings
from pfp.models.model import Model
from pfp.processing.preprocessing import Preprocessor
from pfp.runs import bundle
from pfp.runs.remote.fetch import local_copy
from pfp.training.initialization.compatibility import differences
from pfp.training.initialization.inherited_settings import require_parts
from pfp.training.initialization.transfer import transferred

log = logging.getLogger(__name__)

# From the loaded model's description and the keys that differ from it, the lines that say what to do.
Advisor = Callable[[Description, Collection[str]], list[str]]


def initialize(
    model: Model,
    windows: Mixture,
    load_path: str | None,
    new_parts: Sequence[str],
    dataset: DatasetSettings,
    advise: Advisor,
) -> list[str]:
    """Give `model` its first state. Return the digests of the episodes that any loaded weights were trained on."""
    parts = model.declaration.parts
    require_parts(model.description["model"]["name"], model.declaration, new_parts)
    if load_path is None:
        if model.lacks_weights:
            raise PfpError(model.lacks_weights)
        model.prepare(windows)
        return []

    settings = flatten({"model": model.description["model"]})
    for name, part in parts.items():
        if part.source_setting and settings.get(part.source_setting) and name not in new_parts:
            raise PfpError(f"With load_path, {part.source_setting} needs reinitialize=[{name}].")

    source = bundle.locate(local_copy(load_path))
    description, weights = bundle.read(source)
    _require_same_meaning(model, description, source, new_parts, dataset, advise)

    prefixes = tuple(prefix for name in new_parts for prefix in parts[name].tensors)
    labelled_parts = [name for name in new_parts if not parts[name].tensors]
    if new_parts:
        model.prepare(windows)
    # Frozen weights come from their sources, as they will when this run continues. Their digests are checked.
    replaced = (*prefixes, bundle.FROZEN_PREFIX)
    kept = {name: tensor for name, tensor in model.adopted(weights).items() if not name.startswith(replaced)}
    new = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(prefixes)}
    transfer = transferred(model, description, kept, labelled_parts) if labelled_parts else None
    bundle.assign_weights(model, {**(transfer.weights if transfer else kept), **new}, source)
    if not dataset.mix_by_position:
        _require_trained_depth_scale(model, windows.labelled())
    model.adapt_to(windows)

    if transfer:
        log.info("From %s, with reinitialize=[%s]:\n%s", source, ",".join(new_parts), transfer.report)
    elif new_parts:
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
    model: Model, loaded: Description, source: Path, new_parts: Sequence[str], dataset: DatasetSettings, advise: Advisor
) -> None:
    """Refuse weights that were trained on other inputs or for other outputs, even if they have the right shapes."""
    found = differences(model, loaded, new_parts, dataset.mix_by_position)
    if not found:
        return

    keys = [difference.key for difference in found]
    hints = advise(loaded, keys)
    if "spec.action_layout" in keys and dataset.find_angles:
        hints.append("If angles wrap only in this data, dataset.find_angles=false learns them as plain numbers.")
    trained_keys = Spec.from_json(loaded["spec"]).keys
    if "spec.cameras" in keys and trained_keys != model.spec.keys:
        hints.append(f"To observe what it did, pass {typed_list('obs_keys', trained_keys)}.")
    heading = f"load_path={source} holds a model with other inputs or outputs:"
    raise PfpError("\n".join([heading, *dict.fromkeys(difference.line for difference in found), *hints]))
