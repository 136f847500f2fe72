"""How the recorded sensors behaved, which a bundle keeps so that a Controller can tell a dead one from a quiet one."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pfp.core.description import CameraRecord, Recorded, SensorStats
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from pfp.data.checks.sensor_survey import survey
from pfp.data.kinds import kind_of
from pfp.data.kinds.base import BLANK_CONTRAST
from pfp.data.sampling.windows import Mixture
from pfp.data.table import Table
from pfp.data.thumbnails import camera_record, kept_steps
from pfp.data.vectors import VectorColumn, all_transitions
from pfp.geometry.rotations import written_near

_STARTS = 32  # The most episodes whose first values are kept.
_SAMPLED_EPISODES = 12  # Of each dataset.
_SAMPLED_STEPS = 100  # Of each of those episodes.
_STEPS_AT_ONCE = 20
_CHANGE_STRIDE = 7  # Two frames are compared at every seventh value.
_NOISY_SHARE = 0.5  # A camera is noisy if every frame changes more than this share of its values.
_DIMMER_THAN_USUAL = 4  # In a scene of little contrast, a blank frame has this many times less than most.


def recorded_stats(windows: Mixture, spec: Spec, whole_actions: bool, use_cache: bool = False) -> Recorded:
    """Measure what a bundle stores as `recorded`."""
    largest_steps = {}
    largest_action_steps = None
    sensors = {}
    cameras = {}
    if windows.parts:
        largest_action_steps = _largest_steps(windows, spec.action_key, spec.action_parts).tolist()
        largest_steps = {vector.key: _largest_steps(windows, vector.key).tolist() for vector in spec.vectors}
        sensors = {sensor.key: _sensor_stats(windows, sensor, spec.vectors, use_cache) for sensor in spec.sensors}
        cameras = {camera.key: _camera_record(windows, camera.key) for camera in spec.of_kind("image")}
    return {
        "whole_actions": whole_actions,
        "largest_steps": largest_steps,
        "largest_action_steps": largest_action_steps,
        "starts": _starts(windows, spec),
        "sensors": sensors,
        "cameras": cameras,
    }


def _starts(windows: Mixture, spec: Spec) -> dict[str, list[list[float]]]:
    """Take the first vectors and actions of evenly spread episodes."""
    keys = list(dict.fromkeys([*(vector.key for vector in spec.vectors), spec.action_key]))
    episodes = [(part.table, episode) for part in windows.parts for episode in part.episodes]
    # A correction that is stored as an episode begins in mid-task, where no robot should be sent before it plays.
    episodes = [place for place in episodes if not _begins_with_a_correction(*place)] or episodes
    starts: dict[str, list[list[float]]] = {}
    for index in np.linspace(0, len(episodes) - 1, min(_STARTS, len(episodes))).astype(int):
        table, episode = episodes[index]
        rows = {key: VectorColumn(table, key).at_row(table.first_rows[episode]) for key in keys}
        if all(np.isfinite(row).all() for row in rows.values()):  # A world model's data may be padded.
            for key, row in rows.items():
                starts.setdefault(key, []).append([float(f"{value:.7g}") for value in row])
    return starts


def _begins_with_a_correction(table: Table, episode: int) -> bool:
    return table.segments is not None and bool(table.segments.is_correction[table.first_rows[episode]])


def _largest_steps(windows: Mixture, key: str, layout: Layout | None = None) -> NDArray:
    transitions = all_transitions([VectorColumn(part.table, key) for part in windows.parts])
    if layout:
        transitions = ((written_near(before, after, layout), after) for before, after in transitions)
    block_maxima = [np.fmax.reduce(np.abs(after - before), axis=0, initial=0) for before, after in transitions]
    return np.max(block_maxima, axis=0)


def _sensor_stats(
    windows: Mixture, sensor: Observation, vectors: Sequence[Observation], use_cache: bool
) -> SensorStats:
    """Find the extremes of all recorded frames, held-out ones too."""
    tables = [part.table for part in windows.parts]
    surveys = [survey(table, sensor, use_cache) for table in tables]
    contrasts = np.concatenate([found.contrast for found in surveys])
    blank_contrast = min(BLANK_CONTRAST, float(np.median(contrasts, axis=0).min()) / _DIMMER_THAN_USUAL)

    blank_steps = 0
    repeat_steps = 0
    repeat_travel = {vector.key: np.zeros(math.prod(vector.shape)) for vector in vectors}
    for table, found in zip(tables, surveys, strict=True):
        # With a margin, since a robot's frames are judged before they are shrunk.
        blank_steps = max(blank_steps, int(_run_lengths(found.contrast < 2 * blank_contrast, table).max()))
        ages = _run_lengths(found.is_repeat, table)
        repeat_steps = max(repeat_steps, int(ages.max()))
        rows, views = np.nonzero(ages)
        for key, travel in repeat_travel.items() if len(rows) else ():
            column = VectorColumn(table, key)
            moves = np.abs(column.at(rows) - column.at(rows - ages[rows, views]))
            repeat_travel[key] = np.fmax(travel, np.fmax.reduce(moves))

    extremes = {}
    for name in kind_of(sensor).measures:
        values = np.concatenate([found.measures[name].ravel() for found in surveys])
        if np.isfinite(values).any():
            extremes[name] = [float(np.nanmin(values)), float(np.nanmax(values))]
    return {
        "least_contrast": float(contrasts.min()),
        "blank_contrast": blank_contrast,
        "blank_steps": blank_steps,
        "is_noisy": not kind_of(sensor).is_point_set and _is_noisy(windows, sensor, as_recorded=not vectors),
        "repeat_steps": repeat_steps,
        "repeat_travel": {key: travel.tolist() for key, travel in repeat_travel.items()},
        "extremes": extremes,
    }


def _run_lengths(holds: NDArray[np.bool_], table: Table) -> NDArray[np.int64]:
    """For each of (row, view) flags, count the steps of its episode for which it has held without a break."""
    rows = np.arange(len(holds))[:, None]
    before_episode = np.repeat(table.first_rows - 1, table.lengths)[:, None]
    return rows - np.maximum.accumulate(np.where(holds, before_episode, rows), axis=0)


def _is_noisy(windows: Mixture, camera: Observation, as_recorded: bool) -> bool:
    """Tell whether most values change from each frame to the next, in a sample of the steps.

    Args:
        as_recorded: Whether to read the dataset's own frames, which is slow. Without vectors only its noise shows that
            a camera is alive, and shrinking and compressing remove that.
    """
    for table, rows in _sample_stretches(windows):
        column = (
            table.recorded[camera.key] if as_recorded and camera.key in table.recorded else table.columns[camera.key]
        )
        blocks = (column[rows[start : start + _STEPS_AT_ONCE]] for start in range(0, len(rows), _STEPS_AT_ONCE))
        frames = (kind_of(camera).views(frame) for block in blocks for frame in block)
        for before, after in pairwise(views.reshape(len(views), -1)[:, ::_CHANGE_STRIDE] for views in frames):
            if (before != after).mean(axis=1).min() <= _NOISY_SHARE:
                return False
    return True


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


def _camera_record(windows: Mixture, key: str) -> CameraRecord:
    episodes = [(part.table, episode) for part in windows.parts for episode in part.episodes]
    places = kept_steps([int(table.lengths[episode]) for table, episode in episodes])
    frames = []
    for position, step in places:
        table, episode = episodes[position]
        frames.append(table.columns[key][table.first_rows[[episode]] + step][0])
    return camera_record(frames, [position for position, _ in places])
