"""The commands that would train a run anew, with one thing changed."""

import json
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pfp.core.config_keys import flatten, is_under
from pfp.runs.folder import RunRecord

_CHOSEN_BY_A_BRANCH = ("seed", "optimizer.lr", "optimizer.weight_decay", "grad_clip_norm", "lr_scheduler.name")


@dataclass(frozen=True)
class Retraining:
    """The overrides that the run began with, its name, and its length in steps and in passes over the data.

    `unused_keys` are those that its model would refuse.
    """

    overrides: Sequence[str]
    run_name: str
    steps: int
    passes: float
    config_dir: str | None = None
    unused_keys: Collection[str] = ()

    def command(self, *changes: str) -> str:
        """Word the run's command with these `key=value` changes."""
        # Named after the change, since one report may advise several runs, and a name holds one experiment.
        changes = (*changes, f"run_name={self.run_name}_{_key_of(changes[0]).rpartition('.')[2]}")
        return train_command(with_changes(self.overrides, changes), self.config_dir)


def train_command(overrides: Sequence[str], config_dir: str | None) -> str:
    """Word `pfp train` for a shell."""
    flags = ["--config-dir", shlex.quote(config_dir)] if config_dir else []
    return " ".join(["pfp train", *flags, *map(_as_typed, overrides)])


def overrides_today(record: RunRecord, changes: Sequence[str]) -> list[str]:
    """Return those that began a run, with these `changes`, and with what an extension or a branch changed."""
    began_with = record.choices["overrides"] if record.choices else ["..."]
    changes = list(changes)
    if len(record.durations) > 1:
        changes.append(f"max_duration={record.total_steps}ba")
    if record.config["resume_from"]:  # A branch stores its parent's overrides.
        config = flatten(record.config)
        changes += [f"{key}={json.dumps(config[key])}" for key in _CHOSEN_BY_A_BRANCH if key in config]
    return with_changes(began_with, changes)


def without_keys(overrides: Sequence[str], keys: Collection[str]) -> list[str]:
    """Drop the overrides of these keys, and of those inside them."""
    return [override for override in overrides if not is_under(_key_of(override), keys)]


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
