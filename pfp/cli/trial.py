"""`pfp trial`."""

from pfp.cli.command import run_command
from pfp.deploy.trial.run import run_trial
from pfp.deploy.trial.settings import TrialSettings


def main() -> None:
    run_command("trial", lambda composed: run_trial(composed.settings(TrialSettings), composed.typed))
