"""Bundles: a model that stands alone, as `model.safetensors` and `model.json`, with no pickle."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from pfp.core.description import Description
from pfp.core.errors import PfpError, require_choice
from pfp.core.storage import read_json, staged, write_json
from pfp.nets.frozen_weights import FrozenWeights, frozen_parts, weights_digest
from pfp.runs.checkpoint import read_checkpoint
from pfp.runs.description import DescribedModule, checked_description
from pfp.runs.folder import BUNDLE_FILES
from pfp.runs.foreign import find_foreign, foreign_reader, is_foreign

DESCRIPTION_FILE, WEIGHTS_FILE = BUNDLE_FILES
FROZEN_PREFIX = "frozen/"  # Before the name of each tensor of an embedded frozen network.
_LISTED_PROBLEMS = 3


def frozen_by_prefix(model: nn.Module) -> dict[str, FrozenWeights]:
    """Return the model's frozen networks, each by what a bundle puts before its tensors' names."""
    parts = frozen_parts(model)
    return {FROZEN_PREFIX + (f"{path}/" if len(parts) > 1 else ""): part for path, part in parts.items()}


def model_hash(model: DescribedModule) -> str:
    """Identify what a model does: its spec, settings and weights."""
    description = model.description
    # Without the fields that a migration added, so that stored results and exports still name their model.
    unhashed = description["unhashed"]
    spec = {name: value for name, value in description["spec"].items() if name not in unhashed}
    keywords = _without(description["model"], unhashed, "model.")
    settings = json.dumps([spec, keywords], sort_keys=True)
    return hashlib.sha256((settings + weights_digest(model.state_dict())).encode()).hexdigest()[:16]


def _without(settings: dict[str, Any], keys: list[str], prefix: str) -> dict[str, Any]:
    """Leave the dotted `keys` out of nested settings."""
    return {
        name: _without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in settings.items()
        if f"{prefix}{name}" not in keys
    }


def save(model: DescribedModule, folder: Path, embed_backbone: bool = True, **notes: Any) -> None:
    """Write `model` as a bundle, or replace the bundle that the same run left in `folder`.

    Whatever changes during a run, `notes` included, is in the weights file, so one rename replaces the bundle.
    """
    tensors = dict(model.state_dict())
    for prefix, network in frozen_by_prefix(model).items() if embed_backbone else ():
        tensors.update({prefix + name: tensor for name, tensor in network.weights().items()})
    weights = _untied({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})
    header = {"pfp": json.dumps({**notes, "sha256": weights_digest(weights)})}

    def write_into(target: Path) -> None:
        with staged(target / WEIGHTS_FILE) as partial:
            try:
                save_file(weights, partial, header)
            except SafetensorError as error:
                raise OSError(f"Cannot write {folder / WEIGHTS_FILE}: {error}") from error
            partial.chmod(target.stat().st_mode & 0o666)  # safetensors makes it private to its owner.
        write_json(target / DESCRIPTION_FILE, dict(model.description))

    if folder.exists():
        write_into(folder)
    else:
        with staged(folder) as partial_folder:
            write_into(partial_folder)


def _untied(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as a language model's input and output embeddings do."""
    users = Counter(tensor.untyped_storage().data_ptr() for tensor in weights.values())
    return {
        name: tensor.clone() if users[tensor.untyped_storage().data_ptr()] > 1 else tensor
        for name, tensor in weights.items()
    }


def locate(path: Path, which: str = "final") -> Path:
    """Return the bundle or Composer checkpoint that `path` means. In a run folder, the bundle called `which`."""
    require_choice("which", which, ("final", "best"))
    if path.name in (WEIGHTS_FILE, DESCRIPTION_FILE):
        return path.parent
    if path.suffix.lower() == ".onnx" and path.is_file():
        raise PfpError(
            f"{path} is an export, which only `pfp run` and pfp.ExportedController take. Name the run or the bundle "
            "that it was made from."
        )
    if foreign := find_foreign(path):
        return foreign
    if path.is_file() or (path / DESCRIPTION_FILE).exists() or (path / WEIGHTS_FILE).exists():
        return path
    if (path / which).is_dir():
        return path / which
    if not path.exists():
        raise PfpError(f"There is no run, bundle or checkpoint at {path.absolute()}.")

    candidates = [path / "final", path / "best", *sorted(path.glob("*.pt"))]
    others = [candidate.name for candidate in candidates if candidate.exists()]
    hint = f"It has {', '.join(others)}: name one of those, or finish the run." if others else "Is it a run folder?"
    raise PfpError(f"{path} holds no {which}/ bundle. {hint}")


def read(path: Path) -> tuple[Description, dict[str, Tensor]]:
    """Return the description and the weights in a bundle, a Composer checkpoint or one of LeRobot's."""
    if path.is_file():
        checkpoint = read_checkpoint(path)
        return checkpoint.description, checkpoint.weights
    if is_foreign(path):
        return foreign_reader().describe(path)[0], foreign_reader().read_weights(path)

    description = checked_description(read_json(path / DESCRIPTION_FILE), path / DESCRIPTION_FILE)
    weights, notes = _read_weights_file(path / WEIGHTS_FILE)
    if "sha256" in notes and notes["sha256"] != weights_digest(weights):
        raise PfpError(f"{path / WEIGHTS_FILE} is damaged: its tensors do not match their checksum.")
    return description, weights


def read_notes(folder: Path) -> dict[str, Any]:
    """Return the `notes` that a bundle was saved with."""
    _, notes = _read_weights_file(folder / WEIGHTS_FILE, with_tensors=False)
    return notes


def _read_weights_file(file: Path, with_tensors: bool = True) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(file, framework="pt") as stored:
            notes = json.loads((stored.metadata() or {}).get("pfp", "{}"))
            names = stored.keys() if with_tensors else []
            return {name: stored.get_tensor(name) for name in names}, notes
    except (OSError, SafetensorError, ValueError) as error:
        raise PfpError(f"{file} is missing, cut off or damaged: {error}") from error


def step_of(source: Path) -> int | None:
    """Return the step at which the weights in a bundle or checkpoint were saved."""
    if is_foreign(source):
        return None
    return read_checkpoint(source).step if source.is_file() else read_notes(source).get("step")


def is_best(source: Path) -> bool:
    """Tell whether these weights are a run's `best/`, which its own evaluations chose."""
    return source.is_dir() and not is_foreign(source) and "metric" in read_notes(source)


def assign_weights(model: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    """Load every tensor of `model` from the `weights` that were read from `source`, or refuse."""
    for prefix, network in frozen_by_prefix(model).items():
        embedded = {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
        if embedded:
            network.assign(embedded)
            weights = {name: tensor for name, tensor in weights.items() if not name.startswith(prefix)}

    expected = model.state_dict()
    problems = [f"{name} is missing" for name in expected if name not in weights]
    problems += [f"{name} is not part of the model" for name in weights if name not in expected]
    for name, tensor in expected.items():
        if name in weights and weights[name].shape != tensor.shape:
            problems.append(f"{name} has shape {tuple(weights[name].shape)}, expected {tuple(tensor.shape)}")
    if problems:
        unlisted = len(problems) - _LISTED_PROBLEMS
        more = f"; and {unlisted} more" if unlisted > 0 else ""
        file = source if source.is_file() else source / WEIGHTS_FILE
        raise PfpError(f"{file} does not fit the model: {'; '.join(problems[:_LISTED_PROBLEMS])}{more}.")
    model.load_state_dict(weights)
