"""stable-worldmodel's Lance tables. `NAME.lance` has a row for each step, with `episode_idx` and `step_idx`.

A camera is either a column of JPEG files there, or in `NAME_videos.lance`, which has an MP4 file for each episode.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.limits import check_dataset_size
from pfp.data.episodes import ReadOptions, RecordingError, opening
from pfp.data.formats import lance_tables
from pfp.data.formats.arrow import stack_nested_lists
from pfp.data.formats.worldmodel_rows import RowEpisodes

_INDEX_COLUMNS = ("episode_idx", "step_idx")
_VIDEOS = "_videos"
_VIDEO_COLUMN = "video_bytes"
_SIDE_TABLES = (_VIDEOS, "_episodes")


@contextmanager
def _panics_as_errors() -> Iterator[None]:
    """Lance may panic on a damaged file, and Python raises that as no `Exception`."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(str(error)) from error


class _Table:
    """One version of a Lance table.

    It is read by fragment, since there may be one for each episode, and a read of the whole table goes through all.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with opening(folder), _panics_as_errors():
            self.dataset = lance.dataset(str(folder.absolute()))
            self._fragments = self.dataset.get_fragments()
            if any(file.base_id is not None for fragment in self._fragments for file in fragment.data_files()):
                raise PfpError(f"{folder} keeps its rows elsewhere, as a shallow clone does. Name the original.")
            self._bounds = np.cumsum([0, *(fragment.count_rows() for fragment in self._fragments)])
        check_dataset_size(1, steps=self._bounds[-1], source=folder)

    def whole_columns(self, *names: str) -> list[NDArray]:
        missing = [name for name in names if name not in self.dataset.schema.names]
        if missing:
            raise PfpError(f"{self._folder} has no column {missing[0]}, so it is not in stable-worldmodel's layout.")
        with opening(self._folder, *self._files_of(self._fragments)), _panics_as_errors():
            table = self.dataset.to_table(columns=list(names))
        if any(table[name].null_count for name in names):
            raise PfpError(f"{self._folder} has rows without {' or '.join(names)}.")
        for name in names:
            if name in _INDEX_COLUMNS and not pa.types.is_integer(table[name].type):
                raise PfpError(f"In {self._folder}, {name} is of {table[name].type}, expected integers.")
        return [table[name].to_numpy() for name in names]

    def _fragments_of(self, rows: NDArray) -> NDArray:
        return np.searchsorted(self._bounds, rows, side="right") - 1

    def take(self, column: str, rows: NDArray) -> pa.Array:
        fragments = self._fragments_of(rows)
        pieces = []
        for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(fragments)) + 1):
            fragment = fragments[run[0]]
            places = rows[run] - self._bounds[fragment]
            order = np.argsort(places)  # A fragment is asked for rising rows.
            with _panics_as_errors():
                taken = self._fragments[fragment].take(places[order].tolist(), columns=[column])
            pieces.append(taken.column(0).combine_chunks().take(np.argsort(order)))
        return pa.concat_arrays(pieces)

    def files(self, rows: NDArray) -> list[Path]:
        return self._files_of(self._fragments[fragment] for fragment in np.unique(self._fragments_of(rows)))

    def _files_of(self, fragments: Iterable[Any]) -> list[Path]:
        return [self._folder / "data" / file.path for fragment in fragments for file in fragment.data_files()]


@dataclass(frozen=True)
class _VideoBlob:
    """The MP4 file in one `row` of a table of videos, which lies in the file `archive`."""

    archive: Path
    row: int
    table: _Table = field(compare=False)

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        with _panics_as_errors():
            blob: Any = self.table.dataset.take_blobs(_VIDEO_COLUMN, indices=[self.row])[0]
        return blob


class WorldModelLanceEpisodes(RowEpisodes):
    """The episodes of one table, numbered by `episode_idx`."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        folder = _table_of_steps(path)
        self._steps = _Table(folder)
        self._find_episodes(*self._steps.whole_columns(*_INDEX_COLUMNS))

        self._video_rows: dict[str, dict[int, int]] = {}  # By camera and episode number.
        videos_folder = folder.with_name(f"{folder.stem}{_VIDEOS}.lance")
        if videos_folder.exists():
            self._videos = _Table(videos_folder)
            if not any(stored.name == _VIDEO_COLUMN and _holds_files(stored) for stored in self._videos.dataset.schema):
                raise PfpError(f"{videos_folder} has no binary column {_VIDEO_COLUMN}, in which to find the videos.")
            numbers, cameras = self._videos.whole_columns("episode_idx", "video_key")
            for row, (number, camera) in enumerate(zip(numbers.tolist(), cameras, strict=True)):
                if self._video_rows.setdefault(camera, {}).setdefault(number, row) != row:
                    raise PfpError(f"{videos_folder} has several videos of {camera!r} for episode {number}.")
        schema = self._steps.dataset.schema
        self.declared_cameras = {*self._video_rows, *(stored.name for stored in schema if _holds_files(stored))}
        for name in [*schema.names, *self._video_rows]:
            if name not in _INDEX_COLUMNS:
                self._add_column(name)

    def _find_episodes(self, numbers: NDArray, steps: NDArray) -> None:
        """Lance moves a row that is updated to the table's end, so the rows may be in any order."""
        self._sorted_rows = np.lexsort((steps, numbers))
        distinct, first_rows, lengths = np.unique(numbers[self._sorted_rows], return_index=True, return_counts=True)
        self._cut_into_episodes(lengths, first_rows, distinct.tolist())

        has_gap = [(np.diff(steps[self._stored_rows(episode)]) != 1).any() for episode in range(len(self))]
        broken = [self.numbers[episode] for episode in np.flatnonzero(has_gap)]
        if broken:
            raise PfpError(
                f"In {self.path}, the step_idx of episode {broken[0]} skips or repeats a step. "
                f"{self.advice_to_exclude(broken)}."
            )

    def _stored_rows(self, episode: int, start: int = 0, stop: int | None = None) -> NDArray:
        stop = int(self.lengths[episode]) if stop is None else stop
        return self._sorted_rows[self._rows_of(episode, start, stop, len(self._sorted_rows))]

    def files(self, column: str, episode: int) -> Iterable[Path]:
        row = self._video_rows.get(column, {}).get(self.numbers[episode])
        return self._steps.files(self._stored_rows(episode)) if row is None else self._videos.files(np.array([row]))

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column in self._video_rows:
            return self._read_video(self._video_of(column, episode), episode, start, stop)
        values = self._steps.take(column, self._stored_rows(episode, start, stop))
        if _holds_files(values):
            return self._read_images(column, episode, start, values.to_pylist())
        if values.null_count:
            raise RecordingError(f"has no value at step {start + values.is_null().to_pylist().index(True)}")
        if pa.types.is_struct(values.type):
            raise RecordingError("holds structs, which stable-worldmodel does not write")
        return stack_nested_lists(values)

    def _video_of(self, camera: str, episode: int) -> _VideoBlob:
        number = self.numbers[episode]
        if number not in self._video_rows[camera]:
            raise self.fault(camera, episode, f"has no video. {self.advice_to_exclude([number])}")
        archive = next(iter(self.files(camera, episode))).absolute()
        return _VideoBlob(archive, self._video_rows[camera][number], self._videos)


def _holds_files(column: pa.Field | pa.Array) -> bool:
    return pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)


def _table_of_steps(path: Path) -> Path:
    """Find the one table at or in `path` that is no other's side table."""
    tables = lance_tables(path.resolve() if path.name in ("", "..") else path)  # Side tables are found by name.
    of_steps = sorted({_owner_of(table) for table in tables})
    if len(of_steps) > 1:
        raise PfpError(
            f"{path} holds several Lance tables. Name one, as with data_path={of_steps[0]}, or list them there to mix "
            "them."
        )
    return of_steps[0]


def _owner_of(table: Path) -> Path:
    owners = (table.with_name(table.stem.removesuffix(side) + table.suffix) for side in _SIDE_TABLES)
    return next((owner for owner in owners if owner != table and owner.exists()), table)
