"""The keys of `pfp run`, checked before the model is loaded. Their meanings are in conf/run.yaml."""

import math
from dataclasses import dataclass
from typing import Any

from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError, require_choice, require_count
from pfp.data.settings import DatasetSettings
from pfp.runs.model_choice import ModelChoice

COMMAND_MEANINGS = ("target", "change", "speed", "choice")
KEEP_LAST = "last"  # As a value of `still`.

_MODEL_KEYS = ("run_name", "ckpt_dir", "remote_dir", "which", "checkpoint", "model", "device")


@dataclass
class RunSettings(ModelChoice):
    device: str
    server: str | None
    robot: str | None
    robot_args: dict[str, Any]
    teleop: str | None
    teleop_args: dict[str, Any]
    names: dict[str, Any]
    task: dict[str, Any]
    data_path: str | None
    dataset: DatasetSettings
    meanings: dict[str, Any]
    still: dict[str, Any]
    read_as: dict[str, Any]
    home: dict[str, Any]
    same_units: bool
    release: str
    episodes: int
    first_seed: int
    seconds: float
    instruction: str | None
    control_hz: float | None
    paced: bool
    background: bool | None
    chunking: str | None
    max_change: Any
    timeout: float | None
    guard: bool
    dry_run: bool
    record: str | None
    record_format: str

    def __post_init__(self) -> None:
        require_count("episodes", self.episodes)
        require_count("first_seed", self.first_seed, minimum=0)
        require_choice("release", self.release, ("home", "anywhere"))
        require_choice("record_format", self.record_format, ("zarr", "lerobot"))
        if self.record_format == "lerobot" and (self.record or "").rstrip("/").endswith(".zarr"):
            raise PfpError(f"record_format=lerobot, but record={self.record} ends like zarr. Change one of the two.")
        for name in ("seconds", "control_hz", "timeout"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < math.inf:
                raise PfpError(f"{name} must be above 0, but is {getattr(self, name)}.")
        for command, meaning in self.meanings.items():
            require_choice(f"meanings.{command}", meaning, COMMAND_MEANINGS)
        for command, value in self.still.items():
            if value != KEEP_LAST and not _is_number(value):
                raise PfpError(f"still.{command} must be a number or {KEEP_LAST}, but is {value!r}.")
        for command, value in self.home.items():
            if not _is_number(value):
                raise PfpError(f"home.{command} must be a number, but is {value!r}.")
        if self.dry_run and self.record:
            raise PfpError("A dry run sends no actions, so it has none to record. Leave out one of the two.")
        if self.background and not self.paced:
            raise PfpError("background=true needs paced=true, or the steps would outrun every chunk.")
        if self.teleop and (self.dry_run or self.robot == "replay"):
            raise PfpError("A dry run or a replay moves nothing, so there is nothing to take over. Leave out teleop=.")
        if self.teleop and not self.paced:
            raise PfpError("teleop= needs paced=true, or the steps would outrun the operator.")
        if self.robot == "replay" and self.data_path is None:
            raise PfpError("robot=replay needs data_path=, the recording that it plays.")

    @property
    def names_an_export(self) -> bool:
        return (self.checkpoint or "").lower().endswith(".onnx")

    def refuse_unused(self, typed: TypedKeys) -> None:
        if self.robot != "sim":
            typed.refuse_unused({"task": "it is for robot=sim"})
        if self.robot == "replay":
            typed.refuse_unused(
                {
                    "record": "a replay shows what was recorded, whatever the policy does",
                    "dry_run": "a replay moves nothing",
                }
            )
        else:
            typed.refuse_unused(dict.fromkeys(("data_path", "dataset"), "it is for robot=replay"))
        if self.robot in (None, "sim", "replay"):
            typed.refuse_unused({"robot_args": "they are for a robot that is built from a name"})
        if self.record is None:
            typed.refuse_unused({"record_format": "it is for pfp run record="})
        if self.teleop is None:
            typed.refuse_unused({"teleop_args": "they are for teleop="})
        if self.server:
            typed.refuse_unused(dict.fromkeys(_MODEL_KEYS, "the model is the server's"))
        if self.names_an_export:
            typed.refuse_unused(dict.fromkeys(("which", "model"), "an export is fixed. Give it to `pfp export`"))
            if self.is_remote:
                raise PfpError("An export is run from a file. Copy it to this computer, and give its path.")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
