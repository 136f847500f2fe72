"""Stopping a policy whose inputs cannot be right: another unit or frame, or a camera that is dead."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from pfp.control.bounds import SHRUNK, STRAY_POINTS, Bounds, Interval, is_circular, near_to
from pfp.core.errors import PfpError
from pfp.core.spec import Observation
from pfp.data.checks.habits import contrast, views_of
from pfp.geometry.rotations import why_no_rotation
from pfp.models.model import Model
from pfp.processing.ranges import count_distinct

_NEAR_ROTATION, _FAR_ROTATION = 0.25, 1.0  # In a matrix's entries, and so about as many radians.
_UNUSUAL_POINTS = 0.2  # The share of a cloud that may lie outside.
_FEW_POINTS = 0.25  # Of the fewest in training.

Frame = Mapping[str, NDArray]
Finding = tuple[bool, str]  # Whether it must stop the policy, and what it is.


@dataclass(frozen=True)
class _Still:
    """A view, and the step and vectors at which it first came."""

    content: bytes
    step: int
    vectors: Frame


@dataclass(frozen=True)
class Memory:
    """What a guard has seen of an episode. It is replaced and never changed, so a refused step can be taken back."""

    stills: Mapping[tuple[str, int], _Still] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)  # Of unusual inputs: the first for each key.


class Guard:
    """Without `stops`, what would stop the policy is only noted."""

    def __init__(self, model: Model, stops: bool) -> None:
        self._spec, self._stops = model.spec, stops
        self._state_form = model.preprocessor.state_form
        self.bounds = Bounds(model)
        clouds = self._spec.of_kind("cloud")
        self._fewest = {item.key: float(model.preprocessor.range_of[item.key].get_buffer("fewest")) for item in clouds}
        self._near = {key: self._near_bounds(key) for key in self.bounds.vectors}
        self._near_clouds = {item.key: near_to(self.bounds.recorded[item.key][:3]) for item in clouds}
        self.memory = Memory()
        self.step = 0

    def _near_bounds(self, key: str) -> Interval:
        pieces = []
        for part, inner in zip(*self.bounds.forms[key], strict=True):
            recorded = self.bounds.recorded[key][inner.span]
            pieces.append(recorded.widened(_NEAR_ROTATION) if is_circular(part) else near_to(recorded))
        return Interval(np.hstack([piece.low for piece in pieces]), np.hstack([piece.high for piece in pieces]))

    def check_vector(self, key: str, values: NDArray) -> None:
        """The quick test, for the steps that the policy does not read."""
        if self._stops and self.bounds.vectors[key].far.excludes(values.ravel()).any():
            self._conclude(key, self._of_vector(key, values.ravel()))

    def check_frame(self, frame: Frame) -> None:
        """Of a prepared frame or goal, by itself."""
        for item in (item for item in self._spec.observations if item.key in frame):
            values = frame[item.key]
            if item.kind == "vector":
                self._conclude(item.key, self._of_vector(item.key, values.ravel()))
            elif item.kind == "cloud":
                self._conclude(item.key, self._of_cloud(item.key, values))
            elif any(contrast(view) < self.bounds.sensors[item.key].contrast for view in views_of(item, values)):
                self._conclude(item.key, iter([(True, "is blank, as no frame in training was. Is the camera dead?")]))

    def __call__(self, raw: Mapping[str, ArrayLike], frame: Frame) -> None:
        """Of the present step's frame, as it came and prepared."""
        self.check_frame(frame)
        vectors = {key: frame[key].ravel() for key in self.bounds.vectors}
        for item in (item for item in self._spec.observations if item.kind != "vector"):
            # A prepared cloud is drawn anew at every step.
            values = frame[item.key] if item.kind == "image" else np.asarray(raw[item.key])
            self._conclude(item.key, self._of_repeats(item, values, vectors))

    def _conclude(self, key: str, findings: Iterator[Finding]) -> None:
        for is_grave, problem in sorted(findings, key=lambda finding: not finding[0])[:1]:
            message = f"The observation's {key!r} {problem}"
            if is_grave and self._stops:
                raise PfpError(
                    f"{message} No action is given. If the input is right, switch the guard off: guard=False."
                )
            self.memory = replace(self.memory, notes={key: message, **self.memory.notes})

    def _of_repeats(self, item: Observation, values: NDArray, vectors: Frame) -> Iterator[Finding]:
        bounds = self.bounds.sensors[item.key]
        for index, view in enumerate(views_of(item, values)):
            content = view.tobytes()
            still = self.memory.stills.get((item.key, index))
            if still is None or still.content != content:
                stills = {**self.memory.stills, (item.key, index): _Still(content, self.step, vectors)}
                self.memory = replace(self.memory, stills=stills)
            elif self.step - still.step > bounds.steps:
                moved = [
                    key for key in vectors if (np.abs(vectors[key] - still.vectors[key]) > bounds.travel[key]).any()
                ]
                if moved or bounds.must_change:
                    while_moving = f", while {moved[0]!r} has moved" if moved else ""
                    yield (
                        True,
                        f"has not changed in {self.step - still.step} steps{while_moving}. Is the camera frozen?",
                    )

    def _of_vector(self, key: str, values: NDArray) -> Iterator[Finding]:
        layout, inner_layout = self.bounds.forms[key]
        encoded = values
        if self._state_form is not None and any(map(is_circular, layout)):
            # In the inner layout, a rotation is the same however it was written.
            encoded = self._state_form.encode(torch.from_numpy(values)).numpy()
        is_far = self.bounds.vectors[key].far.excludes(values)
        is_unusual = self._near[key].excludes(encoded)
        for part, inner in zip(layout, inner_layout, strict=True):
            own = values[part.span]
            is_wrong = bool(is_far[part.span].any())
            is_wrong |= part.role == "rotation" and why_no_rotation(own[None], part) is not None
            if not (is_wrong or is_unusual[inner.span].any()):
                continue
            recorded = self.bounds.recorded[key][inner.span]
            if is_circular(part):
                is_wrong |= bool(recorded.widened(_FAR_ROTATION).excludes(encoded[inner.span]).any())
                problem = (
                    f"the {part.name} from column {part.start} on is {own.astype(float).round(3).tolist()}, unlike any "
                    "in training. Are degrees, the order or the frame mixed up?"
                )
            else:
                is_wrong |= part.size > 1 and _ratio(own, recorded) < SHRUNK
                index = int(np.argmax(is_unusual[inner.span].astype(int) + is_far[part.span]))
                problem = (
                    f"column {part.start + index} is {own[index]:.4g}, and was {recorded.low[index]:.4g} to "
                    f"{recorded.high[index]:.4g}. {_cause(own, recorded)}"
                )
            yield is_wrong, f"is outside the training range: {problem}"

    def _of_cloud(self, key: str, cloud: NDArray) -> Iterator[Finding]:
        points, colors = cloud[:, :3], cloud[:, 3:]
        recorded = self.bounds.recorded[key]
        seen = Interval(points.min(axis=0), points.max(axis=0))
        has_shrunk = seen.widths.max() < 0.002 * recorded[:3].widths.max()
        if has_shrunk or self._near_clouds[key].excludes(points).any(axis=1).mean() > _UNUSUAL_POINTS:
            is_far = self.bounds.clouds[key].excludes(points).any(axis=1).mean() > STRAY_POINTS
            now, then = (np.hstack([own.low, own.high]).astype(float).round(3).tolist() for own in (seen, recorded[:3]))
            yield (
                bool(has_shrunk or is_far),
                (
                    f"is outside the training range: its points span {now}, and spanned {then}. "
                    f"{_cause(points, recorded[:3])} Or is it uncropped?"
                ),
            )
        elif (count := count_distinct(points)) < _FEW_POINTS * min(len(points), self._fewest[key]):
            yield True, f"has {count} points to use, and had at least {self._fewest[key]:.0f}. Is the camera blocked?"
        # Divided by training's scale, colours on the other scale come out far above 1, or all but black.
        if colors.size and (colors.max() > 1.01 or colors.max() < 0.02 * recorded.high[3:].max()):
            yield True, f"has {colors.max():.3g} of full brightness at most. Are 0 to 1 and 0 to 255 mixed up?"


def _ratio(values: NDArray, recorded: Interval) -> float:
    return float(np.abs(values).max() / max(recorded.magnitudes.max(), 1e-9))


def _cause(values: NDArray, recorded: Interval) -> str:
    if _ratio(values, recorded) > 1 / SHRUNK:
        return "Is it in millimetres, degrees or another smaller unit?"
    return (
        "Is it in a larger unit?" if _ratio(values, recorded) < SHRUNK else "Is it in another frame, or somewhere new?"
    )
