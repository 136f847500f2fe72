"""The keys of `pfp improve`. Their meanings are in conf/improve.yaml."""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError, require_choice, require_count
from pfp.deploy.robot.settings import RunSettings
from pfp.runs.naming import check_run_name, run_path

_USUAL_EPISODES = {"corrections": 20, "reward": 200}
_SHARED_KEYS = ("plugins", "run_name", "ckpt_dir", "episodes", "first_seed")  # With `pfp run`, without a robot too.
_INSTEAD = {
    **dict.fromkeys(("checkpoint", "server", "remote_dir", "which"), "the rounds begin at the end of run_name"),
    **dict.fromkeys(("model", "data_path", "dataset"), """the rounds take it in train, as 'train=["KEY=VALUE"]'"""),
    **dict.fromkeys(("record", "record_format", "dry_run"), "each round is recorded in out_name"),
}


@dataclass
class TakeoverSettings:
    episodes: int | None
    times: int
    tolerance: float
    patience: int | None
    steps: int | None

    def __post_init__(self) -> None:
        if not self.tolerance > 0:
            raise PfpError(f"takeover.tolerance must be above 0, but is {self.tolerance}.")
        for name in ("episodes", "times", "patience", "steps"):
            if getattr(self, name) is not None:
                require_count(f"takeover.{name}", getattr(self, name))


@dataclass
class ResidualSettings:
    scale: float
    noise: float
    updates: int

    def __post_init__(self) -> None:
        for name in ("scale", "noise"):
            if not 0 < getattr(self, name) < math.inf:
                raise PfpError(f"residual.{name} must be above 0, but is {getattr(self, name)}.")
        require_count("residual.updates", self.updates)


@dataclass
class ImproveSettings(RunSettings):
    episodes: Any
    out_name: str
    method: str
    rounds: int
    train: list[str]
    takeover: TakeoverSettings
    residual: ResidualSettings

    def __post_init__(self) -> None:
        check_run_name(str(self.run_name))
        check_run_name(self.out_name, "out_name")
        require_choice("method", self.method, _USUAL_EPISODES)
        require_count("rounds", self.rounds)
        if self.episodes is None:
            self.episodes = _USUAL_EPISODES[self.method]
        super().__post_init__()

    @property
    def folder(self) -> Path:
        return run_path(self.ckpt_dir, self.out_name)

    def definition(self, is_on_a_robot: bool) -> dict[str, Any]:
        """Return what must stay as it began. A robot's keys need not, since its ports may change."""
        shared = {name: getattr(self, name) for name in ("method", "first_seed", "train")}
        shared["on_a_robot"] = is_on_a_robot
        section = "residual" if self.method == "reward" else "takeover"
        return shared if is_on_a_robot else {**shared, section: asdict(getattr(self, section))}

    def refuse_unused_with(self, typed: TypedKeys, is_on_a_robot: bool) -> None:
        typed.refuse_unused(_INSTEAD)
        other_section = "takeover" if self.method == "reward" else "residual"
        typed.refuse_unused({other_section: f"it is not for method={self.method}"})
        if not is_on_a_robot:
            robot_keys = {field.name for field in fields(RunSettings)} - set(_SHARED_KEYS)
            reason = "it is for robot=. In a simulator, the rounds follow the source's keys and those in train"
            typed.refuse_unused(dict.fromkeys(robot_keys, reason))
            return
        if self.method == "reward":
            raise PfpError("method=reward explores with random offsets, for hundreds of episodes. It takes no robot=.")
        if self.teleop is None:
            raise PfpError("On a robot you correct the policy yourself. Name your teleoperator with teleop=.")
        typed.refuse_unused({"takeover": "it is for a simulator's scripted expert, and here you take over"})
        self.refuse_unused(typed)
