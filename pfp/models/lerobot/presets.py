"""The keys of `pfp train` that follow from a LeRobot policy's own config."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pfp.core.config_keys import flatten
from pfp.core.errors import PfpError
from pfp.models.lerobot.configs import (
    ENSEMBLE_DECAY,
    Window,
    config_of,
    is_ensemble,
    optimization_of,
    settings_of,
    with_chunks_executable,
    with_usual_normalization,
)
from pfp.models.lerobot.declaration import require_lerobot
from pfp.runs import bundle
from pfp.runs.foreign import is_foreign
from pfp.runs.loading import read_description
from pfp.runs.remote.fetch import is_address, local_copy

_VALIDATED_WINDOWS = 64  # Each is sampled too, by a large network.


def presets(config: Mapping[str, Any], is_chosen: Callable[[str], bool]) -> dict[str, Any]:
    """Return a new run's values by dotted key. `is_chosen` tells whether the user has set a key."""
    require_lerobot("model=lerobot")
    model = config["model"]
    policy = model["policy"]
    if config["load_path"] is not None:
        _require_same_policy(config["load_path"], policy)
    settings = with_usual_normalization(policy, model["settings"])
    if config["load_path"] is None and hasattr(config_of(policy, {}), "load_vlm_weights"):
        settings.setdefault("load_vlm_weights", True)  # LeRobot's default would freeze a random backbone.
    if not is_chosen("model.settings.n_action_steps"):
        settings = with_chunks_executable(policy, settings)
    own_config = config_of(policy, settings)
    window = Window.of(own_config)
    for key in ("n_obs_steps", "n_pred_steps"):
        if is_chosen(key) and config[key] not in (None, getattr(window, key)):
            raise PfpError(
                f"{key}={config[key]} is not the {getattr(window, key)} of LeRobot's {policy}. Its window follows from "
                "model.settings, such as model.settings.chunk_size, horizon or n_obs_steps."
            )

    usual: dict[str, Any] = {"n_obs_steps": window.n_obs_steps, "n_pred_steps": window.n_pred_steps}
    usual |= {"validation.max_windows": _VALIDATED_WINDOWS, "model.float32": True}
    acting = {"n_action_steps": window.n_action_steps, "rollout.ensemble": is_ensemble(own_config)}
    optimization = optimization_of(own_config)
    if is_chosen("optimizer._target_"):  # Another optimizer takes other arguments, on another scale.
        del optimization["optimizer"]
    if config["load_path"] is None:
        usual |= acting | flatten(optimization)
    else:  # The source's values hold, but for those that follow from a setting that the user chose.
        for key, value in flatten(optimization).items():
            if is_chosen(f"model.settings.optimizer_{key.removeprefix('optimizer.')}"):
                usual[key] = value
        if is_chosen(f"model.settings.{ENSEMBLE_DECAY}"):
            usual |= acting
        if is_chosen("model.settings.n_action_steps") or config["n_action_steps"] > window.n_pred_steps:
            usual["n_action_steps"] = window.n_action_steps
        if _becomes_the_base(config["load_path"], model):
            path = str(config["load_path"])
            usual["model.base.source"] = path if is_address(path) else str(Path(path).expanduser().absolute())
    return {key: value for key, value in usual.items() if not is_chosen(key)} | {
        "model.settings": settings_of(own_config)
    }


def _require_same_policy(load_path: str, policy: str) -> None:
    source = read_description(str(load_path))[0]["model"]
    if (source["name"], source.get("policy")) != ("lerobot", policy):
        held = f"LeRobot's {source['policy']}" if source["name"] == "lerobot" else f"pfp's {source['name']}"
        raise PfpError(
            f"load_path={load_path} holds {held}, whose weights do not fit LeRobot's {policy}. Leave out load_path, "
            "or model and model.policy."
        )


def _becomes_the_base(load_path: str, model: Mapping[str, Any]) -> bool:
    """Tell whether the frozen weights are to be read from `load_path`, and not from where that model got them."""
    source = read_description(load_path)[0]["model"]
    if source.get("lora", {}).get("rank"):
        if source["lora"] != model["lora"]:
            raise PfpError(
                f"The model at load_path has the adapters {source['lora']}, which go on training. To change them, "
                "merge them with `pfp export format=lerobot`, and load that."
            )
        return False
    return bool(model["lora"]["rank"]) or is_foreign(bundle.locate(local_copy(load_path)))
