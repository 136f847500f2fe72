"""A new run's first weights and statistics: fitted, or taken from `load_path`."""

import logging
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError, require_choice
from pfp.core.spec import Spec
from pfp.models.model import Model
from pfp.runs import bundle
from pfp.runs.drift import changes, is_under
from pfp.training.job import Job

log = logging.getLogger(__name__)

_MEANING_OF_WEIGHTS = (
    *("name", "relative", "features", "rotations", "prediction", "noise", "train_steps", "betas"),
    *("use_predictor", "use_decoder", "join", "standardize"),
)
# For each word of `reinitialize`, the keys of `_meaning` that it frees.
_FREED = {
    "actions": (
        "model.relative",
        "spec.action_key",
        "spec.action_size",
        "spec.action_layout",
        "spec.action_offsets",
        "spec.future_offsets",
        "spec.predicted_steps",
    ),
    "cameras": ("spec.cameras",),
    "state": ("spec.vectors", "spec.state_key", "spec.state_layout", "model.relative", "model.features"),
    "predictor": ("model.use_predictor",),
    "decoder": ("model.use_decoder",),
}


def _meaning(description: dict[str, Any]) -> dict[str, Any]:
    """What the weights depend on, beyond their shapes."""
    spec = Spec.from_json(description["spec"]).to_json()
    observations = spec.pop("observations")
    for name, kind in {"vectors": "vector", "clouds": "cloud", "cameras": "image"}.items():
        own = [item for item in observations if item["kind"] == kind]
        spec[name] = own if kind == "cloud" else [f"{item['key']} {tuple(item['shape'])}" for item in own]
    spec["predicted_steps"] = len(spec["action_offsets"]), len(spec["future_offsets"])
    return {
        "spec": spec,
        "model": {key: description["model"].get(key) for key in _MEANING_OF_WEIGHTS},
        "frozen backbone": description["model"]["backbone"].get("identity", {}).get("sha256"),
    }


def initialize(model: Model, job: Job) -> list[str]:
    """Returns the digests of the episodes that the loaded weights were trained on."""
    anew = job.settings.reinitialize or []
    for name in anew:
        require_choice("With this model, a part to reinitialize", name, model.replaceable)
    if job.settings.load_path is None:
        if model.lacks_weights:
            raise PfpError(model.lacks_weights)
        model.prepare(job.data.train)
        return []
    source = bundle.locate(Path(job.settings.load_path).expanduser())
    description, weights = bundle.read(source)
    free = ["spec.control_hz", *(key for name in anew for key in _FREED[name])]
    if job.settings.dataset.action_offset is None:  # It follows from how each dataset was stored.
        free += ["spec.action_offsets", "spec.future_offsets"]
    if model.spec.action_parts.positions and "actions" not in anew:  # It sets what the targets are measured from.
        free = [key for key in free if key != "model.relative"]
    if model.spec.action_group and job.settings.model["decoder"].get("source") and "decoder" not in anew:
        raise PfpError("With load_path, model.decoder.source needs reinitialize=[decoder].")
    if differences := changes(_meaning(description), _meaning(model.description), free):
        keys = [line.strip().partition(":")[0] for line in differences]
        needed = [
            name for name in model.replaceable if name in anew or any(is_under(key, _FREED[name]) for key in keys)
        ]
        hint = [f"To train those parts anew, pass reinitialize=[{','.join(needed)}]."] * (set(needed) != set(anew))
        if "spec.action_layout" in keys and job.settings.dataset.find_angles:
            hint.append("If angles wrap only in this data, dataset.find_angles=false learns them as plain numbers.")
        if "spec.cameras" in keys:
            hint.append(
                f"To observe what it did, pass obs_keys=[{','.join(Spec.from_json(description['spec']).keys)}]."
            )
        raise PfpError(
            "\n".join([f"load_path={source} holds a model with other inputs or outputs:", *differences, *hint])
        )
    prefixes = tuple(prefix for name in anew for prefix in model.replaceable[name])
    kept = {name: tensor for name, tensor in weights.items() if not name.startswith(prefixes)}
    if anew:
        model.prepare(job.data.train)
    new = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(prefixes)}
    bundle.assign_weights(model, {**kept, **new}, source)
    model.adapt_to(job.data.train)
    if anew:
        log.info("Loaded %d tensors from %s. New are the %d of: %s.", len(kept), source, len(new), ", ".join(anew))
    else:
        log.info(
            "Loaded all %d tensors (%s weights) from %s. The run uses that model's normalisation where it fits.",
            *(len(weights), description["weights"], source),
        )
    return description["trained_on"]
