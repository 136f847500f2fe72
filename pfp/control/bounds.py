"""How far a robot's inputs may lie from the training data's, as plain arrays that an export can hold too."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.layouts import Layout, Part
from pfp.core.spec import Observation

_NEAR = 0.25  # Of a column's range. Past it an input is unusual, and past `_FAR` it is wrong.
_FAR = 2.0
_NEAR_OF_WIDEST = 0.1  # Of the widest range in its part: a column that hardly moved in training still jitters.
_MOTION = 0.05  # Of a column's range: a move that a camera should show.
_JUMP_STEPS = 4  # Times the largest recorded step.
_BLANK_CONTRAST, _USUAL_BLANK_CONTRAST = 3.0, 1.0  # Of 255. The second is for a bundle that recorded none.
_REPEAT_SECONDS, _REPEAT_STEPS = 0.5, 5
SHRUNK = 0.04  # Of the usual magnitude: what metres are of millimetres, or radians of degrees.
STRAY_POINTS = 0.5  # The share of a cloud that may lie far outside.


@dataclass(frozen=True)
class Interval:
    low: NDArray
    high: NDArray

    def excludes(self, values: NDArray) -> NDArray[np.bool_]:
        return (values < self.low) | (values > self.high)

    def widened(self, margins: Any) -> "Interval":
        return Interval(self.low - margins, self.high + margins)

    def __getitem__(self, span: slice) -> "Interval":
        return Interval(self.low[span], self.high[span])

    @property
    def widths(self) -> NDArray:
        return self.high - self.low

    @property
    def magnitudes(self) -> NDArray:
        return np.maximum(np.abs(self.low), np.abs(self.high))


def near_to(recorded: Interval) -> Interval:
    """For the columns of one part."""
    floor = _NEAR_OF_WIDEST * recorded.widths.max() or 0.05 * recorded.magnitudes.max() + 1e-3
    return recorded.widened(np.maximum(_NEAR * recorded.widths, floor))


def far_from(recorded: Interval, share_a_unit: bool) -> Interval:
    """Where the columns may differ in their unit, a wide one must not lend a narrow one all of its width."""
    widest = recorded.widths.max()
    floor = widest if share_a_unit else np.minimum(widest, np.maximum(recorded.magnitudes, widest / 4))
    floor = np.maximum(floor, recorded.magnitudes / 4) if widest else np.maximum(recorded.magnitudes, 1)
    return recorded.widened(np.maximum(_FAR * recorded.widths, floor))


def is_circular(part: Part) -> bool:
    """Whether far-apart numbers can mean the same."""
    return part.role == "rotation" or part.kind == "angle"


class VectorBounds:
    """For one observed vector, by its raw columns. `inner` is its recorded range in the layout `inner_layout`.

    `motion` is the least change that counts as a move, and `jump` one that no step within an episode makes.
    """

    def __init__(
        self, layout: Layout, inner_layout: Layout, inner: Interval, largest_steps: list[float] | None
    ) -> None:
        rows: list[list[NDArray]] = []
        for part, inner_part in zip(layout, inner_layout, strict=True):
            unlimited = np.full(part.size, np.inf)
            if is_circular(part):
                most = np.full(part.size, 1.5 if part.kind in ("quaternion", "rot6d") else 2 * part.turn)
                most = unlimited if part.delta and part.kind == "axis_angle" else most
                rows.append([-most, most, unlimited, unlimited])
                continue
            recorded = inner[inner_part.span]
            far = far_from(recorded, share_a_unit=part.kind != "other")
            scales = np.maximum(recorded.widths, _NEAR_OF_WIDEST * (far.widths - recorded.widths) / 2)
            jump = np.full(part.size, recorded.widths.max() / 2 or np.inf) if part.kind == "position" else unlimited
            if largest_steps is not None:
                jump = np.maximum(_JUMP_STEPS * np.array(largest_steps)[part.span], 2 * _MOTION * scales)
            rows.append([far.low, far.high, _MOTION * scales, jump])
        low, high, self.motion, self.jump = np.hstack(rows)
        self.far = Interval(low.astype(np.float32), high.astype(np.float32))


@dataclass(frozen=True)
class SensorBounds:
    """A view is blank below `contrast`. It is frozen once it has stood for more than `steps` while a column of a vector
    moved by more than its `travel`, or, if it `must_change`, whatever moved."""

    contrast: float
    steps: int
    travel: dict[str, NDArray]
    must_change: bool


class Bounds:
    """Of all that a model observes."""

    def __init__(self, model: Any) -> None:
        self._spec = model.spec
        self._habits = model.description["recorded"]
        self.forms: dict[str, tuple[Layout, Layout]] = {}  # Each vector's layout, and its inner one.
        self.recorded: dict[str, Interval] = {}
        self.vectors: dict[str, VectorBounds] = {}
        for key, known in model.preprocessor.range_of.items():
            self.recorded[key] = Interval(known.low.cpu().numpy(), known.high.cpu().numpy())
        for item in self._spec.of_kind("vector"):
            form = model.preprocessor.state_form if item.key == self._spec.state_key else None
            plain = Layout.parse([f"other:{int(np.prod(item.shape))}"])
            self.forms[item.key] = (form.layout, form.inner) if form else (plain, plain)
            steps = self._habits["largest_steps"].get(item.key)
            self.vectors[item.key] = VectorBounds(*self.forms[item.key], self.recorded[item.key], steps)
        self.clouds = {item.key: far_cloud(self.recorded[item.key]) for item in self._spec.of_kind("cloud")}
        self.sensors = {item.key: self._of_sensor(item) for item in self._spec.observations if item.kind != "vector"}

    def _of_sensor(self, item: Observation) -> SensorBounds:
        habits = self._habits["sensors"].get(item.key)
        steps = max(_REPEAT_STEPS, round(_REPEAT_SECONDS * (self._spec.control_hz or 0)))
        travel = {key: bounds.motion for key, bounds in self.vectors.items()}
        if habits is None:
            return SensorBounds(_USUAL_BLANK_CONTRAST, 2 * steps, travel, must_change=False)
        return SensorBounds(
            contrast=min(_BLANK_CONTRAST, habits["least_contrast"] / 2),
            steps=max(steps, 2 * habits["repeat_steps"]),
            travel={
                key: np.maximum(least, 2 * np.array(habits["repeat_travel"][key])) for key, least in travel.items()
            },
            must_change=habits["is_noisy"] and not self.vectors,
        )


def far_cloud(recorded: Interval) -> Interval:
    return recorded[:3].widened(recorded[:3].widths.max())
