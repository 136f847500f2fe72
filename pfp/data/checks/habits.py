"""How the recorded sensors behaved, which a bundle keeps so that a Controller can tell a dead one from a quiet one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.core.description import Recorded, SensorHabits
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from pfp.data.kinds import kind_of
from pfp.data.sampling.windows import Mixture
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn, all_transitions
from pfp.geometry.rotations import written_near

_STARTS = 32  # The most episodes whose first values are kept.
_SAMPLED_EPISODES = 12  # Of each dataset.
_SAMPLED_STEPS = 100  # Of each of those episodes.
_STEPS_AT_ONCE = 20
_CHANGE_STRIDE = 7  # Two frames are compared at every seventh value.
_NOISY_SHARE = 0.5  # A camera is noisy if every frame changes more than this share of its values.


def recorded_habits(windows: Mixture, spec: Spec, whole_actions: bool) -> Recorded:
    """Measure what a bundle stores as `recorded`."""
    largest_steps = {}
    largest_action_steps = None
    sensors = {}
    if windows.parts:
        largest_action_steps = _largest_steps(windows, spec.action_key, spec.action_parts).tolist()
        largest_steps = {vector.key: _largest_steps(windows, vector.key).tolist() for vector in spec.vectors}
        sensors = {sensor.key: _sensor_habits(windows, sensor, spec.vectors) for sensor in spec.sensors}
    return {
        "whole_actions": whole_actions,
        "largest_steps": largest_steps,
        "largest_action_steps": largest_action_steps,
        "starts": _starts(windows, spec),
        "sensors": sensors,
    }


def _starts(windows: Mixture, spec: Spec) -> dict[str, list[list[float]]]:
    """Take the first vectors and actions of evenly spread episodes."""
    keys = list(dict.fromkeys([*(vector.key for vector in spec.vectors), spec.action_key]))
    episodes = [(part.table, episode) for part in windows.parts for episode in part.episodes]
    starts: dict[str, list[list[float]]] = {}
    for index in np.linspace(0, len(episodes) - 1, min(_STARTS, len(episodes))).astype(int):
        table, episode = episodes[index]
        rows = {key: VectorColumn(table, key).at_row(table.first_rows[episode]) for key in keys}
        if all(np.isfinite(row).all() for row in rows.values()):  # A world model's data may be padded.
            for key, row in rows.items():
                starts.setdefault(key, []).append([float(f"{value:.7g}") for value in row])
    return starts


def _largest_steps(windows: Mixture, key: str, layout: Layout | None = None) -> NDArray:
    transitions = all_transitions([VectorColumn(part.table, key) for part in windows.parts])
    if layout:
        transitions = ((written_near(before, after, layout), after) for before, after in transitions)
    block_maxima = [np.fmax.reduce(np.abs(after - before), axis=0, initial=0) for before, after in transitions]
    return np.max(block_maxima, axis=0)


def _sensor_habits(windows: Mixture, sensor: Observation, vectors: Sequence[Observation]) -> SensorHabits:
    watcher = _SensorWatcher(sensor, vectors)
    for table, rows in _sample_stretches(windows):
        watcher.watch(table, rows)
    return {
        "least_contrast": watcher.least_contrast,
        "is_noisy": not kind_of(sensor).is_point_set and watcher.least_changed_share > _NOISY_SHARE,
        "repeat_steps": watcher.repeat_steps,
        "repeat_travel": {key: travel.tolist() for key, travel in watcher.repeat_travel.items()},
    }


def _sample_stretches(windows: Mixture) -> Iterator[tuple[Table, NDArray]]:
    """Yield consecutive rows of some episodes, in turn from an episode's start, middle and end."""
    for part in windows.parts:
        chosen = np.unique(np.linspace(0, len(part.episodes) - 1, _SAMPLED_EPISODES).astype(int))
        for number, episode in enumerate(np.array(part.episodes)[chosen]):
            length = int(part.table.lengths[episode])
            latest_start = max(0, length - _SAMPLED_STEPS)
            start = (0, latest_start // 2, latest_start)[number % 3]
            steps = np.arange(start, min(length, start + _SAMPLED_STEPS))
            yield part.table, part.table.first_rows[episode] + steps


@dataclass(frozen=True)
class _ShownFrame:
    """A view's latest frame, and the step at which it first appeared."""

    frame: NDArray
    since: int


class _SensorWatcher:
    """The extremes of one sensor's behaviour, over the stretches of rows that it has watched."""

    def __init__(self, sensor: Observation, vectors: Sequence[Observation]) -> None:
        self._sensor = sensor
        self.least_contrast = 255.0
        self.least_changed_share = 1.0
        self.repeat_steps = 0
        self.repeat_travel = {vector.key: np.zeros(math.prod(vector.shape)) for vector in vectors}

    def watch(self, table: Table, rows: NDArray) -> None:
        """Take in the frames of (steps,) consecutive rows."""
        states = {key: VectorColumn(table, key).at(rows) for key in self.repeat_travel}
        shown: dict[int, _ShownFrame] = {}  # By view.
        for step, reading in enumerate(self._readings(table, rows)):
            for view, frame in enumerate(kind_of(self._sensor).views(reading)):
                previous = shown.get(view)
                self._note_frame(frame, previous)
                if previous is not None and previous.frame.tobytes() == frame.tobytes():
                    self._note_repeat(states, previous.since, step)
                else:
                    shown[view] = _ShownFrame(frame, since=step)

    def _readings(self, table: Table, rows: NDArray) -> Iterator[NDArray]:
        key = self._sensor.key
        column = table.columns[key]
        if not self.repeat_travel:
            # Without vectors only its noise shows that a camera is alive, and shrinking and compressing remove that.
            column = table.recorded.get(key, column)
        for start in range(0, len(rows), _STEPS_AT_ONCE):
            yield from column[rows[start : start + _STEPS_AT_ONCE]]

    def _note_frame(self, frame: NDArray, previous: _ShownFrame | None) -> None:
        self.least_contrast = min(self.least_contrast, kind_of(self._sensor).contrast(frame))
        if previous is not None:
            has_changed = previous.frame.ravel()[::_CHANGE_STRIDE] != frame.ravel()[::_CHANGE_STRIDE]
            self.least_changed_share = min(self.least_changed_share, float(has_changed.mean()))

    def _note_repeat(self, states: dict[str, NDArray], since: int, step: int) -> None:
        self.repeat_steps = max(self.repeat_steps, step - since)
        for key, vectors in states.items():
            self.repeat_travel[key] = np.fmax(self.repeat_travel[key], np.abs(vectors[step] - vectors[since]))
