"""`improve.json`: what an improvement was begun with, and how each round went."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pfp.core.errors import PfpError, require_format
from pfp.core.scores import wilson_interval
from pfp.core.storage import read_json, remove, write_json
from pfp.core.tables import format_table
from pfp.data.corrections import interventions
from pfp.data.formats import NoEpisodes, open_episodes
from pfp.data.marked_by import SUCCESS
from pfp.improving.drift import SOURCE_SCORES, changes_the_scores, has_played, require_same_settings
from pfp.reporting.differences import paired
from pfp.runs.folder import RunFolder
from pfp.runs.improvement import IMPROVEMENT_FILE

TRIED = "pfp_tried_episodes"  # In the metadata of a dataset that leaves some failures out.
_FORMAT_VERSION = 1
_SCORE_FIELDS = ("n_episodes", "n_successes", "success_rate", "success_interval")


@dataclass(frozen=True)
class Played:
    """What a round's dataset holds."""

    episodes: int = 0
    unaided_successes: int = 0
    corrected_episodes: int = 0
    steps: int = 0
    corrected_steps: int = 0

    @classmethod
    def at(cls, path: Path) -> "Played":
        if not path.exists():
            return cls()
        try:
            episodes = open_episodes(path)
        except NoEpisodes:  # A robot's recording begins before its first episode.
            return cls()
        corrected = np.array([interventions(episodes, episode).sum() for episode in range(len(episodes))])
        succeeded = np.array(
            [bool(episodes.episode_metadata(episode).get(SUCCESS)) for episode in range(len(episodes))]
        )
        return cls(
            episodes=episodes.metadata.get(TRIED, len(episodes)),
            unaided_successes=int(np.sum(succeeded & (corrected == 0))),
            corrected_episodes=int(np.count_nonzero(corrected)),
            steps=int(episodes.lengths.sum()),
            corrected_steps=int(corrected.sum()),
        )

    @property
    def teaches(self) -> bool:
        return bool(self.unaided_successes or self.corrected_episodes)


class Record:
    """Its entries begin with the source's, as round 0."""

    def __init__(self, file: Path, definition: Mapping[str, Any], entries: list[dict[str, Any]]) -> None:
        self._file = file
        self._definition = definition
        self._entries = entries
        self._source_outcomes: dict[int, bool] = {}

    @classmethod
    def read(cls, folder: Path, definition: Mapping[str, Any]) -> "Record":
        """Write nothing, and refuse a folder whose work does not fit this `definition`."""
        file = folder / IMPROVEMENT_FILE
        if not file.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
            raise PfpError(
                f"{folder} exists, but has no {file.name}, so it is not of `pfp improve`. Choose another out_name."
            )
        if not has_played(folder):
            return cls(file, definition, [{"round": 0}])
        stored = cls._stored(file)
        require_same_settings(folder, stored._definition, definition, stored.rounds)
        return cls(file, definition, stored._entries)

    @classmethod
    @contextmanager
    def opened(cls, folder: Path, definition: Mapping[str, Any]) -> Iterator["Record"]:
        """Hold the folder's lock, and store the `definition`."""
        with RunFolder(folder).locked(name_key="out_name"):
            record = cls.read(folder, definition)
            scores = folder / SOURCE_SCORES
            if scores.exists() and changes_the_scores(cls._stored(record._file)._definition, definition):
                remove(scores)  # No round has been played yet.
            write_json(record._file, record.to_json())
            yield record

    @classmethod
    def _stored(cls, file: Path) -> "Record":
        stored = read_json(file)
        require_format(stored.get("format_version"), _FORMAT_VERSION, file)
        try:
            record = cls(file, stored["settings"], stored["rounds"])
            # Between them, these read every field.
            changes_the_scores(record._definition, record._definition)
            record.table()
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise PfpError(f"{file} is malformed ({error!r}). Restore it, or choose a new out_name.") from error
        return record

    @property
    def rounds(self) -> int:
        """How many are finished."""
        return len(self._entries) - 1

    @property
    def played_episodes(self) -> int:
        return sum(entry["played"]["episodes"] for entry in self._entries[1:])

    def note_source(self, results: Mapping[str, Any]) -> None:
        self._source_outcomes = _outcomes(results)
        self._entries[0].update({name: results[name] for name in _SCORE_FIELDS})
        write_json(self._file, self.to_json())

    def note_round(self, played: Played, results: Mapping[str, Any] | None) -> None:
        """Store what the last policy `played`, and the `results` of the one that was then trained."""
        entry: dict[str, Any] = {"round": self.rounds + 1, "played": asdict(played)}
        if results:
            outcomes = _outcomes(results)
            pairs = [(self._source_outcomes[seed], outcomes[seed]) for seed in outcomes.keys() & self._source_outcomes]
            gain = paired(*np.transpose(pairs))
            entry.update({name: results[name] for name in _SCORE_FIELDS}, gain=gain.value, gain_interval=gain.interval)
        self._entries.append(entry)
        write_json(self._file, self.to_json())

    def to_json(self) -> dict[str, Any]:
        return {"format_version": _FORMAT_VERSION, "settings": dict(self._definition), "rounds": self._entries}

    def table(self) -> str:
        rows = [_played_cells(entry) for entry in self._entries]
        header = ["Round", "Unaided successes", "Episodes corrected", "Steps corrected"]
        if self._definition["method"] == "reward":
            header = ["Round", "Successes while exploring"]
        if "success_rate" not in self._entries[0]:
            return format_table(header, rows[1:]) + "\nEach round was played before it trained. See `pfp trial`."
        rows = [[*row[: len(header)], *_score_cells(entry)] for row, entry in zip(rows, self._entries, strict=True)]
        return format_table([*header, "Successes after training", "Gain on the source"], rows)


def _outcomes(results: Mapping[str, Any]) -> dict[int, bool]:
    return {episode["seed"]: episode["success"] for episode in results["episodes"] if episode["status"] != "error"}


def _played_cells(entry: Mapping[str, Any]) -> list[str]:
    if not entry["round"]:
        return ["source", "", "", ""]
    played = Played(**entry["played"])
    unaided = _share(played.unaided_successes, played.episodes)
    return [
        str(entry["round"]),
        unaided,
        str(played.corrected_episodes),
        f"{played.corrected_steps:,} of {played.steps:,}",
    ]


def _score_cells(entry: Mapping[str, Any]) -> list[str]:
    success = _share(entry["n_successes"], entry["n_episodes"])
    if not entry["round"]:
        return [success, ""]
    least, most = entry["gain_interval"]
    return [success, f"{100 * entry['gain']:+.0f} points ({100 * least:+.0f} to {100 * most:+.0f})"]


def _share(successes: int, episodes: int) -> str:
    low, high = wilson_interval(successes, episodes)
    return f"{successes}/{episodes} ({low:.0%} to {high:.0%})"
