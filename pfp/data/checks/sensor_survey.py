"""A few numbers about every recorded frame of a sensor. A sample of frames would miss the rare ones that matter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Observation
from pfp.data.cache import cached_column
from pfp.data.kinds import kind_of
from pfp.data.table import Table

_STEPS_AT_ONCE = 20
_CACHED_FROM_VALUES = 2**27  # Fewer are surveyed in about a second.


@dataclass(frozen=True)
class Survey:
    """(row, view) arrays, with a row for each of a table's steps.

    Attributes:
        is_repeat: Whether the view is exactly that of the step before, in the same episode.
        measures: By name, what `Kind.measure` gives.
    """

    contrast: NDArray[np.float32]
    is_repeat: NDArray[np.bool_]
    measures: dict[str, NDArray[np.float32]]


def survey(table: Table, sensor: Observation, use_cache: bool) -> Survey:
    """Read all frames of `sensor`. For a large dataset, the cache keeps the result."""
    names = kind_of(sensor).measures
    of_episode = partial(_survey_episode, table, sensor)
    if use_cache and table.lengths.sum() * math.prod(sensor.batch_shape) >= _CACHED_FROM_VALUES:
        fingerprint = repr(("survey", names, sensor, table.digests[sensor.key]))
        cached = cached_column(of_episode, fingerprint, table.lengths.tolist(), f"the guard's survey of {sensor.key}")
        rows = cached[np.arange(table.lengths.sum())]
    else:
        rows = np.concatenate([block for episode in range(len(table.lengths)) for block in of_episode(episode)])
    contrast, is_repeat, *measures = np.moveaxis(rows, -1, 0)
    return Survey(contrast, is_repeat > 0, dict(zip(names, measures, strict=True)))


def _survey_episode(table: Table, sensor: Observation, episode: int) -> Iterator[NDArray[np.float32]]:
    """Yield blocks of (step, view, number): the contrast, 1 for a repeat, and the measures."""
    kind = kind_of(sensor)
    rows = table.first_rows[episode] + np.arange(table.lengths[episode])
    latest: dict[int, bytes] = {}  # By view.
    for start in range(0, len(rows), _STEPS_AT_ONCE):
        block = []
        for frame in table.quickest(sensor.key)[rows[start : start + _STEPS_AT_ONCE]]:
            numbers = []
            for index, view in enumerate(kind.views(frame)):
                content = view.tobytes()
                numbers.append([kind.contrast(view), content == latest.get(index), *kind.measure(view)])
                latest[index] = content
            block.append(numbers)
        yield np.array(block, np.float32)
