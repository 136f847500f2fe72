"""A folder that LeRobot saved, read as a bundle. No code or pickle of the folder's is run."""

import hashlib
import io
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from pfp.core import local_paths, registry
from pfp.core.description import Description
from pfp.core.errors import PfpError, require_extra
from pfp.core.spec import Observation, Spec
from pfp.core.storage import read_json
from pfp.core.vocabulary import RAW_TEXT, Vocabulary, as_bytes
from pfp.models.lerobot.configs import Window, config_of, is_ensemble, optimization_of, settings_of, without_settled
from pfp.models.lerobot.declaration import declare, require_lerobot
from pfp.models.lerobot.features import ACTION, ENVIRONMENT, STATE, Features, camera_feature
from pfp.models.lerobot.saved_processors import SavedProcessors
from pfp.runs.description import build_model
from pfp.runs.foreign import ADAPTER_FILE, CONFIG_FILE, bare_description

_EXAMPLE_INSTRUCTION = "Pick up the cube."  # A checkpoint does not say what it was told.
_ADAPTER_CONFIG = "adapter_config.json"
_BASE_KEY = "base_model_name_or_path"
_EMPTY_CAMERA = ".empty_camera_"  # The policy makes these up itself.
# LeRobot lists each `observation.*` of the data as an input. Beside cameras, these read only its two kinds of state.
_WITHOUT_OTHER_VECTORS = ("act", "diffusion", "smolvla", "pi0", "pi05", "multi_task_dit", "xvla")
_USUAL_EMA = {"power": 0.75, "max_decay": 0.9999, "half_life": None}


def describe(folder: Path) -> tuple[Description, dict[str, str]]:
    """Return the description, and the local paths that its stand-ins mean."""
    require_lerobot(f"Opening LeRobot's checkpoint {folder}")
    stored = read_json(folder / CONFIG_FILE)
    if "type" not in stored:
        raise PfpError(f"{folder / CONFIG_FILE} has no `type`, so it is none of LeRobot's policies, nor a bundle.")
    try:
        config = config_of(stored["type"], without_settled(stored))
        window = Window.of(config)
    except (PfpError, KeyError, TypeError, AttributeError) as error:
        raise PfpError(
            f"{folder / CONFIG_FILE} does not describe a LeRobot policy that pfp runs: {error}\n"
            f"If it is not from LeRobot {version('lerobot')}, which is installed, install the version that saved it."
        ) from error
    processors = SavedProcessors(folder)
    try:
        spec = _spec(stored, window, processors)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise PfpError(f"{folder / CONFIG_FILE} does not list a LeRobot policy's features: {error!r}") from error
    model = {
        "name": "lerobot",
        "policy": config.type,
        "settings": settings_of(config),
        "lora": {"rank": None, "alpha": None, "targets": None},
        "base": {"source": None},
        "float32": False,
        "n_action_steps": window.n_action_steps,
        **({"language": {"encoder": RAW_TEXT, "size": 32, "noise": 2.0}} if spec.language else {}),
    }
    paths: dict[str, str] = {}
    # The statistics stand for the data.
    statistics = b"".join(file.read_bytes() for file in sorted(folder.glob("policy_*.safetensors")))
    fingerprint = hashlib.sha256(statistics).hexdigest()[:16]
    task = registry.build("task", {"name": "real"}).config()
    description = bare_description(spec, local_paths.hide(model, "model", paths), task, fingerprint)
    description["ensemble"] = is_ensemble(config)
    description["optimization"] = {**optimization_of(config), "ema": _USUAL_EMA}
    if names := stored.get("action_feature_names"):
        description["names"] = {ACTION: names}
    return description, paths


def _spec(stored: dict[str, Any], window: Window, processors: SavedProcessors) -> Spec:
    """LeRobot leaves the base's inputs in a fine-tuned policy's config. The statistics show which the data had."""
    features = stored["input_features"]
    cameras = [name for name in features if features[name]["type"] == "VISUAL" and _EMPTY_CAMERA not in name]
    if "empty_cameras" in stored:  # Only such a policy trains without some of its cameras.
        cameras = [name for name in cameras if name in processors.statistics] or cameras
    reads_other_vectors = stored["type"] not in _WITHOUT_OTHER_VECTORS
    observations = []
    for name, feature in features.items():
        column = processors.column_of(name)
        if name in cameras:
            observations.append(Observation(column, "image", _image_shape(name, feature)))
        elif feature["type"] != "VISUAL" and (name in (STATE, ENVIRONMENT) or reads_other_vectors):
            observations.append(Observation(column, "vector", processors.shape_of(name) or _shape(feature)))
    reads_text = declare({"policy": stored["type"]}).reads_text
    return Spec(
        observations=tuple(observations),
        action_key=ACTION,
        action_size=_shape(stored["output_features"][ACTION])[0],
        obs_offsets=tuple(range(1 - window.n_obs_steps, 1)),
        action_offsets=tuple(range(window.n_pred_steps)),
        state_key=processors.column_of(STATE) if STATE in features else None,
        earlier_actions=window.n_obs_steps > 1,
        language=Vocabulary.of([_EXAMPLE_INSTRUCTION], as_bytes([_EXAMPLE_INSTRUCTION])) if reads_text else None,
    )


def _shape(feature: dict[str, Any]) -> tuple[int, ...]:
    shape = tuple(feature["shape"])
    if not all(isinstance(size, int) and size > 0 for size in shape):
        raise ValueError(f"{list(shape)} is no shape")
    return shape


def _image_shape(name: str, feature: dict[str, Any]) -> tuple[int, ...]:
    """LeRobot lists the channels first only if the dataset called their axis `channels`."""
    shape = _shape(feature)
    if len(shape) != 3 or 3 not in (shape[0], shape[2]):
        raise ValueError(f"{name} has the shape {list(shape)}, and pfp gives these policies only RGB images")
    return (*shape[1:], 3) if shape[0] == 3 else shape


def read_weights(folder: Path) -> dict[str, Tensor]:
    """Return the tensors of the model that `describe` describes."""
    with torch.random.fork_rng(devices=[]):
        model = build_model(*describe(folder))
        processors = SavedProcessors(folder)
        processors.require_usual_steps(model.named_config())
        _require_read_features(folder, model.features)
        weights = _network(folder, model.config_to_run()).state_dict()
    statistics = processors.statistics
    renamed = {camera_feature(processors.column_of(name)): values for name, values in statistics.items()}
    model.statistics.assign(statistics | renamed)
    preprocessor = model.preprocessor
    by_column = {processors.column_of(name): values for name, values in statistics.items()}
    if getattr(model.config, "use_relative_actions", False):  # Its statistics are those of offsets from the state.
        by_column.pop(ACTION, None)
    for name, recorded in {**preprocessor.range_of, ACTION: preprocessor.action_range}.items():
        recorded.low.copy_(by_column.get(name, {}).get("min", torch.tensor(-torch.inf)))
        recorded.high.copy_(by_column.get(name, {}).get("max", torch.tensor(torch.inf)))
    if {"mean", "std"} <= statistics.get(ACTION, {}).keys():  # The scale of the errors that validation reports.
        preprocessor.actions.mean.copy_(statistics[ACTION]["mean"])
        preprocessor.actions.spread.copy_(statistics[ACTION]["std"])
    return model.state_with(weights)


def _require_read_features(folder: Path, features: Features) -> None:
    """LeRobot's policies read a vector by its name, and pass others by, which pfp would join to the state."""
    for name, keys in features.vectors.items():
        if len(keys) > 1:
            raise PfpError(
                f"{folder / CONFIG_FILE} lists the inputs {', '.join(keys)}, which pfp would join as {name}. If the "
                "policy reads only that one, as most do, delete the others from its input_features."
            )


def _network(folder: Path, config: Any) -> Any:
    """LeRobot's own loader knows each policy's older names. Its default would pass over missing tensors."""
    from lerobot.policies.factory import get_policy_class

    base: Path | str = folder
    advice = ""
    if has_adapters := (folder / ADAPTER_FILE).exists():
        require_extra(f"{folder}, which holds adapters,", "lerobot", "peft")
        base = str(read_json(folder / _ADAPTER_CONFIG).get(_BASE_KEY))
        advice = f"\nThose are the adapters' base. If it has moved, set {_BASE_KEY} in {folder / _ADAPTER_CONFIG}."
    try:
        with redirect_stdout(io.StringIO()):
            network = get_policy_class(config.type).from_pretrained(base, config=config, strict=True)
        if has_adapters:
            from peft import PeftModel

            return PeftModel.from_pretrained(network, folder).merge_and_unload()
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise PfpError(f"The weights of {base} do not load: {' '.join(str(error).split()):.400}{advice}") from error
    return network
