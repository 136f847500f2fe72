"""Reading `metrics.jsonl` a row at a time, without the Composer that writing it needs."""

import heapq
import json
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_format
from pfp.core.storage import staged

FILE = "metrics.jsonl"
FORMAT_VERSION = 1

Row = dict[str, Any]

_MOST_POINTS = 400


def read_rows(path: Path, after_a_kill: bool = False) -> Iterator[Row]:
    """Yield each row. `after_a_kill` ends at a row that was cut off, which is otherwise an error."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in filter(str.strip, file):
                row = json.loads(line)
                require_format(row.get("format_version") if isinstance(row, dict) else None, FORMAT_VERSION, path)
                yield row
    except (OSError, json.JSONDecodeError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) or not after_a_kill:
            raise PfpError(f"Cannot read {path}: {error}") from error


class Curve:
    """What tables and pictures need of one metric, in the same memory however long the run is."""

    def __init__(self) -> None:
        self.count = 0
        self.least = math.inf
        self.greatest = -math.inf
        self.last_ten: deque[float] = deque(maxlen=10)
        self._bin_size = 1
        self._bins: list[list[float]] = []  # Of consecutive values: the sums of their steps, of them, and their count.

    def __len__(self) -> int:
        return self.count

    def add(self, step: int, value: float) -> None:
        if self.count == _MOST_POINTS * self._bin_size:
            self._bins = np.add(self._bins[::2], self._bins[1::2]).tolist()
            self._bin_size *= 2
        if self.count % self._bin_size == 0:
            self._bins.append([0.0, 0.0, 0.0])
        sums = self._bins[-1]
        sums[0] += step
        sums[1] += value
        sums[2] += 1
        self.count += 1
        self.least = min(self.least, value)
        self.greatest = max(self.greatest, value)
        self.last_ten.append(value)

    def points(self) -> tuple[NDArray, NDArray]:
        """Return the (n,) steps and values, averaged down to between 200 and 400 if there are more."""
        steps, values, counts = np.reshape(self._bins, (-1, 3)).T
        return steps / counts, values / counts


def read_curves(path: Path, prefixes: tuple[str, ...]) -> defaultdict[str, Curve]:
    """Read the metrics whose names begin with one of `prefixes`. Any other name gives an empty curve."""
    curves: defaultdict[str, Curve] = defaultdict(Curve)
    for row in read_rows(path):
        for name, value in row.items():
            if name.startswith(prefixes) and value is not None:
                curves[name].add(row["step"], value)
    return curves


def merge_into_row(path: Path, step: int, metrics: Row) -> bool:
    """Add `metrics` to the row of `step`, which need not exist. Return whether the file was replaced."""
    old = next((row for row in read_rows(path) if row["step"] == step), None)
    merged = {**(old or {"step": step, "format_version": FORMAT_VERSION}), **metrics}
    if merged == old:
        return False
    others = (row for row in read_rows(path) if row["step"] != step)
    with staged(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in heapq.merge(others, [merged], key=lambda row: row["step"]))
    return True
