"""The one interface through which every dataset format is read."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, suggest

NEXT_PREFIX = "next_obs/"
_BLOCK_BYTES = 2**24
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Column:
    """One step of a column, as stored."""

    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class ReadOptions:
    """The `dataset.*` keys of the same names. `allow_raw` admits a robomimic file with no observations.

    `with_next` also lists robomimic's `next_obs/` columns, which only a copy may read: they show the future.
    """

    filter_key: str | None = None
    flip_images: bool | None = None
    allow_missing_chunks: bool = False
    allow_raw: bool = False
    libero_upside_down: bool = True
    with_next: bool = False

    def lists(self, column: str) -> bool:
        return self.with_next or not column.startswith(NEXT_PREFIX)


class Episodes(ABC):
    """Read-only episodes with named columns. The actions, if any, are called `action`.

    `unreadable` says, of each column that the dataset declares but cannot supply, why not. `metadata` may hold
    `control_hz`, `task`, `task_settings`, `env_args`, `masks` (episodes by filter key), `state_keys` (the columns to
    observe), `not_observed` (robomimic's outside `obs/`), `last_action_is_padding`, `observed_after_action`,
    `images_upright`, and `rates` (each file's, where they differ).
    """

    format_name: str
    lengths: NDArray[np.int64]

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.columns: dict[str, Column] = {}
        self.unreadable: dict[str, str] = {}
        self.metadata: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    def __reduce__(self) -> tuple:
        return type(self), (self.path, self.options)  # Open files cannot be sent to a worker.

    def read(self, column: str, episode: int, start: int = 0, stop: int | None = None) -> NDArray:
        """One column of one episode, or of its steps from `start` to before `stop`, as (steps, *shape)."""
        shape = self.require(column).shape
        if not -len(self) <= episode < len(self):
            raise IndexError(f"{self.path} has {len(self)} episodes, so there is no episode {episode}.")
        episode = int(episode) % len(self)
        steps = range(self.lengths[episode])[start:stop]
        if not steps:
            return np.empty((0, *shape), self.columns[column].dtype)
        try:
            values = self._read(column, episode, steps.start, steps.stop)
        except PfpError:
            raise
        except Exception as error:  # Each codec has its own errors for a damaged file.
            reason = explain_failure(error, self.files(column, episode))
            raise self.fault(column, episode, f"cannot be read: {reason}") from error
        if values.shape != (len(steps), *shape):
            raise self.fault(column, episode, f"has shape {values.shape}, expected {(len(steps), *shape)}")
        return values

    def blocks(self, column: str, episode: int) -> list[tuple[int, int]]:
        """(start, stop) pairs that cut an episode into reads of bounded size."""
        stored, length = self.require(column), int(self.lengths[episode])
        size = max(1, _BLOCK_BYTES // max(1, math.prod(stored.shape) * stored.dtype.itemsize))
        return [(start, min(start + size, length)) for start in range(0, length, size)]

    def require(self, column: str) -> Column:
        if column in self.unreadable:
            raise PfpError(f"{self.path}: column {column!r} cannot be read: {self.unreadable[column]}.")
        if column not in self.columns:
            raise PfpError(f"{self.path} has no column {column!r}. {suggest(column, self.columns)}")
        return self.columns[column]

    def has(self, column: str) -> bool:
        """Whether the dataset declares the column, readable or not."""
        return column in self.columns or column in self.unreadable

    def fault(self, column: str, episode: int, problem: str) -> PfpError:
        return PfpError(f"{self.path}: column {column!r} of episode {episode}{self._known_as(episode)} {problem}.")

    def note_rates(self, rates: Iterable[float | None]) -> None:
        """Take the rates that its files state, in Hz."""
        stated = sorted(set(filter(None, rates)))
        if stated and not are_one_rate(stated):
            self.metadata["rates"] = stated
            self.metadata.pop("control_hz", None)
        elif stated:
            self.metadata["control_hz"] = stated[-1]

    @property
    def rates(self) -> list[float]:
        """None, one or, where its files differ, several."""
        return self.metadata.get("rates") or list(filter(None, [self.metadata.get("control_hz")]))

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        return {}

    def stamp(self, column: str) -> str:
        """A cheap digest that changes whenever the column's values may have: of its files' sizes and change times."""
        digest = hashlib.sha256(repr((column, self.options, self.lengths.tolist())).encode())
        for file in sorted({file for episode in range(len(self)) for file in self.files(column, episode)}):
            status = file.stat() if file.exists() else None
            changed = status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            digest.update(repr((str(file.absolute()), changed)).encode())
        return digest.hexdigest()

    def _known_as(self, episode: int) -> str:
        """The format's own name for an episode, in brackets, where it has one."""
        return ""

    @abstractmethod
    def files(self, column: str, episode: int) -> Iterable[Path]:
        """Those that the values depend on."""

    @abstractmethod
    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray: ...


def are_one_rate(rates: Collection[float]) -> bool:
    """29.97 Hz is 30."""
    return not rates or max(rates) <= 1.02 * min(rates)


def explain_failure(error: Exception, files: Iterable[Path]) -> str:
    """Why reading `files` raised `error`."""
    files = list(files)
    for file in files:
        if not file.exists():
            return f"{file} is missing"
        if file.is_file():
            with file.open("rb") as handle:
                if handle.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    return f"{file} is a Git LFS pointer, not the data; run `git lfs pull`"
    detail = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return f"{files[0] if files else 'a file'} may be cut off or damaged ({detail})"


@contextmanager
def opening(*files: Path) -> Iterator[None]:
    """Turn whatever a library raises for these files into a short error."""
    try:
        yield
    except PfpError:
        raise
    except Exception as error:
        raise PfpError(f"Cannot open the dataset: {explain_failure(error, files)}.") from error
