"""Rounds on a robot, where the operator corrects. Each is one `pfp run`, so the robot is released while it trains."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError
from pfp.deploy.robot.run import run
from pfp.improving.record import Played
from pfp.improving.settings import ImproveSettings


class OperatorCorrections:
    """`robot` is the one that was passed in Python, or None."""

    def __init__(self, settings: ImproveSettings, typed: TypedKeys, robot: Any) -> None:
        self._settings = settings
        self._typed = typed
        self._robot = robot

    def play(self, policy: Path, first_seed: int, path: Path) -> None:
        """Add to the dataset at `path` the episodes that it still lacks."""
        recorded = Played.at(path).episodes
        if missing := max(0, self._settings.episodes - recorded):
            model = {"run_name": None, "checkpoint": str(policy)}
            episodes = {"episodes": missing, "first_seed": first_seed + recorded, "record": str(path)}
            run(replace(self._settings, **model, **episodes), self._typed, self._robot)  # type: ignore[arg-type]
        played = Played.at(path)
        if played.episodes < self._settings.episodes:
            raise PfpError(
                f"This round has {played.episodes} of its {self._settings.episodes} episodes. Repeat the command to "
                "play the rest, or lower episodes to train on these."
            )
        if not played.teaches:
            raise PfpError("This round has no success and no correction to learn from. Raise episodes to play more.")
