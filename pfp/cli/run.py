"""`pfp run`."""

from pfp.cli.command import run_command
from pfp.deploy.robot.run import RunSettings, run


def main() -> None:
    run_command("run", lambda composed: run(composed.settings(RunSettings), composed.typed))
