"""How the recorded sensors behaved, which a bundle keeps so that a Controller can tell a dead one from a quiet one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Observation, Spec
from pfp.data.sampling.windows import Mixture
from pfp.data.table import Table
from pfp.data.vectors import Vectors

_EPISODES, _STEPS = 12, 100  # Of each dataset and episode, that are looked at.


def contrast(image: NDArray[np.uint8]) -> float:
    """Of one (height, width, 3) view: how much its brightness varies, as a standard deviation of 255."""
    stride = max(1, min(image.shape[:2]) // 32)
    return float(image[::stride, ::stride].sum(axis=-1, dtype=np.float32).std() / 3)


def views_of(item: Observation, frame: NDArray) -> NDArray:
    """One step of a sensor's column, with a first axis for the cameras that share it."""
    return frame.reshape(-1, *frame.shape[-3:]) if item.kind == "image" else frame[None]


def recorded_habits(windows: Mixture, spec: Spec, whole_actions: bool) -> dict[str, Any]:
    """A description's `recorded`, which docs/formats.md explains."""
    tables = [part.table for part in windows.parts]
    vectors = spec.of_kind("vector") if tables else []
    sensors = [item for item in spec.observations if item.kind != "vector"] if tables else []
    return {
        "whole_actions": whole_actions,
        "largest_steps": {item.key: _largest_steps(tables, item.key).tolist() for item in vectors},
        "sensors": {item.key: _sensor_habits(windows, item, vectors) for item in sensors},
    }


def _largest_steps(tables: Sequence[Table], key: str) -> NDArray:
    pairs = (pair for table in tables for pair in Vectors(table, key).steps())
    return np.max([np.fmax.reduce(np.abs(after - before), axis=0, initial=0) for before, after in pairs], axis=0)


def _stretches(windows: Mixture) -> Iterator[tuple[Table, NDArray]]:
    """Rows in a row, from the starts, middles and ends of some episodes."""
    for part in windows.parts:
        chosen = np.unique(np.linspace(0, len(part.episodes) - 1, _EPISODES).astype(int))
        for turn, episode in enumerate(np.array(part.episodes)[chosen]):
            length = int(part.table.lengths[episode])
            start = max(0, length - _STEPS) * (turn % 3) // 2
            yield part.table, part.table.first_rows[episode] + np.arange(start, min(length, start + _STEPS))


def _sensor_habits(windows: Mixture, item: Observation, vectors: Sequence[Observation]) -> dict[str, Any]:
    least_contrast, least_change, repeat_steps = 255.0, 1.0, 0
    travel = {vector.key: np.zeros(int(np.prod(vector.shape))) for vector in vectors}
    for table, rows in _stretches(windows):
        states = {key: Vectors(table, key).at(rows) for key in travel}
        shown: dict[int, tuple[NDArray, int]] = {}  # Each view's frame, and the step since which it has stood.
        for step in range(len(rows)):
            for index, view in enumerate(views_of(item, table.columns[item.key][rows[step : step + 1]][0])):
                if item.kind == "image":
                    least_contrast = min(least_contrast, contrast(view))
                before, since = shown.get(index, (None, step))
                if before is not None:
                    least_change = min(least_change, float(np.mean(before.ravel()[::7] != view.ravel()[::7])))
                if before is None or before.tobytes() != view.tobytes():
                    shown[index] = view, step
                    continue
                repeat_steps = max(repeat_steps, step - since)
                for key, values in states.items():
                    travel[key] = np.fmax(travel[key], np.abs(values[step] - values[since]))
    return {
        "least_contrast": least_contrast,
        "is_noisy": item.kind == "image" and least_change > 0.5,
        "repeat_steps": repeat_steps,
        "repeat_travel": {key: values.tolist() for key, values in travel.items()},
    }
