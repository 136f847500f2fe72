"""Does a dataset agree with a simulator? Its states are restored, its actions replayed, and the results compared."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

import numpy as np
import scipy  # It loads `spatial` on first use.
from numpy.typing import NDArray

from pfp.core.errors import counted
from pfp.core.spec import Spec
from pfp.data.column_names import entry_names
from pfp.data.columns import names_of_kind
from pfp.data.episodes import Episodes
from pfp.data.kinds.image import image_reader
from pfp.diagnostics.drift_causes import explain_drift
from pfp.diagnostics.replayer import Replay, Replayer
from pfp.evaluation.frame_checks import camera_faults, image_lag, image_mismatch
from pfp.geometry.clouds import clean_clouds
from pfp.sim.base import Frame
from pfp.tasks.base import SimulatedTask

# By what factor recorded positions may differ in size from the restored ones, and from those of fresh episodes.
_MAX_FACTOR_TO_RESTORED = 1.05
_MAX_FACTOR_TO_FRESH = 2.0
_FRESH_EPISODES = 5
# A column differs if this quantile of its errors is above a share of its standard deviation, plus a floor.
_ERROR_QUANTILE = 0.75
_MAX_SHARE_OF_SPREAD = 0.05
_ERROR_FLOOR = 1e-3
_CLOUD_TOLERANCE = 2  # Times the task's replay tolerance.
_MAX_CLOUD_SCALE_ERROR = 0.3


@dataclass(frozen=True)
class ReplayReport:
    """Sentences on what was measured, and on each way in which the dataset and the simulator disagree."""

    measurements: list[str]
    mismatches: list[str]


def check_against_simulator(episodes: Episodes, task: SimulatedTask, spec: Spec, count: int) -> ReplayReport:
    """Replay `count` evenly spaced episodes, with the targets that training would take from them under `spec`."""
    task = task.for_recording()
    task.require_installed()
    make_env = task.env_factory(list(episodes.columns))
    with closing(make_env()) as env:
        return _compare(Replayer(episodes, task, spec, env, count), spec)


def _compare(replayer: Replayer, spec: Spec) -> ReplayReport:
    first_frames = replayer.first_frames()
    mismatches = [
        *_state_scale_mismatch(replayer, first_frames),
        *_cloud_mismatches(replayer, first_frames),
        *_image_mismatches(replayer, first_frames),
    ]

    replays = [replayer.replay(demo, demo.actions) for demo in replayer.demos]
    largest_drifts = [replayer.drift(demo, replay).max() for demo, replay in zip(replayer.demos, replays, strict=True)]
    drift = float(np.median(largest_drifts))

    restored = replayer.restored_vectors()
    if restored:
        mismatches += _vector_mismatches(replayer, restored)
    if drift <= replayer.task.replay_tolerance:  # Only then does a replay show what the recording should.
        if not restored:
            mismatches += _vector_mismatches(replayer, [replay.vectors for replay in replays])
        mismatches += _image_lags(replayer)
        if replayer.target_columns and any(part.delta for part in spec.action_parts):
            mismatches.append("The actions are absolute, but dataset.action_layout takes them for deltas.")
    else:
        cause = explain_drift(replayer, spec.action_offsets[0])
        mismatches.append(f"Replayed actions drift by {drift:.3g} {replayer.task.position_unit}. {cause}")
    return ReplayReport(_measurements(replayer, replays, drift), mismatches)


def _measurements(replayer: Replayer, replays: Sequence[Replay], drift: float) -> list[str]:
    task = replayer.task
    compared_keys = chain.from_iterable(replayer.shared_keys.values())
    successes = sum(replay.success for replay in replays)
    mean_score = np.mean([replay.score for replay in replays])
    lines = [
        f"Compared {', '.join(compared_keys)} in {counted(len(replays), 'episode')}.",
        f"Replayed: {successes} succeed, with a mean score of {mean_score:.3f}.",
        f"Largest drift of a position: {drift:.3g} {task.position_unit} in the median episode "
        f"(limit {task.replay_tolerance}).",
    ]
    unmatched_keys = []
    for kind in ("image", "cloud", "depth"):
        recorded_keys = names_of_kind(replayer.episodes, kind)
        unmatched_keys += [key for key in recorded_keys if key not in replayer.shared_keys.get(kind, ())]
    if unmatched_keys:
        simulated_keys = ", ".join(replayer.env.observation_space)
        lines.append(
            f"NOT compared: {', '.join(unmatched_keys)}. The simulator has {simulated_keys}; "
            "dataset.columns.NEW=STORED gives a column one of those names."
        )
    return lines


def _state_scale_mismatch(replayer: Replayer, first_frames: Sequence[Frame]) -> Iterator[str]:
    """Compare the size of the first positions. Fresh episodes count too, since a wrong state can be restored."""
    key = replayer.task.state_key
    columns = list(chain.from_iterable(replayer.position_columns))
    fresh_frames = [replayer.env.reset(seed=seed)[0] for seed in range(_FRESH_EPISODES)]
    recorded_size = np.linalg.norm([demo.vectors[key][0, columns] for demo in replayer.demos], axis=1).mean()
    for frames, max_factor in ((first_frames, _MAX_FACTOR_TO_RESTORED), (fresh_frames, _MAX_FACTOR_TO_FRESH)):
        simulated_size = np.linalg.norm([frame[key][columns] for frame in frames], axis=1).mean()
        ratio = recorded_size / max(simulated_size, 1e-30)
        if not 1 / max_factor < ratio < max_factor:
            yield f"The positions in {key!r} have a wrong scale: about {ratio:.2g} times the simulator's."
            return


def _vector_mismatches(replayer: Replayer, simulated: Sequence[Mapping[str, NDArray]]) -> Iterator[str]:
    """Compare each demonstration's (step, d) vectors with the `simulated` ones, column by column."""
    for key in replayer.shared_keys["vector"]:
        recorded = [demo.vectors[key] for demo in replayer.demos]
        errors = []
        for simulated_vectors, recorded_vector in zip(simulated, recorded, strict=True):
            errors.append(np.quantile(np.abs(simulated_vectors[key] - recorded_vector), _ERROR_QUANTILE, axis=0))
        limits = _MAX_SHARE_OF_SPREAD * np.concatenate(recorded).std(axis=0) + _ERROR_FLOOR
        wrong_columns = np.flatnonzero(np.median(errors, axis=0) > limits).tolist()
        names = entry_names(replayer.episodes, key)
        if wrong_columns:
            place = ", ".join(names[column] for column in wrong_columns) if names else f"Columns {wrong_columns}"
            yield f"{place} of {key!r} differ from what the simulator gives at the same steps."


def _cloud_mismatches(replayer: Replayer, first_frames: Sequence[Frame]) -> Iterator[str]:
    """Measure how far the points of each first cloud lie from the simulator's nearest."""
    for key in replayer.shared_keys["cloud"]:
        distances = []
        size_ratios = []
        for demo, frame in zip(replayer.demos, first_frames, strict=True):
            padded = clean_clouds(replayer.episodes.read(key, demo.episode, 0, 1))[0]
            num_points = max(1, np.isfinite(padded[:, 0]).sum())
            points = np.nan_to_num(padded[:num_points])
            nearest_distances, _ = scipy.spatial.KDTree(frame[key]).query(points)
            distances.append(nearest_distances.mean())
            size_ratios.append(np.abs(points).mean() / np.abs(frame[key]).mean())
        distance = np.median(distances)
        size_ratio = np.median(size_ratios)
        if distance > _CLOUD_TOLERANCE * replayer.task.replay_tolerance:
            if abs(size_ratio - 1) > _MAX_CLOUD_SCALE_ERROR:
                cause = f"a wrong scale, {size_ratio:.3g} times the simulator's"
            else:
                cause = "another frame or view"
            yield f"The points in {key!r} are off by {distance:.3g} {replayer.task.position_unit}: {cause}."


def _image_mismatches(replayer: Replayer, first_frames: Sequence[Frame]) -> Iterator[str]:
    """Check each first image by itself, and against the simulator's of the same state."""
    readers = {key: image_reader(replayer.episodes, key) for key in replayer.shared_keys["image"]}
    recorded_frames = []
    for demo, simulated_frame in zip(replayer.demos, first_frames, strict=True):
        recorded_frames.append({key: read(demo.episode, 0, 1)[0] for key, read in readers.items()})
        number = replayer.episodes.numbers[demo.episode]
        yield from camera_faults(recorded_frames[-1], number, "the dataset")
        yield from camera_faults({key: simulated_frame[key] for key in readers}, number, "the simulator")
    for key in readers:
        recorded = np.stack([frame[key] for frame in recorded_frames])
        simulated = np.stack([frame[key] for frame in first_frames])
        if mismatch := image_mismatch(recorded, simulated):
            yield f"The images in {key!r} {mismatch}."


def _image_lags(replayer: Replayer) -> Iterator[str]:
    """Find the cameras whose frames are stored a step early or late, judging by the first demonstration."""
    demo = replayer.demos[0]
    for key in replayer.shared_keys["image"]:
        simulated = replayer.replay_camera(demo, key)
        recorded = image_reader(replayer.episodes, key)(demo.episode, 0, len(simulated))
        if lag := image_lag(recorded, simulated):
            shown_step = "before" if lag > 0 else "after"
            yield f"The images in {key!r} have a one-step shift: each shows the step {shown_step}."
