"""The keys of `pfp trial`, checked before any model is loaded. Their meanings are in conf/trial.yaml."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pfp.core import local_paths
from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError, require_count
from pfp.deploy.robot.settings import RunSettings
from pfp.runs.naming import check_run_name, run_path

# The keys of `pfp run` that a trial takes. These bear on an outcome, and so must stay as they began.
_CONDITIONS = (
    "task",
    "names",
    "meanings",
    "still",
    "read_as",
    "home",
    "first_seed",
    "seconds",
    "instruction",
    "control_hz",
    "paced",
    "background",
    "chunking",
    "max_change",
    "guard",
)
_MODEL_KEYS = ("plugins", "ckpt_dir", "remote_dir", "which", "model", "device")  # The models' hashes stand for these.
_ROBOT_KEYS = ("robot", "robot_args", "same_units", "release", "timeout")
_INSTEAD = {
    **dict.fromkeys(("run_name", "checkpoint", "server"), "a trial's policies are its run_names"),
    "episodes": "a trial's length is its number of starts",
}


@dataclass
class TrialSettings(RunSettings):
    run_names: Any
    out_name: str | None
    starts: int
    stop_early: bool
    seed: int | None

    def __post_init__(self) -> None:
        if self.robot == "replay":
            raise PfpError("A replay shows what was recorded, whatever a policy does. Rehearse a trial on robot=sim.")
        super().__post_init__()
        require_count("starts", self.starts)
        if self.seed is not None:
            require_count("seed", self.seed, minimum=0)
        names = list(map(str, self.run_names)) if isinstance(self.run_names, list) else []
        if len(names) < 2 or len(set(names)) < len(names):
            raise PfpError(f"run_names must list different runs, as in 'run_names=[a,b]', but is {self.run_names!r}.")
        self.run_names = names
        for name in names:
            check_run_name(name)
        try:
            check_run_name(self.name)
        except PfpError:
            raise PfpError(f"{self.name!r} cannot name the trial's folder. Give one short name as out_name=.") from None

    @property
    def name(self) -> str:
        return f"trial-{'-vs-'.join(self.run_names)}" if self.out_name is None else self.out_name

    @property
    def folder(self) -> Path:
        return run_path(self.ckpt_dir, self.name)

    def conditions(self, robot: Any) -> dict[str, Any]:
        """`robot` is the one that was passed in Python, or None."""
        conditions = {key: getattr(self, key) for key in _CONDITIONS}
        conditions["task"] = local_paths.hide(self.task, "task")
        return {"robot": self.robot or type(robot).__name__, **conditions}

    def refuse_unused(self, typed: TypedKeys) -> None:
        others = {field.name for field in fields(RunSettings)} - {*_CONDITIONS, *_MODEL_KEYS, *_ROBOT_KEYS}
        typed.refuse_unused(dict.fromkeys(others, "it is for pfp run") | _INSTEAD)
        super().refuse_unused(typed)
