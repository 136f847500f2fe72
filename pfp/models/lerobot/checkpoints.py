"""A folder that LeRobot saved, read as a bundle. No code or pickle of the folder's is run."""

import hashlib
import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pfp.core import local_paths, registry
from pfp.core.description import Description
from pfp.core.errors import PfpError, require_extra
from pfp.core.spec import Observation, Spec
from pfp.core.storage import read_json
from pfp.core.vocabulary import RAW_TEXT, Vocabulary, as_bytes
from pfp.models.lerobot.configs import Window, config_of, optimization_of, settings_of, without_settled
from pfp.models.lerobot.declaration import declare, require_lerobot
from pfp.models.lerobot.features import ACTION, Features
from pfp.models.lerobot.presets import is_ensemble
from pfp.runs.description import build_model
from pfp.runs.foreign import ADAPTER_FILE, CONFIG_FILE, bare_description

_PIPELINE_FILES = ("policy_preprocessor.json", "policy_postprocessor.json")
_EXAMPLE_INSTRUCTION = "Pick up the cube."  # A checkpoint does not say what it was told.
# What may differ from the steps that the config alone gives, since pfp settles it, or the statistics hold it.
_FREE_SETTINGS = ("device", "features", "rename_map", "tokenizer_name", "trust_remote_code")
_USUAL_EMA = {"power": 0.75, "max_decay": 0.9999, "half_life": None}


def describe(folder: Path) -> tuple[Description, dict[str, str]]:
    """Return the description, and the local paths that its stand-ins mean."""
    require_lerobot(f"{folder} is one of LeRobot's checkpoints. That")
    stored = read_json(folder / CONFIG_FILE)
    try:
        config = config_of(stored["type"], without_settled(stored))
        spec = _spec(stored, Window.of(config))
    except (PfpError, KeyError, TypeError, AttributeError) as error:
        raise PfpError(f"{folder / CONFIG_FILE} does not describe a policy that pfp can run: {error}") from error
    model = {
        "name": "lerobot",
        "policy": config.type,
        "settings": settings_of(config),
        "lora": {"rank": None, "alpha": None, "targets": None},
        "base": {"source": None},
        "float32": False,
        "n_action_steps": Window.of(config).n_pred_steps if is_ensemble(config) else Window.of(config).n_action_steps,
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


def _spec(stored: dict[str, Any], window: Window) -> Spec:
    observations = []
    for name, feature in stored["input_features"].items():
        shape = tuple(feature["shape"])
        is_camera = feature["type"] == "VISUAL"
        observations.append(
            Observation(name, "image", (*shape[1:], 3)) if is_camera else Observation(name, "vector", shape)
        )
    reads_text = declare({"policy": stored["type"]}).reads_text
    keys = [observation.key for observation in observations]
    return Spec(
        observations=tuple(observations),
        action_key=ACTION,
        action_size=stored["output_features"][ACTION]["shape"][0],
        obs_offsets=tuple(range(1 - window.n_obs_steps, 1)),
        action_offsets=tuple(range(window.n_pred_steps)),
        state_key="observation.state" if "observation.state" in keys else None,
        earlier_actions=window.n_obs_steps > 1,
        language=Vocabulary.of([_EXAMPLE_INSTRUCTION], as_bytes([_EXAMPLE_INSTRUCTION])) if reads_text else None,
    )


def read_weights(folder: Path) -> dict[str, Tensor]:
    """Return the tensors of the model that `describe` describes."""
    with torch.random.fork_rng(devices=[]):
        model = build_model(*describe(folder))
        statistics = _statistics(folder, model)
        _require_read_features(folder, model.features)
        weights = _network(folder, model.config_to_run()).state_dict()
    model.statistics.assign(statistics)
    preprocessor = model.preprocessor
    for name, recorded in {**preprocessor.range_of, ACTION: preprocessor.action_range}.items():
        recorded.low.copy_(statistics.get(name, {}).get("min", torch.tensor(-torch.inf)))
        recorded.high.copy_(statistics.get(name, {}).get("max", torch.tensor(torch.inf)))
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

    base = folder
    if has_adapters := (folder / ADAPTER_FILE).exists():
        require_extra(f"{folder}, which holds adapters,", "lerobot", "peft")
        base = read_json(folder / "adapter_config.json")["base_model_name_or_path"]
    try:
        with redirect_stdout(io.StringIO()):
            network = get_policy_class(config.type).from_pretrained(base, config=config, strict=True)
        if has_adapters:
            from peft import PeftModel

            return PeftModel.from_pretrained(network, folder).merge_and_unload()
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise PfpError(f"The weights of {base} do not load: {' '.join(str(error).split()):.400}") from error
    return network


def _statistics(folder: Path, model: Any) -> dict[str, dict[str, Tensor]]:
    """Read the normaliser's. pfp builds the steps from the config, so the folder's must be the same."""
    from lerobot.policies.factory import make_pre_post_processors

    statistics: dict[str, dict[str, Tensor]] = {}
    for name, usual in zip(_PIPELINE_FILES, make_pre_post_processors(model.config), strict=True):
        if not (folder / name).exists():
            raise PfpError(
                f"{folder} has no {name}. If LeRobot saved it before version 0.4, convert it with "
                "`python -m lerobot.processor.migrate_policy_normalization`."
            )
        steps = read_json(folder / name).get("steps", [])
        _require_usual_steps(folder / name, steps, usual.get_config()["steps"])
        for step in steps:
            for key, values in _state_of(folder, step).items():
                feature, _, statistic = key.rpartition(".")
                statistics.setdefault(feature, {})[statistic] = values
    return statistics


def _state_of(folder: Path, step: dict[str, Any]) -> dict[str, Tensor]:
    if "state_file" not in step:
        return {}
    file = folder / Path(step["state_file"]).name
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise PfpError(f"{file} is missing, cut off or damaged: {error}") from error


def _require_usual_steps(file: Path, steps: list[dict[str, Any]], usual_steps: list[dict[str, Any]]) -> None:
    names, usual_names = (
        [step.get("registry_name") or step.get("class") for step in each] for each in (steps, usual_steps)
    )
    if names != usual_names:
        raise PfpError(f"{file} has the steps {names}, and pfp runs only the policy's usual ones: {usual_names}.")
    for name, step, usual in zip(names, steps, usual_steps, strict=True):
        usual_settings = without_settled(usual["config"])
        for key, value in step.get("config", {}).items():
            if key not in _FREE_SETTINGS and value != usual_settings.get(key, value):
                raise PfpError(
                    f"{file} sets {key}={value!r} in {name}, where its config gives {usual_settings[key]!r}."
                )
