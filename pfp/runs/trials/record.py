"""`trial.json`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError, with_config

from pfp.core.errors import PfpError, require_format
from pfp.core.sequential import PairedTest
from pfp.core.storage import read_json, write_json

TRIAL_FILE = "trial.json"
_FORMAT_VERSION = 1
_VALUES = {"success": 1.0, "failure": 0.0, "spoilt": np.nan}

Outcome = Literal["success", "failure", "spoilt"]


@dataclass
class TrialEpisode:
    """`outcome` is None from just before its first step until it is judged."""

    start: int
    policy: str
    outcome: Outcome | None = None
    steps: int | None = None
    late_steps: int | None = None
    stopped_by: str | None = None


@with_config(ConfigDict(extra="forbid"))  # The next save would drop a key that was added or mistyped by hand.
@dataclass
class TrialRecord:
    """A trial's definition and its episodes so far.

    Attributes:
        policies: By run name, the hash of its model.
        conditions: The settings that bear on an outcome.
        seed: Of the order in which the policies play each start.
        starts: The most that are played.
    """

    name: str
    policies: dict[str, str]
    conditions: dict[str, Any]
    seed: NonNegativeInt
    starts: PositiveInt
    stop_early: bool
    episodes: list[TrialEpisode]

    @classmethod
    def read(cls, file: Path) -> "TrialRecord":
        stored = read_json(file)
        require_format(stored.pop("format_version", None), _FORMAT_VERSION, file)
        try:
            record = TypeAdapter(cls).validate_python(stored)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = "a trial has no such key" if problem["type"] == "unexpected_keyword_argument" else problem["msg"]
            raise PfpError(f"{file} is malformed at {'.'.join(map(str, problem['loc']))}: {reason}.") from None
        if len(record.policies) < 2 or not record._is_in_order():
            raise PfpError(f"{file} is malformed: each of its policies must play each start once, start after start.")
        return record

    def _is_in_order(self) -> bool:
        played = {(episode.start, episode.policy) for episode in self.episodes}
        return (
            len(played) == len(self.episodes)
            and all(episode.outcome for episode in self.episodes[:-1])
            and all(
                episode.start == index // len(self.policies) and episode.policy in self.policies
                for index, episode in enumerate(self.episodes)
            )
        )

    def to_json(self) -> dict[str, Any]:
        return {"format_version": _FORMAT_VERSION, **asdict(self)}

    def write(self, file: Path) -> None:
        write_json(file, self.to_json())

    @property
    def complete_starts(self) -> int:
        return sum(episode.outcome is not None for episode in self.episodes) // len(self.policies)

    @property
    def outcomes(self) -> NDArray:
        """(policy, start), of the complete starts: 1, 0, or NaN if it was spoilt."""
        names = list(self.policies)
        outcomes = np.empty((len(names), self.complete_starts))
        for episode in self.episodes[: outcomes.size]:
            outcomes[names.index(episode.policy), episode.start] = _VALUES[str(episode.outcome)]
        return outcomes

    @property
    def winner(self) -> str | None:
        """The policy that the complete starts show to beat all others."""
        winner = PairedTest(self.outcomes).winners()[-1] if self.complete_starts else -1
        return list(self.policies)[winner] if winner >= 0 else None

    @property
    def is_over(self) -> bool:
        return self.complete_starts >= self.starts or (self.stop_early and self.winner is not None)


def trial_file(path: Path) -> Path | None:
    """Return the file of the trial that `path` or its folder is, if it is one."""
    file = path if path.name == TRIAL_FILE else path / TRIAL_FILE
    return file if file.is_file() else None
