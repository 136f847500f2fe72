"""How a robot's first observations differ from the demonstrations'. Later ones differ anyway, once it goes astray."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from pfp.core.spec import Observation
from pfp.data.checks.idleness import scale_of
from pfp.data.formats.video import resize_frames
from pfp.data.formats.zarr_buffer import LEFT_OPEN
from pfp.data.vectors import VectorColumn
from pfp.diagnostics.causes import figures
from pfp.diagnostics.causes.demonstrations import Demonstrations
from pfp.diagnostics.causes.findings import Finding
from pfp.diagnostics.causes.neighbours import nearest
from pfp.diagnostics.causes.trials import Trial
from pfp.evaluation.spacing import evenly_spaced

_COMPARED_EPISODES = 200
_THUMBNAIL = (24, 24)
_LEFT_BY_CAUSE = 0.7  # Undoing a cause must leave less than this share of the distance.
_FAR = 3.0  # Times the distance within which nearly every demonstration starts from another.
_LEAST_FAR_STATE = 1.0  # In standard deviations of the demonstrations.
_UNITS = {
    1000: "millimetres for metres",
    100: "centimetres for metres, or percent",
    180 / math.pi: "degrees for radians",
    0.001: "metres for millimetres",
    0.01: "metres for centimetres, or a share for percent",
    math.pi / 180: "radians for degrees",
}
_IMAGE_FAULTS: dict[str, Callable[[NDArray], NDArray]] = {
    "BGR, not RGB": lambda images: images[..., ::-1],
    "upside down": lambda images: images[..., ::-1, :, :],
    "mirrored": lambda images: images[..., ::-1, :],
    "turned by half a turn": lambda images: images[..., ::-1, ::-1, :],
}


def deployment_findings(
    trials: Sequence[Trial], demos: Demonstrations, names: dict[str, list[str]]
) -> Iterator[Finding]:
    """`names` are those of the vectors' entries, by column."""
    stopped = [
        trial for trial in trials if trial.stopped_by and trial.stopped_by not in ("KeyboardInterrupt", LEFT_OPEN)
    ]
    if stopped:
        evidence = f"{len(stopped)} of {len(trials)} ended in an error. The last was: {stopped[-1].stopped_by}"
        yield Finding("refusal", evidence, "Fix that first. `pfp run dry_run=true` tries it without moving.")

    spec = demos.spec
    first_rows = demos.table.first_rows[evenly_spaced(_COMPARED_EPISODES, among=len(demos))]
    starts = {key: np.array([trial.histories[0][-1][key] for trial in trials]) for key in spec.keys}
    cameras = spec.of_kind("image")
    recorded = {camera.key: _thumbnails(demos.table.columns[camera.key][first_rows]) for camera in cameras}
    for camera in cameras:
        fault = _image_fault(camera.key, _thumbnails(starts[camera.key]), recorded)
        if fault:
            shown = {
                "robot": starts[camera.key][0],
                "demonstration": demos.table.columns[camera.key][first_rows[:1]][0],
            }
            advice = "Give the policy each camera as it was recorded. For `pfp run`, names.COLUMN=CAMERA chooses one."
            yield Finding("cameras", f"{camera.key!r} {fault}", advice, picture=figures.images(shown))
    for vector in spec.vectors:
        yield from _state_findings(vector, starts[vector.key], demos, first_rows, names.get(vector.key))


def _thumbnails(frames: NDArray) -> NDArray:
    """Shrink (n, ..., h, w, 3) frames to (n, cam, 24, 24, 3)."""
    views = rearrange(frames, "n ... h w c -> n (...) h w c")
    return resize_frames(views, _THUMBNAIL).astype(np.float32)


def _distance(seen: NDArray, recorded: NDArray) -> float:
    """Return how far the median one of the `seen` starts is from the nearest `recorded` one."""
    distances, _ = nearest(seen.reshape(len(seen), -1), recorded.reshape(len(recorded), -1))
    return float(np.median(distances))


def _usual_distance(recorded: NDArray) -> float:
    points = recorded.reshape(len(recorded), -1)
    owners = np.arange(len(points))
    return float(np.quantile(nearest(points, points, episodes=(owners, owners))[0], 0.95, method="lower"))


def _image_fault(key: str, seen: NDArray, recorded: dict[str, NDArray]) -> str | None:
    """Finish a sentence about the camera `key`, if its thumbnails are not like those that were recorded."""
    as_it_is = _distance(seen, recorded[key])
    undone = {f"is {fault}": _distance(undo(seen), recorded[key]) for fault, undo in _IMAGE_FAULTS.items()}
    for other, views in recorded.items():
        if other != key and views.shape[1:] == seen.shape[1:]:
            undone[f"shows what {other!r} did"] = _distance(seen, views)
    usual = max(_usual_distance(recorded[key]), 1e-6)
    if as_it_is <= usual:  # A scene with its objects on the other side looks mirrored too.
        del undone["is mirrored"]
    fault = min(undone, key=undone.__getitem__)
    if undone[fault] < _LEFT_BY_CAUSE * as_it_is:
        share = undone[fault] / as_it_is
        return f"{fault}: undoing that leaves {share:.0%} of its first frames' distance from the demonstrations'."
    if as_it_is > _FAR * usual:
        return (
            f"starts {as_it_is / usual:.3g} times as far from the demonstrations as they do from each other. Has it "
            "moved, or the light changed?"
        )
    return None


def _state_findings(
    vector: Observation, starts: NDArray, demos: Demonstrations, first_rows: NDArray, names: list[str] | None
) -> Iterator[Finding]:
    column = VectorColumn(demos.table, vector.key)
    scale = scale_of(column.at(column.sampled_rows()))
    recorded = column.at(first_rows)
    seen = starts.reshape(len(starts), -1)
    as_it_is = _distance(seen / scale, recorded / scale)
    far = max(_FAR * _usual_distance(recorded / scale), _LEAST_FAR_STATE)
    if as_it_is < far:
        return

    labels = names or [str(entry) for entry in range(column.size)]
    costs = np.square((np.median(seen, axis=0) - np.median(recorded, axis=0)[:, None]) / scale[:, None])
    _, order = linear_sum_assignment(costs + 1e-3 * (1 - np.eye(column.size)))  # Alike entries stay in their places.
    undone = {f"has its entries in another order: {[labels[entry] for entry in np.argsort(order)]}": seen[:, order]}
    for factor, units in _UNITS.items():
        is_nearer = np.abs(np.median(seen / factor - recorded.mean(axis=0), axis=0)) < np.abs(
            np.median(seen - recorded.mean(axis=0), axis=0)
        )
        undone[f"is in another unit ({units})"] = np.where(is_nearer, seen / factor, seen)
    distances = {fault: _distance(values / scale, recorded / scale) for fault, values in undone.items()}
    fault = min(distances, key=distances.__getitem__)
    advice = "Convert it to the dataset's units and order. For `pfp run`, names.COLUMN=[...] lists the motors."
    if distances[fault] > min(far, _LEFT_BY_CAUSE * as_it_is):
        fault = "starts where no demonstration does"
        advice = "Start from the demonstrations' pose. If it is that pose, compare the two calibrations."
    evidence = (
        f"{vector.key!r} {fault}. It begins at {_median_pose(seen, names)}, and the demonstrations at "
        f"{_median_pose(recorded, names)}."
    )
    yield Finding("state", evidence, advice)


def _median_pose(vectors: NDArray, names: list[str] | None) -> str:
    medians = np.round(np.median(vectors, axis=0), 3).tolist()
    return ", ".join(f"{name} {value}" for name, value in zip(names, medians, strict=True)) if names else str(medians)
