"""How far a robot's inputs may lie from the training data's, as plain arrays that an export can hold too.

An input outside the *near* bounds is unusual, and brings a warning. One outside the *far* bounds is wrong.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.control.interval import Interval
from pfp.control.summary import ModelSummary
from pfp.core.description import SensorStats
from pfp.core.layouts import Layout, Part
from pfp.data.kinds.base import BLANK_CONTRAST

SHRUNK_RATIO = 0.04  # Below this share of its usual size, an input is in a larger unit, as radians are to degrees.
MAX_STRAY_SHARE = 0.5  # Of a cloud's points, that may lie outside the far bounds.

# In widths of a column's recorded range.
_NEAR_MARGIN = 0.25
_FAR_MARGIN = 2.0
_MOTION = 0.05  # A move that a camera should show.
_JITTER = 0.1  # Of the widest range in a part: a column that hardly moved in training still jitters.
_MIN_CLOUD_SPAN = 0.002  # Of the widest range of its axes.

_NEAR_MARGIN_OF_CONSTANT = 0.05  # Of the magnitude of a part that never moved.
_JUMP_FACTOR = 4  # Times the largest recorded step.
_SWITCH_MARGIN = 1.0  # A network gets a constant entry unscaled, so a change of this size is an ordinary input.
# From radians to degrees, from shares to percent or metres to centimetres, from radians to ticks, and to millimetres.
_UNIT_RATIOS = (180 / math.pi, 100, 4096 / math.tau, 1000)
_LARGEST_IN_BASE_UNITS = (
    math.tau
)  # Numbers up to this are likely in metres or radians, and so hardly in a smaller unit.
_WRONG_DEPTH_FACTOR = 5  # By which a median depth lies outside the recorded range.
_MIN_SHARE_OF_POINTS = 0.25  # Of the fewest that a cloud had in training.
# Divided by training's scale, colours on the other scale come out far above 1, or all but black.
_MIN_SHARE_OF_BRIGHTNESS = 0.02
_MAX_UNIT_ENTRY = 1.5  # Of a quaternion or a rotation matrix.

_BLANK_CONTRAST_IF_UNRECORDED = 1.0
_FROZEN_SECONDS = 0.5  # A view may repeat for this long, and for at least `_FROZEN_STEPS`.
_FROZEN_STEPS = 5
_STATS_FACTOR = 2  # How far a sensor may exceed the worst that it did in training.


def near_bounds(recorded: Interval) -> Interval:
    """Widen the recorded range of one part's columns to what is not yet unusual."""
    least_margin = _JITTER * recorded.widths.max()
    if least_margin == 0:
        least_margin = _NEAR_MARGIN_OF_CONSTANT * recorded.magnitudes.max() + 1e-3
    return recorded.widened(np.maximum(_NEAR_MARGIN * recorded.widths, least_margin))


def far_bounds(recorded: Interval, share_a_unit: bool) -> Interval:
    """Widen the recorded range of one part's columns to what is not yet wrong.

    A narrow column borrows its margin from the part's widest, but only some of it if their units may differ.
    """
    widest = recorded.widths.max()
    if widest == 0:
        least_margins = np.maximum(recorded.magnitudes, 1)
    else:
        borrowed = widest if share_a_unit else np.minimum(widest, np.maximum(recorded.magnitudes, widest / 4))
        least_margins = np.maximum(borrowed, recorded.magnitudes / 4)
    if not share_a_unit or len(recorded.low) == 1:
        # An entry that never changed may be a switch, which reads 0 and 1, or -1 and 1.
        switch_margins = np.where(recorded.magnitudes == 1, 2, 1) * _SWITCH_MARGIN
        least_margins = np.maximum(least_margins, switch_margins * (recorded.widths == 0))
    return recorded.widened(np.maximum(_FAR_MARGIN * recorded.widths, least_margins))


def larger_units(recorded: Interval) -> list[Interval]:
    """Return where one part's recorded values would lie in each ordinary larger unit, if that is no usual place.

    Being small is not enough, since a robot's zero pose is small in every unit.
    """
    largest = recorded.magnitudes.max()
    near = near_bounds(recorded)
    usual = near if largest > _LARGEST_IN_BASE_UNITS else recorded.widened(_MOTION * recorded.widths.max())
    # Beside joints in degrees there may be a gripper from 0 to 1, which keeps its unit.
    may_stay = recorded.magnitudes < SHRUNK_RATIO * largest
    boxes = []
    for ratio in _UNIT_RATIOS:
        low = np.where(may_stay, np.minimum(usual.low / ratio, near.low), usual.low / ratio)
        high = np.where(may_stay, np.maximum(usual.high / ratio, near.high), usual.high / ratio)
        if ((high < near.low) | (low > near.high)).any():
            boxes.append(Interval(low, high))
    return boxes


def is_circular(part: Part) -> bool:
    """Return whether far-apart numbers can mean the same, as 0 and 360 degrees do."""
    return part.role == "rotation" or part.kind == "angle"


@dataclass(frozen=True)
class VectorPart:
    """One part of an observed vector.

    Attributes:
        raw: Its columns as the robot gives them.
        encoded: Its columns as the network sees them, where a rotation is the same however it was written.
        recorded: The training data's range of the encoded columns.
        larger_units: Boxes of the raw columns. Values that lie inside one are in a larger unit than in training.
    """

    raw: Part
    encoded: Part
    recorded: Interval
    larger_units: list[Interval]


@dataclass(frozen=True)
class VectorBounds:
    """The limits of each raw column of an observed vector, or of some of its parts.

    Attributes:
        motion: The least change that counts as a move.
        jump: A change that no step within an episode makes.
    """

    parts: tuple[VectorPart, ...]
    far: Interval
    motion: NDArray
    jump: NDArray


@dataclass(frozen=True)
class CloudBounds:
    """The limits of a cloud's x, y and z. A cloud that spans less than `least_span` must be in a larger unit."""

    recorded: Interval
    near: Interval
    far: Interval
    least_span: float
    least_points: float
    least_brightness: float


@dataclass(frozen=True)
class DepthBounds:
    """The limits of a depth image's median reading."""

    recorded: Interval
    far: Interval


@dataclass(frozen=True)
class SensorBounds:
    """When a camera or depth sensor counts as dead.

    Attributes:
        contrast: Below it, a view is blank as none in training was.
        dim_contrast, dim_steps: A view may have less contrast than the first for as many steps as the second, as when a
            wrist camera closes on an object. For longer it is blank too, provided that the robot has moved meanwhile.
        steps: A view that has repeated for longer is frozen, provided that the robot has moved meanwhile.
        travel: By key, how far a column of a vector must go for the robot to have moved.
        must_change: Whether a repeated view is frozen even if nothing is known to have moved.
    """

    contrast: float
    dim_contrast: float
    dim_steps: int
    steps: int
    travel: dict[str, NDArray]
    must_change: bool


class Bounds:
    """The limits of all that a model observes, by key. All but the vectors are `sensors`."""

    def __init__(self, summary: ModelSummary) -> None:
        spec = summary.spec
        stats = summary.recorded
        self.recorded = summary.ranges

        self.vectors: dict[str, VectorBounds] = {}
        for vector in spec.vectors:
            is_state = vector.key == spec.state_key
            layout = (spec.state_layout if is_state else None) or Layout.unknown(math.prod(vector.shape))
            encoded_layout = (summary.encoded_state_layout if is_state else None) or layout
            largest_steps = stats["largest_steps"].get(vector.key)
            self.vectors[vector.key] = _vector_bounds(layout, encoded_layout, self.recorded[vector.key], largest_steps)

        # The recorded ranges of sensors are of a sample of frames, and these are of all.
        extremes = {key: sensor["extremes"] for key, sensor in stats["sensors"].items()}
        self.clouds: dict[str, CloudBounds] = {}
        for cloud in spec.of_kind("cloud"):
            fewest = min(cloud.shape[0], summary.fewest_points[cloud.key])
            self.clouds[cloud.key] = _cloud_bounds(self.recorded[cloud.key], fewest, extremes.get(cloud.key, {}))
        self.depths: dict[str, DepthBounds] = {}
        for depth in spec.of_kind("depth"):
            self.depths[depth.key] = _depth_bounds(self.recorded[depth.key], extremes.get(depth.key, {}))

        motions = {key: bounds.motion for key, bounds in self.vectors.items()}
        self.sensors: dict[str, SensorBounds] = {}
        for sensor in spec.sensors:
            self.sensors[sensor.key] = _sensor_bounds(stats["sensors"].get(sensor.key), motions, spec.control_hz)


def _vector_bounds(
    layout: Layout, encoded_layout: Layout, recorded: Interval, largest_steps: list[float] | None
) -> VectorBounds:
    """Join the bounds of each part. `largest_steps` is each column's in training, if that is known."""
    parts = []
    pieces = []
    for raw, encoded in zip(layout, encoded_layout, strict=True):
        can_shrink = raw.size > 1 and not is_circular(raw)
        part = VectorPart(
            raw, encoded, recorded[encoded.span], larger_units(recorded[encoded.span]) if can_shrink else []
        )
        parts.append(part)
        pieces.append(_circular_bounds(part) if is_circular(raw) else _linear_bounds(part, largest_steps))
    low = np.hstack([piece.far.low for piece in pieces]).astype(np.float32)
    high = np.hstack([piece.far.high for piece in pieces]).astype(np.float32)
    motion = np.hstack([piece.motion for piece in pieces])
    jump = np.hstack([piece.jump for piece in pieces])
    return VectorBounds(tuple(parts), Interval(low, high), motion, jump)


def _circular_bounds(part: VectorPart) -> VectorBounds:
    """Allow any way of writing a rotation or an angle. It may wrap around, so no change is a move or a jump."""
    raw = part.raw
    unlimited = np.full(raw.size, np.inf)
    if raw.delta and raw.kind == "axis_angle":  # It is often scaled.
        largest = unlimited
    elif raw.kind in ("quaternion", "rot6d"):
        largest = np.full(raw.size, _MAX_UNIT_ENTRY)
    else:
        largest = np.full(raw.size, 2 * raw.full_turn)
    return VectorBounds((part,), Interval(-largest, largest), motion=unlimited, jump=unlimited)


def _linear_bounds(part: VectorPart, largest_steps: list[float] | None) -> VectorBounds:
    raw = part.raw
    widths = part.recorded.widths
    far = far_bounds(part.recorded, share_a_unit=raw.kind != "other")
    scales = np.maximum(widths, _JITTER * (far.widths - widths) / 2)
    if largest_steps is not None:
        jump = np.maximum(_JUMP_FACTOR * np.array(largest_steps)[raw.span], 2 * _MOTION * scales)
    elif raw.kind == "position":
        jump = np.full(raw.size, widths.max() / 2 or np.inf)
    else:
        jump = np.full(raw.size, np.inf)
    return VectorBounds((part,), far, motion=_MOTION * scales, jump=jump)


def _cloud_bounds(recorded: Interval, fewest_points: float, extremes: dict[str, list[float]]) -> CloudBounds:
    """`recorded` is the range of x, y, z and any colours. `extremes` may be unknown."""
    least = defaultdict(lambda: math.inf, {name: low for name, (low, _) in extremes.items()})
    box = recorded[:3]
    widest = float(box.widths.max())
    usual_brightness = float(recorded[3:].high.max(initial=0))
    return CloudBounds(
        recorded=box,
        near=near_bounds(box),
        far=box.widened(widest),
        least_span=min(_MIN_CLOUD_SPAN * widest, least["span"] / _STATS_FACTOR),
        least_points=_MIN_SHARE_OF_POINTS * min(fewest_points, least["points"]),
        least_brightness=min(_MIN_SHARE_OF_BRIGHTNESS * usual_brightness, least["brightness"] / _STATS_FACTOR),
    )


def _depth_bounds(recorded: Interval, extremes: dict[str, list[float]]) -> DepthBounds:
    depths = np.hstack([recorded.low, recorded.high, extremes.get("median", [])])
    seen = Interval(depths.min(keepdims=True), depths.max(keepdims=True))
    return DepthBounds(seen, Interval(seen.low / _WRONG_DEPTH_FACTOR, seen.high * _WRONG_DEPTH_FACTOR))


def _sensor_bounds(stats: SensorStats | None, motions: dict[str, NDArray], control_hz: float | None) -> SensorBounds:
    """Allow a sensor what it did in training, by its `stats`. Where those are unknown, the limits are looser."""
    steps = max(_FROZEN_STEPS, round(_FROZEN_SECONDS * (control_hz or 0)))
    if stats is None:
        return SensorBounds(_BLANK_CONTRAST_IF_UNRECORDED, 0.0, 0, _STATS_FACTOR * steps, motions, must_change=False)
    travel = {}
    for key, motion in motions.items():
        travel[key] = np.maximum(motion, _STATS_FACTOR * np.array(stats["repeat_travel"][key]))
    return SensorBounds(
        contrast=min(BLANK_CONTRAST, stats["least_contrast"] / _STATS_FACTOR),
        dim_contrast=stats["blank_contrast"],
        dim_steps=max(steps, _STATS_FACTOR * stats["blank_steps"]),
        steps=max(steps, _STATS_FACTOR * stats["repeat_steps"]),
        travel=travel,
        must_change=stats["is_noisy"] and not motions,
    )
