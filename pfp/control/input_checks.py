"""Comparing one observed vector, cloud or depth image with the training data, and wording what is off."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pfp.control.bounds import (
    MAX_STRAY_SHARE,
    SHRUNK_RATIO,
    Bounds,
    CloudBounds,
    DepthBounds,
    VectorBounds,
    VectorPart,
    is_circular,
    near_bounds,
)
from pfp.control.interval import Interval
from pfp.core.columns import entry_label, entry_labels
from pfp.geometry.clouds import count_distinct
from pfp.geometry.rotations import why_no_rotation

EncodeState = Callable[[NDArray], NDArray]  # From a raw (d,) state to the form that the network sees.

# Margins of a rotation matrix's entries, and so about as many radians.
_NEAR_ROTATION = 0.25
_FAR_ROTATION = 1.0
_UNIT_LENGTH_ERROR = 1e-3  # Of four numbers that are taken for a quaternion, though nobody declared one.
_MAX_UNUSUAL_SHARE = 0.2  # Of a cloud's points, that may lie outside the near bounds.
_MAX_BRIGHTNESS = 1.01  # Divided by training's scale, colours on a larger scale come out far above 1.
_UNUSUAL_DEPTH_FACTOR = 1.25  # By which the median depth lies outside the recorded range.


@dataclass(frozen=True)
class Finding:
    """Something that is off. `problem` ends a sentence that begins with the key. A wrong input must stop the policy.

    Attributes:
        may_be_a_turn: It is a valid rotation, to which a robot that began right can have turned.
    """

    problem: str
    is_wrong: bool
    may_be_a_turn: bool = False


class RangeCheck(Protocol):
    def findings(self, frame: NDArray, /) -> Iterator[Finding]: ...


def range_checks(bounds: Bounds, names: Mapping[str, list[str]], encode_state: EncodeState) -> dict[str, RangeCheck]:
    """Make the test of each observation that has a range, by key."""
    checks: dict[str, RangeCheck] = {}
    for key, vector_bounds in bounds.vectors.items():
        checks[key] = VectorCheck(vector_bounds, names.get(key), encode_state)
    checks |= {key: CloudCheck(cloud_bounds) for key, cloud_bounds in bounds.clouds.items()}
    checks |= {key: DepthCheck(depth_bounds) for key, depth_bounds in bounds.depths.items()}
    return checks


class VectorCheck:
    """The test of one observed vector, part by part."""

    def __init__(self, bounds: VectorBounds, names: list[str] | None, encode_state: EncodeState) -> None:
        self._names = names
        self._bounds = bounds
        has_circular_part = any(is_circular(part.raw) for part in bounds.parts)
        self._encode = encode_state if has_circular_part else None
        near = [_near_bounds_of(part) for part in bounds.parts]
        self._near = Interval(np.hstack([piece.low for piece in near]), np.hstack([piece.high for piece in near]))

    def findings(self, vector: NDArray) -> Iterator[Finding]:
        """Yield a finding for each part of a raw vector that is unusual or wrong."""
        vector = vector.ravel()
        encoded = self._encode(vector) if self._encode else vector
        is_far = self._bounds.far.excludes(vector)
        is_unusual = self._near.excludes(encoded)

        for part in self._bounds.parts:
            columns = vector[part.raw.span]
            is_wrong = bool(is_far[part.raw.span].any())
            if part.raw.role == "rotation":
                is_wrong |= why_no_rotation(columns[None], part.raw) is not None
            if not (is_wrong or is_unusual[part.encoded.span].any()):
                continue
            if is_circular(part.raw):
                may_be_a_turn = not is_wrong
                is_wrong |= bool(part.recorded.widened(_FAR_ROTATION).excludes(encoded[part.encoded.span]).any())
                problem = _describe_rotation(part, columns, self._names)
            else:
                may_be_a_turn = len(columns) == 4 and abs(float(np.linalg.norm(columns)) - 1) < _UNIT_LENGTH_ERROR
                is_wrong |= any(box.holds(columns) for box in part.larger_units)
                severities = is_unusual[part.encoded.span].astype(int) + is_far[part.raw.span]
                problem = _describe_column(part, columns, int(np.argmax(severities)), self._names)
            yield Finding(f"is outside the training range: {problem}", is_wrong, may_be_a_turn)


def _near_bounds_of(part: VectorPart) -> Interval:
    return part.recorded.widened(_NEAR_ROTATION) if is_circular(part.raw) else near_bounds(part.recorded)


def _describe_rotation(part: VectorPart, columns: NDArray, names: list[str] | None) -> str:
    place = f"in {entry_labels(names, part.raw.columns)}" if names else f"from column {part.raw.start} on"
    return (
        f"the {part.raw.name} {place} is {_rounded(columns)}, unlike any in training. "
        "Are degrees, the order or the frame mixed up?"
    )


def _describe_column(part: VectorPart, columns: NDArray, index: int, names: list[str] | None) -> str:
    recorded = part.recorded
    return (
        f"{entry_label(names, part.raw.start + index)} is {columns[index]:.4g}, and was "
        f"{recorded.low[index]:.4g} to {recorded.high[index]:.4g}. {_likely_cause(columns, recorded)}"
    )


class CloudCheck:
    """The test of one observed cloud: where its points lie, how many there are, and how bright."""

    def __init__(self, bounds: CloudBounds) -> None:
        self._bounds = bounds

    def findings(self, cloud: NDArray) -> Iterator[Finding]:
        """Yield what is off in a prepared (point, 3 or 6) cloud."""
        yield from self._point_findings(cloud[:, :3])
        colors = cloud[:, 3:]
        if colors.size:
            brightness = colors.max()
            if brightness > _MAX_BRIGHTNESS or brightness < self._bounds.least_brightness:
                problem = f"has {brightness:.3g} of full brightness at most. Are 0 to 1 and 0 to 255 mixed up?"
                yield Finding(problem, is_wrong=True)

    def _point_findings(self, points: NDArray) -> Iterator[Finding]:
        bounds = self._bounds
        box = Interval(points.min(axis=0), points.max(axis=0))
        has_shrunk = box.widths.max() < bounds.least_span
        if has_shrunk or _share_outside(bounds.near, points) > _MAX_UNUSUAL_SHARE:
            is_far = _share_outside(bounds.far, points) > MAX_STRAY_SHARE
            problem = (
                f"is outside the training range: its points span {_corners(box)}, and spanned "
                f"{_corners(bounds.recorded)}. {_likely_cause(points, bounds.recorded)} Or is it uncropped?"
            )
            yield Finding(problem, is_wrong=bool(has_shrunk or is_far))
            return
        count = count_distinct(points)
        if count < bounds.least_points:
            yield Finding(f"has {count} points to use, far fewer than any in training. Is the camera blocked?", True)


class DepthCheck:
    """The test of one observed depth image: whether most of its readings are as far as those in training."""

    def __init__(self, bounds: DepthBounds) -> None:
        self._far = bounds.far
        self._nearest = float(bounds.recorded.low[0])
        self._farthest = float(bounds.recorded.high[0])

    def findings(self, depths: NDArray) -> Iterator[Finding]:
        """Yield what is off in a prepared (h, w, 1) image. One without any reading is left to the test for blanks."""
        readings = depths[depths > 0]
        median = float(np.median(readings)) if readings.size else self._nearest
        factor = max(self._nearest / median, median / self._farthest)
        if factor > _UNUSUAL_DEPTH_FACTOR:
            problem = (
                f"is outside the training range: its median depth is {median:.4g}, and all were {self._nearest:.4g} "
                f"to {self._farthest:.4g}. Are metres and millimetres mixed up?"
            )
            yield Finding(problem, is_wrong=not self._far.holds(np.array([median])))


def _share_outside(box: Interval, points: NDArray) -> float:
    return box.excludes(points).any(axis=1).mean()


def _corners(box: Interval) -> list[float]:
    return _rounded(np.hstack([box.low, box.high]))


def _rounded(numbers: NDArray) -> list[float]:
    return numbers.astype(float).round(3).tolist()


def _size_ratio(observed: NDArray, recorded: Interval) -> float:
    return float(np.abs(observed).max() / max(recorded.magnitudes.max(), 1e-9))


def _likely_cause(observed: NDArray, recorded: Interval) -> str:
    ratio = _size_ratio(observed, recorded)
    if ratio > 1 / SHRUNK_RATIO:
        return "Is it in millimetres, degrees or another smaller unit?"
    if ratio < SHRUNK_RATIO:
        return "Is it in a larger unit, or at its zero pose?"
    return "Is it in another frame, or somewhere new?"
