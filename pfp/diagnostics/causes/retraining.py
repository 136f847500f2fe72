"""The commands that would train a run anew, with one thing changed."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Retraining:
    """The overrides that the run began with, its name, and its length in steps and in passes over the data."""

    overrides: Sequence[str]
    run_name: str
    steps: int
    passes: float
    config_dir: str | None = None

    def command(self, *changes: str) -> str:
        """Word the run's command with these `key=value` changes."""
        # Named after the change, since one report may advise several runs, and a name holds one experiment.
        changes = (*changes, f"run_name={self.run_name}_{_key_of(changes[0]).rpartition('.')[2]}")
        flags = ["--config-dir", shlex.quote(self.config_dir)] if self.config_dir else []
        return " ".join(["pfp train", *flags, *map(_as_typed, with_changes(self.overrides, changes))])


def with_changes(overrides: Sequence[str], changes: Sequence[str]) -> list[str]:
    """Add `changes` to `overrides`, in place of any of the same keys."""
    changed_keys = {_key_of(change) for change in changes}
    if "max_duration" in changed_keys:
        changed_keys.add("epochs")  # It would be refused for having no effect.
    kept = [override for override in overrides if _key_of(override) not in changed_keys]
    return [*kept, *changes]


def _key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def _as_typed(override: str) -> str:
    """Quote an override for a shell, without the quotes that pfp added around plain text."""
    key, sign, value = override.partition("=")
    plain = value[1:-1]
    if value.startswith("'") and shlex.quote(plain) == plain:
        value = plain
    return shlex.quote(key + sign + value)
