"""Bundles: a model that stands alone, as `model.safetensors` and `model.json`, with no pickle."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

import pfp
from pfp.core import limits, local_paths
from pfp.core.errors import PfpError, require_choice
from pfp.core.registry import build
from pfp.core.spec import Spec
from pfp.core.storage import read_json, staged, write_json
from pfp.nets.frozen import FrozenNetwork
from pfp.runs.checkpoint import read_checkpoint
from pfp.runs.migrations import FORMAT_VERSION, upgraded
from pfp.tensors.devices import resolve_device

WEIGHTS_FILE, DESCRIPTION_FILE = "model.safetensors", "model.json"
_FROZEN_PREFIX = "frozen/"


def package_versions(packages: Iterable[str] = ()) -> dict[str, str]:
    others = {name: version(name) for name in ("torch", "mosaicml", "numpy", *packages)}
    return {"pfp": pfp.__version__, "python": platform.python_version(), **others}


def describe(spec: Spec, model: Mapping[str, Any], task: Mapping[str, Any], **provenance: Any) -> dict[str, Any]:
    """The contents of `model.json`."""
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
    """The untrained model that `description` describes. It keeps that, and the `paths` that its stand-ins mean."""
    config = local_paths.restore(description["model"], paths)
    limits.check_settings(config, "model")
    with _limited_parameters():
        model = build("model", config, Spec.from_json(description["spec"]), allow=allow)
    model.description = description
    model.local_paths = dict(paths)
    return model


@contextmanager
def _limited_parameters() -> Iterator[None]:
    """Refuses each as it is registered, which is before its memory is written to."""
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


def task_config(model: Any) -> dict[str, Any]:
    """What builds the model's task again."""
    return local_paths.restore(model.description["task"], model.local_paths)


def _paths_of_its_run(source: Path, description: Mapping[str, Any]) -> dict[str, str]:
    """Empty for a bundle that has left its run's folder."""
    for folder in source.absolute().parents[:2]:
        with suppress(PfpError):
            record = upgraded("run", read_json(folder / "run.json"), folder / "run.json")
            if record["wandb_id"] == description["run_id"]:
                return record["local_paths"]
    return read_checkpoint(source).run["local_paths"] if source.is_file() else {}


def _frozen_network(model: Any) -> FrozenNetwork | None:
    network = getattr(getattr(model, "backbone", None), "network", None)
    return network if isinstance(network, FrozenNetwork) else None


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def model_hash(model: Any) -> str:
    """Identifies what a model does: its spec, settings and weights."""
    description = model.description
    # Without the fields that a migration added, so that stored results and exports still name their model.
    spec = {name: value for name, value in description["spec"].items() if name not in description["unhashed"]}
    settings = json.dumps([spec, description["model"]], sort_keys=True)
    return hashlib.sha256((settings + weights_digest(model.state_dict())).encode()).hexdigest()[:16]


def save(model: Any, folder: Path, embed_backbone: bool = True, **notes: Any) -> None:
    """Write `model` as a bundle, or replace the bundle that the same run left in `folder`.

    Whatever changes during a run, `notes` included, is in the weights file, so one rename replaces the bundle.
    """
    network = _frozen_network(model) if embed_backbone else None
    frozen = {_FROZEN_PREFIX + name: tensor for name, tensor in network.weights().items()} if network else {}
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in {**model.state_dict(), **frozen}.items()}
    header = {"pfp": json.dumps({**notes, "sha256": weights_digest(weights)})}

    def write_into(target: Path) -> None:
        with staged(target / WEIGHTS_FILE) as partial:
            try:
                save_file(weights, partial, header)
            except SafetensorError as error:
                raise OSError(f"Cannot write {folder / WEIGHTS_FILE}: {error}") from error
            partial.chmod(target.stat().st_mode & 0o666)  # safetensors makes it private to its owner.
        write_json(target / DESCRIPTION_FILE, model.description)

    if folder.exists():
        write_into(folder)
    else:
        with staged(folder) as partial_folder:
            write_into(partial_folder)


def read_notes(folder: Path) -> dict[str, Any]:
    """The `notes` that a bundle was saved with."""
    return _read_weights(folder / WEIGHTS_FILE, tensors=False)[1]


def locate(path: Path, which: str = "final") -> Path:
    """The bundle or Composer checkpoint that `path` means; in a run folder, the bundle called `which`."""
    require_choice("which", which, ("final", "best"))
    if path.name in (WEIGHTS_FILE, DESCRIPTION_FILE):
        return path.parent
    if path.is_file() or (path / DESCRIPTION_FILE).exists() or (path / WEIGHTS_FILE).exists():
        return path
    if (path / which).is_dir():
        return path / which
    if not path.exists():
        raise PfpError(f"There is no run, bundle or checkpoint at {path.absolute()}.")
    others = [item.name for item in (path / "final", path / "best", *sorted(path.glob("*.pt"))) if item.exists()]
    hint = f"It has {', '.join(others)}: name one of those, or finish the run." if others else "Is it a run folder?"
    raise PfpError(f"{path} holds no {which}/ bundle. {hint}")


def read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The description and weights in a bundle or a Composer checkpoint."""
    if path.is_file():
        checkpoint = read_checkpoint(path)
        description, weights = checkpoint.description, checkpoint.weights
    else:
        description = upgraded("bundle", read_json(path / DESCRIPTION_FILE), path / DESCRIPTION_FILE)
        weights, notes = _read_weights(path / WEIGHTS_FILE)
        if "sha256" in notes and notes["sha256"] != weights_digest(weights):
            raise PfpError(f"{path / WEIGHTS_FILE} is damaged: its tensors do not match their checksum.")
    return description, weights


def _read_weights(file: Path, tensors: bool = True) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(file, framework="pt") as stored:
            names = stored.keys() if tensors else []
            return {name: stored.get_tensor(name) for name in names}, json.loads(
                (stored.metadata() or {}).get("pfp", "{}")
            )
    except (OSError, SafetensorError, ValueError) as error:
        raise PfpError(f"{file} is missing, cut off or damaged: {error}") from error


def step_of(source: Path) -> int | None:
    """At which the weights in a bundle or checkpoint were saved."""
    return read_checkpoint(source).step if source.is_file() else read_notes(source).get("step")


def assign_weights(model: Any, weights: Mapping[str, Tensor], source: Path) -> None:
    """Load every tensor of `model`, or refuse."""
    frozen = {
        name.removeprefix(_FROZEN_PREFIX): own for name, own in weights.items() if name.startswith(_FROZEN_PREFIX)
    }
    if frozen and (network := _frozen_network(model)):
        network.assign(frozen)
        weights = {name: own for name, own in weights.items() if not name.startswith(_FROZEN_PREFIX)}
    expected = model.state_dict()
    problems = [f"{name} is missing" for name in expected if name not in weights]
    problems += [f"{name} is not part of the model" for name in weights if name not in expected]
    problems += [
        f"{name} has shape {tuple(weights[name].shape)}, expected {tuple(tensor.shape)}"
        for name, tensor in expected.items()
        if name in weights and weights[name].shape != tensor.shape
    ]
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        file = source if source.is_file() else source / WEIGHTS_FILE
        raise PfpError(f"{file} does not fit the model: {'; '.join(problems[:3])}{more}.")
    model.load_state_dict(weights)


def load(
    path: str | os.PathLike[str],
    device: str = "cpu",
    *,
    which: str = "final",
    settings: Mapping[str, Any] | None = None,
    allow: Mapping[str, type] | None = None,
) -> Any:
    """Load a model, ready to act, from a run folder, a bundle or one of a run's Composer checkpoints.

    `which` is `final` or `best`, for a run folder. `settings` changes those of the model's settings that need no
    retraining, such as `steps`. `allow` maps names to the caller's own classes, which the bundle may then build.
    """
    target = resolve_device(device)
    source = locate(Path(path).expanduser(), which)
    description, weights = read(source)
    try:
        description["model"].update(settings or {})
        with torch.random.fork_rng(devices=[]):  # Initial weights would use up the caller's random numbers.
            model = build_model(description, _paths_of_its_run(source, description), allow)
    except (KeyError, TypeError, AttributeError) as error:
        raise PfpError(
            f"The model's description in {source} is malformed ({type(error).__name__}: {error})."
        ) from error
    for name in settings or {}:
        require_choice("A setting that can change after training", name, model.adjustable_settings)
    assign_weights(model, weights, source)
    if network := _frozen_network(model):
        is_embedded = any(name.startswith(_FROZEN_PREFIX) for name in weights)
        if local_paths.is_stand_in(network.source) and not is_embedded:
            raise PfpError(
                f"{source} lacks its frozen backbone, which came from a local folder that only its run's folder names. "
                "Load it from there. To share it, delete final/ and repeat the training command with "
                "bundle.embed_backbone=true."
            )
        network.weights()  # Any download is now, not at a robot's first step.
    return model.to(target).eval()
