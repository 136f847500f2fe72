"""`pfp run`."""

from pfp.cli.command import run_command
from pfp.deploy.robot.run import run
from pfp.deploy.robot.settings import RunSettings


def main() -> None:
    run_command("run", lambda composed: run(composed.settings(RunSettings), composed.typed))
