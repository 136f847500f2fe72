"""`pfp.drive`. It is apart from `pfp.api`, whose imports the robot's small distribution lacks."""

from collections.abc import Sequence
from typing import Any

from pfp.cli.config.compose import compose
from pfp.core.caller import callers_state
from pfp.deploy.robot.run import run
from pfp.deploy.robot.settings import RunSettings


def drive(robot: Any, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Play episodes on an object with LeRobot's Robot interface, as `pfp run` does, and return how they went."""
    with callers_state():
        composed = compose("run", overrides)
        return run(composed.settings(RunSettings), composed.typed, robot)
