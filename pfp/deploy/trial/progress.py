"""A trial under way: whose turn it is, and each change stored at once."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from pfp.core.config_keys import flatten
from pfp.core.errors import PfpError
from pfp.core.storage import lock_path
from pfp.deploy.trial.settings import TrialSettings
from pfp.runs.trials.record import TRIAL_FILE, Outcome, TrialEpisode, TrialRecord

PICTURES = "pictures"
_SEED_BITS = 48  # Other programs read a JSON number as a double.


@dataclass(frozen=True)
class Turn:
    """`place` counts the policies that have played this `start` before."""

    start: int
    place: int
    policy: str


@dataclass
class Progress:
    folder: Path
    record: TrialRecord

    @property
    def turn(self) -> Turn:
        """The next episode's. Each start has an order of its own, so that none tells of another."""
        record = self.record
        start, place = divmod(len(record.episodes), len(record.policies))
        order = np.random.default_rng([record.seed, start]).permutation(len(record.policies))
        played = {episode.policy for episode in record.episodes if episode.start == start}
        # Not simply the one at `place`: another release of NumPy may shuffle otherwise.
        names = list(record.policies)
        return Turn(start, place, next(names[index] for index in order if names[index] not in played))

    @property
    def open_episode(self) -> TrialEpisode | None:
        """The one that was begun, and has not been judged."""
        episodes = self.record.episodes
        return episodes[-1] if episodes and episodes[-1].outcome is None else None

    def begin(self) -> TrialEpisode:
        """Store the episode before its first step, so that a kill cannot make a bad one disappear."""
        turn = self.turn
        self.record.episodes.append(TrialEpisode(turn.start, turn.policy))
        self.save()
        return self.record.episodes[-1]

    def judge(self, outcome: Outcome) -> None:
        self.record.episodes[-1].outcome = outcome
        self.save()

    def take_back(self) -> None:
        self.record.episodes.pop()
        self.save()

    def save(self) -> None:
        self.record.write(self.folder / TRIAL_FILE)


@contextmanager
def opened(settings: TrialSettings, policies: dict[str, str], conditions: dict[str, Any]) -> Iterator[Progress]:
    """Continue the trial in the settings' folder, or make a new one, which is stored with its first episode."""
    folder = settings.folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path(folder))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise PfpError(f"Another process is playing the trial in {folder}. Stop it first.") from None
    try:
        seed = secrets.randbits(_SEED_BITS) if settings.seed is None else settings.seed
        record = TrialRecord(settings.name, policies, conditions, seed, settings.starts, settings.stop_early, [])
        if (folder / TRIAL_FILE).exists():
            stored = TrialRecord.read(folder / TRIAL_FILE)
            record.seed = stored.seed if settings.seed is None else seed
            _require_the_same(stored, record, folder)
            record.episodes = stored.episodes
            record.starts = max(record.starts, record.complete_starts)  # Those that were played stay.
        elif any(path.name != PICTURES for path in folder.glob("[!.]*")) or folder.is_file():
            raise PfpError(f"{folder} exists, and is no trial. Choose another out_name.")
        yield Progress(folder, record)
    finally:
        lock.release()


def _require_the_same(stored: TrialRecord, typed: TrialRecord, folder: Path) -> None:
    before = _definition(stored)
    now = _definition(typed)
    changes = [
        # The seed would tell the order.
        "  seed is another" if key == "seed" else f"  {key} was {before.get(key)!r}, and is now {now.get(key)!r}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if changes:
        advice = "Its episodes would not compare with new ones. Undo that, or begin another trial with a new out_name."
        raise PfpError("\n".join([f"The trial in {folder} began otherwise:", *changes, advice]))


def _definition(record: TrialRecord) -> dict[str, Any]:
    models = {f"the model of {name!r}": model_hash for name, model_hash in record.policies.items()}
    return {"run_names": list(record.policies), **models, "seed": record.seed, **flatten(record.conditions)}
