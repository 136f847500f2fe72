"""The one interface through which every dataset format is read."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, counted, suggest
from pfp.data.numbering import EpisodeChoice

if TYPE_CHECKING:
    from pfp.data.formats.hub import HubSnapshot

NEXT_PREFIX = "next_obs/"
MODEL_LABELLED = "model_labelled"  # In the metadata of a dataset whose actions a model inferred.

_BLOCK_BYTES = 2**24
_REMEMBERED_FILES = 4096  # Episodes may share files, and a dataset may have one for each of millions of frames.
_LFS_POINTER = b"version https://git-lfs"
_RATE_TOLERANCE = 1.02  # So that 29.97 Hz counts as 30.
_QUOTED_CHARACTERS = 200  # Of another library's error message.


class RecordingError(Exception):
    """What is wrong with one column of one episode, from a verb on. `Episodes.read` adds where it lies."""


@dataclass(frozen=True)
class Column:
    """The shape and dtype of one step of a column, as stored.

    A camera that has not been fetched `is_provisional`: it is as declared, until `Episodes.require` has looked.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    is_provisional: bool = field(default=False, repr=False, compare=False)

    @property
    def is_numeric(self) -> bool:
        """Whether it holds floats, integers or booleans."""
        return self.dtype.kind in "fiub"


@dataclass(frozen=True)
class ReadOptions:
    """How to read a dataset. Most fields are the `dataset.*` config keys of the same names.

    Attributes:
        allow_raw: Admit a robomimic file that has no observations.
        with_next: Also list robomimic's `next_obs/` columns. They show the future, so only a copy may read them.
        choice: The episodes to read. A reader does not look at the others, which may be damaged or not fetched.
        hub: Where to fetch the dataset's files from, if it is on the Hub.
    """

    filter_key: str | None = None
    flip_images: bool | None = None
    allow_missing_chunks: bool = False
    trust_meta: bool = False
    allow_raw: bool = False
    libero_upside_down: bool = True
    with_next: bool = False
    choice: EpisodeChoice = field(default_factory=EpisodeChoice)
    hub: "HubSnapshot | None" = None

    def lists(self, column: str) -> bool:
        """Tell whether a reader should offer this column."""
        return self.with_next or not column.startswith(NEXT_PREFIX)


class Episodes(ABC):
    """Read-only episodes with named columns. The actions, if any, are called `action`.

    A format's reader calls `_choose`, fills in the attributes, and implements `files` and `_read`. Methods take an
    episode's position, from 0. Messages name it by its entry in `numbers`.

    Attributes:
        lengths: (episodes,) the number of steps in each.
        stored_count: How many episodes the dataset holds, chosen or not.
        columns: The readable columns, by name.
        unreadable: For each column that the dataset declares but cannot supply, the reason.
        without_values: The unreadable columns for which nothing was ever stored, so that nothing is lost with them.
        declared_cameras: The columns that the format calls colour cameras, readable or not.
        metadata: Whichever of these the format knows:
            `control_hz`, or `rates` where its files differ;
            `task`, `task_settings` and `env_args`, which describe the simulator;
            `masks`, the episodes of each filter key;
            `tasks` and `subtasks`, LeRobot's sentence for each number, and `repeated_tasks`, numbers with several;
            `state_keys`, the columns to observe;
            `names`, what the entries of each vector are called;
            `kinds`, what some columns are, as `dataset.kinds` says it;
            `coded_depths`, the depth images whose values are not proportional to distances;
            `further_actions`, the columns that command the robot beside `action`;
            `episode_arrays`, the dtype of each episode attribute that was stored as an array;
            `not_observed`, robomimic's columns outside `obs/`;
            the flags `last_action_is_padding`, `observed_after_action` and `images_upright`.
    """

    format_name: str
    lengths: NDArray[np.int64]
    stored_count: int

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.options = options
        self.columns: dict[str, Column] = {}
        self.unreadable: dict[str, str] = {}
        self.without_values: set[str] = set()
        self.declared_cameras: set[str] = set()
        self.metadata: dict[str, Any] = {}

    @cached_property
    def numbers(self) -> list[int]:
        """The number by which the dataset itself knows each episode, as `dataset.episodes` takes them."""
        return list(range(len(self)))

    def _choose(self, numbers: Sequence[int]) -> list[int]:
        """Given the numbers of all stored episodes, note the chosen ones and return their positions among them."""
        positions = self.options.choice.positions_in(numbers, self.path)
        self.numbers = [numbers[position] for position in positions]
        self.stored_count = len(numbers)
        return positions

    def __len__(self) -> int:
        return len(self.lengths)

    def __reduce__(self) -> tuple:
        return type(self), (self.path, self.options)  # Open files cannot be sent to a worker, so it opens them again.

    def read(self, column: str, episode: int, start: int = 0, stop: int | None = None) -> NDArray:
        """Read one column of one episode as (steps, ...). `start` and `stop` choose the steps, as in a slice."""
        stored = self.require(column)
        if not -len(self) <= episode < len(self):
            raise IndexError(f"{self.path} has {counted(len(self), 'episode')}, so there is no episode {episode}.")
        episode = int(episode) % len(self)
        steps = range(self.lengths[episode])[start:stop]
        expected_shape = (len(steps), *stored.shape)
        if not steps:
            return np.empty(expected_shape, stored.dtype)

        try:
            rows = self._read(column, episode, steps.start, steps.stop)
        except PfpError:
            raise
        except RecordingError as error:
            raise self.fault(column, episode, str(error)) from error
        except Exception as error:  # Each codec has its own errors for a damaged file.
            reason = explain_failure(error, self.files(column, episode))
            raise self.fault(column, episode, f"cannot be read: {reason}") from error
        if rows.shape != expected_shape:
            raise self.fault(column, episode, f"has shape {rows.shape}, expected {expected_shape}")
        return rows

    def blocks(self, column: str, episode: int) -> list[tuple[int, int]]:
        """Cut an episode into reads of bounded size, and return the (start, stop) of each."""
        stored = self.require(column)
        length = int(self.lengths[episode])
        step_bytes = max(1, math.prod(stored.shape) * stored.dtype.itemsize)
        block_steps = max(1, _BLOCK_BYTES // step_bytes)
        return [(start, min(start + block_steps, length)) for start in range(0, length, block_steps)]

    def require(self, column: str) -> Column:
        """Return a column's shape and dtype, or refuse one that is missing or unreadable."""
        if column in self.unreadable:
            raise PfpError(f"{self.path}: column {column!r} cannot be read: {self.unreadable[column]}.")
        if column not in self.columns:
            raise PfpError(f"{self.path} has no column {column!r}. {suggest(column, self.columns)}")
        return self.columns[column]

    def has(self, column: str) -> bool:
        """Tell whether the dataset declares the column, readable or not."""
        return column in self.columns or column in self.unreadable

    def fault(self, column: str, episode: int, problem: str) -> PfpError:
        """Make an error that says where in the dataset a problem lies. `problem` starts with a verb."""
        known_as = self._known_as(episode)
        message = f"{self.path}: column {column!r} of episode {self.numbers[episode]}{known_as} {problem}."
        file = next(iter(self.files(column, episode)), self.path) if self.has(column) else self.path
        is_named_file = file.suffix[1:2].isalpha()  # A zarr chunk, such as `3.0`, tells a user nothing.
        if is_named_file and file.name not in message:
            message += f" Its file is {file}."
        return PfpError(message)

    def advice_to_exclude(self, numbers: Collection[int]) -> str:
        """Say how to go on without the episodes with these numbers, in a sentence that lacks its full stop."""
        them = "it" if len(numbers) == 1 else "them"
        if set(self.numbers) <= set(numbers):
            return f"No episode would be left without {them}"
        if not self.options.choice.is_settable:
            return f"To go on, remove {them} from {self.path}, or copy the others with `pfp convert`"
        return f"To go on without {them}, set {self.options.choice.word_to_exclude(numbers)}"

    def note_rates(self, rates: Iterable[float | None]) -> None:
        """Store the control rates that the dataset's files state, in Hz. None stands for a file that states none."""
        stated = sorted({rate for rate in rates if rate})
        if not stated:
            return
        if are_one_rate(stated):
            self.metadata["control_hz"] = stated[-1]
        else:
            self.metadata["rates"] = stated
            self.metadata.pop("control_hz", None)

    @property
    def rates(self) -> list[float]:
        """The control rates in Hz: none if it is unknown, and several if the dataset's files differ."""
        if self.metadata.get("rates"):
            return self.metadata["rates"]
        control_hz = self.metadata.get("control_hz")
        return [control_hz] if control_hz else []

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        """Return the attributes that the format stores with an episode."""
        return {}

    @final
    def stamp(self, column: str) -> str:
        """Join the `episode_stamps` into one, which changes whenever any of the column's values may."""
        return hashlib.sha256(repr(self.episode_stamps(column)).encode()).hexdigest()

    def episode_stamps(self, column: str) -> list[str]:
        """Hash the sizes and change times of each episode's files. It is cheap, and changes whenever the values may.

        An episode's stamp does not depend on which others are chosen, so the cache serves every choice.
        """

        @lru_cache(_REMEMBERED_FILES)
        def version_of(file: Path) -> tuple:
            return str(file.absolute()), size_and_change_times(file)

        options = replace(self.options, choice=EpisodeChoice(), filter_key=None)
        shared = hashlib.sha256(repr((column, options, self.columns.get(column))).encode())
        shared.update(repr([version_of(file) for file in self._index_files()]).encode())
        stamps = []
        for episode, length in enumerate(self.lengths.tolist()):
            versions = [version_of(file) for file in self.files(column, episode)]
            digest = shared.copy()
            digest.update(repr((self.numbers[episode], self._known_as(episode), length, versions)).encode())
            stamps.append(digest.hexdigest())
        return stamps

    def _index_files(self) -> Iterable[Path]:
        """List the files that say where the episodes lie in the others."""
        return []

    def _known_as(self, episode: int) -> str:
        """Return the format's name for an episode, in brackets, if it has one."""
        return ""

    @abstractmethod
    def files(self, column: str, episode: int) -> Iterable[Path]:
        """List the files on which a column's values in one episode depend."""

    @abstractmethod
    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        """Read (stop - start, ...) rows. `read` has checked the arguments, and asks for at least one step."""


def size_and_change_times(file: Path) -> tuple[int, int, int] | None:
    """Return what changes whenever a file is written, or None if it does not exist."""
    if not file.exists():
        return None
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def are_one_rate(rates: Collection[float]) -> bool:
    """Tell whether these rates agree to within 2%."""
    return not rates or max(rates) <= _RATE_TOLERANCE * min(rates)


def explain_failure(error: Exception, files: Iterable[Path]) -> str:
    """Explain why reading `files` raised `error`."""
    files = list(files)
    for file in files:
        if not file.exists():
            return f"{file} is missing"
        if _is_lfs_pointer(file):
            return f"{file} is a Git LFS pointer, not the data; run `git lfs pull`"
    suspect = files[0] if files else "a file"
    if isinstance(error, RecordingError):
        return f"{suspect} {error}"
    message = " ".join(str(error).split())[:_QUOTED_CHARACTERS]
    return f"{suspect} may be cut off or damaged ({type(error).__name__}: {message})"


def _is_lfs_pointer(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as handle:
        return handle.read(len(_LFS_POINTER)) == _LFS_POINTER


@contextmanager
def opening(*files: Path) -> Iterator[None]:
    """Turn whatever a library raises for these files into a short error."""
    try:
        yield
    except PfpError:
        raise
    except Exception as error:
        raise PfpError(f"Cannot open the dataset: {explain_failure(error, files)}.") from error
