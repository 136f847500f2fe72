"""The one interface through which every dataset format is read."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.errors import PfpError, suggest


@dataclass(frozen=True)
class Column:
    """One step of a column, as stored."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Episodes(ABC):
    """Read-only episodes with named columns."""

    path: Path
    lengths: NDArray[np.int64]
    columns: Mapping[str, Column]
    metadata: Mapping[str, Any]

    def __len__(self) -> int:
        return len(self.lengths)

    def read(self, column: str, episode: int) -> NDArray:
        """One column of one episode, as (steps, *shape)."""
        self.require(column)
        if not -len(self) <= episode < len(self):
            raise IndexError(f"{self.path} has {len(self)} episodes, so there is no episode {episode}.")
        episode = int(episode) % len(self)
        try:
            values = self._read(column, episode)
        except PfpError:
            raise
        except Exception as error:  # Each codec has its own errors for a damaged file.
            raise self.fault(column, episode, f"cannot be read ({type(error).__name__}: {error})") from error
        expected = (int(self.lengths[episode]), *self.columns[column].shape)
        if values.shape != expected:
            raise self.fault(column, episode, f"has shape {values.shape}, expected {expected}")
        return values

    def require(self, column: str) -> Column:
        if column not in self.columns:
            raise PfpError(f"{self.path} has no column {column!r}. {suggest(column, self.columns)}")
        return self.columns[column]

    def fault(self, column: str, episode: int, problem: str) -> PfpError:
        return PfpError(f"{self.path}: column {column!r} of episode {episode} {problem}.")

    @abstractmethod
    def _read(self, column: str, episode: int) -> NDArray: ...

    @abstractmethod
    def stamp(self, column: str) -> str:
        """A cheap text that changes whenever the column's stored values may have."""


def stamp_files(paths: Iterable[Path]) -> str:
    """A digest of the names, sizes and change times of these files, and of the files in these folders."""
    digest = hashlib.sha256()
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():
                status = file.stat()
                digest.update(
                    repr((str(file.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
                )
    return digest.hexdigest()
