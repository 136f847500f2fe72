"""A checkpoint's preprocessor and postprocessor, read as data. LeRobot's loader would import what they name."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pfp.core.errors import PfpError
from pfp.core.storage import read_json
from pfp.models.lerobot.configs import without_settled

_FILES = ("policy_preprocessor.json", "policy_postprocessor.json")
# What may differ from the steps that the config alone gives, since pfp settles it, or reads it here.
_FREE_SETTINGS = ("device", "features", "rename_map", "tokenizer_name", "trust_remote_code")


class SavedProcessors:
    """`statistics` are the normaliser's, by feature and name."""

    def __init__(self, folder: Path) -> None:
        self._steps = {folder / name: _read_steps(folder / name) for name in _FILES}
        self.statistics: dict[str, dict[str, Tensor]] = {}
        self._columns: dict[str, str] = {}
        for step in (step for steps in self._steps.values() for step in steps):
            self._columns |= {new: old for old, new in (step["config"].get("rename_map") or {}).items()}
            for key, values in _state_of(folder, step).items():
                feature, _, statistic = key.rpartition(".")
                self.statistics.setdefault(feature, {})[statistic] = values

    def column_of(self, feature: str) -> str:
        """Return a feature's name in the training data, before any `--rename_map`."""
        return self._columns.get(feature, feature)

    def shape_of(self, feature: str) -> tuple[int, ...] | None:
        mean = self.statistics.get(feature, {}).get("mean")
        return None if mean is None else tuple(mean.shape)

    def require_usual_steps(self, config: Any) -> None:
        """pfp builds the steps from the policy's `config`, so the saved ones must be the same."""
        from lerobot.policies.factory import make_pre_post_processors

        for (file, steps), usual in zip(self._steps.items(), make_pre_post_processors(config), strict=True):
            _require_same_steps(file, steps, usual.get_config()["steps"])


def _read_steps(file: Path) -> list[dict[str, Any]]:
    if not file.exists():
        raise PfpError(
            f"{file.parent} has no {file.name}. If LeRobot saved it before version 0.4, convert it with "
            "`python -m lerobot.processor.migrate_policy_normalization`."
        )
    steps = read_json(file).get("steps")
    if not isinstance(steps, list) or not all(map(_is_step, steps)):
        raise PfpError(f"{file} does not list the steps of one of LeRobot's processors.")
    return [{**step, "config": step.get("config") or {}} for step in steps]


def _is_step(step: Any) -> bool:
    return isinstance(step, dict) and isinstance(step.get("config") or {}, dict)


def _state_of(folder: Path, step: dict[str, Any]) -> dict[str, Tensor]:
    if "state_file" not in step:
        return {}
    file = folder / Path(step["state_file"]).name
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise PfpError(f"{file} is missing, cut off or damaged: {error}") from error


def _require_same_steps(file: Path, steps: list[dict[str, Any]], usual_steps: list[dict[str, Any]]) -> None:
    # LeRobot has added steps that are switched off, which its earlier checkpoints lack.
    steps, usual_steps = (
        [step for step in each if step["config"].get("enabled", True)] for each in (steps, usual_steps)
    )
    names, usual_names = (
        [step.get("registry_name") or step.get("class") for step in each] for each in (steps, usual_steps)
    )
    if names != usual_names:
        raise PfpError(f"{file} has the steps {names}, and pfp runs only the policy's usual ones: {usual_names}.")
    for name, step, usual in zip(names, steps, usual_steps, strict=True):
        usual_settings = without_settled(usual["config"])
        for key, value in step["config"].items():
            if key not in _FREE_SETTINGS and value != (usual_value := usual_settings.get(key)):
                raise PfpError(f"{file} sets {key}={value!r} in {name}, where its config gives {usual_value!r}.")
