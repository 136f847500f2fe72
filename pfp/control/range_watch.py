"""Noticing that a robot's inputs are not like those that the policy was trained on."""

import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from pfp.errors import RangeWarning
from pfp.geometry.rotations import why_no_rotation
from pfp.nets.ranges import count_distinct
from pfp.nets.representation import Representation
from pfp.policies.model import Model
from pfp.spec import Layout, Observation

_MARGIN = 0.25  # Of a column's range.
_MARGIN_OF_WIDEST = 0.1  # Of the widest range in its part: a column that hardly moved in training still jitters.
_MARGIN_OF_ROTATION = 0.25  # In a matrix's entries, and so about as many radians.
_STRAY_POINTS = 0.2  # The share of a cloud that may lie outside.
_FEW_POINTS = 0.25  # Of the fewest in training.


class RangeWatch:
    """Call it with each prepared frame. It warns of each key once between resets."""

    def __init__(self, model: Model) -> None:
        self._spec, self._state_form = model.spec, model.preprocessor.state_form
        self._ranges = {
            key: {name: values.cpu().numpy() for name, values in own.state_dict().items()}
            for key, own in model.preprocessor.range_of.items()
        }
        self.reset()

    def reset(self) -> None:
        self._warned: set[str] = set()

    def __call__(self, frame: Mapping[str, NDArray]) -> None:
        for item in self._spec.observations:
            if item.key not in self._warned and (problems := " ".join(self._problems(item, frame[item.key]))):
                message = f"The observation's {item.key!r} is outside the training range: {problems}"
                warnings.warn(message, RangeWarning, stacklevel=5)
                self._warned.add(item.key)  # Only now: a warning that is made an error must come every time.

    def _problems(self, item: Observation, values: NDArray) -> Iterator[str]:
        if item.kind == "cloud":
            yield from _cloud_problems(values, **self._ranges[item.key])
        elif item.kind == "vector":
            form = self._state_form if item.key == self._spec.state_key else None
            form = form or Representation(Layout.parse([f"other:{values.size}"]))
            yield from _vector_problems(values.ravel(), form, **self._ranges[item.key])
        elif np.ptp(values, axis=(-3, -2)).max() == 0:
            yield "the frame is blank."


def _vector_problems(values: NDArray, form: Representation, low: NDArray, high: NDArray) -> Iterator[str]:
    """`low` and `high` are in the inner layout, where a rotation is the same however it was written."""
    encoded = form.encode(torch.from_numpy(values)).numpy()
    for part, inner in zip(form.layout, form.inner, strict=True):
        own, bottom, top = encoded[inner.span], low[inner.span], high[inner.span]
        if part.role == "rotation":
            place = f"the {part.name} in columns {part.start} to {part.columns[-1]}"
            if _outside(own, bottom, top, _MARGIN_OF_ROTATION).any() or why_no_rotation(values[None, part.span], part):
                shown = values[part.span].astype(float).round(3).tolist()
                yield f"{place} is {shown}, unlike any in training. Are degrees, the order or the frame mixed up?"
        elif (outside := _outside(own, bottom, top)).any():
            index = int(np.argmax(outside))
            trained = f"{bottom[index]:.4g} to {top[index]:.4g}"
            yield f"column {part.start + index} is {own[index]:.4g}, and was {trained}. {_cause(own, bottom, top)}"


def _outside(values: NDArray, low: NDArray, high: NDArray, least_margin: float = 0.0) -> NDArray[np.bool_]:
    floor = max(least_margin, _MARGIN_OF_WIDEST * (high - low).max()) or 0.05 * np.abs(high).max() + 1e-3
    margin = np.maximum(_MARGIN * (high - low), floor)
    return (values < low - margin) | (values > high + margin)


def _cause(values: NDArray, low: NDArray, high: NDArray) -> str:
    ratio = np.abs(values).max() / max(np.abs(low).max(), np.abs(high).max(), 1e-9)
    if ratio > 20:
        return "Is it in millimetres, or another smaller unit?"
    return "Is it in a larger unit?" if ratio < 0.01 else "Is it in another frame, or somewhere new?"


def _cloud_problems(cloud: NDArray, low: NDArray, high: NDArray, fewest: NDArray) -> Iterator[str]:
    points, colors = cloud[:, :3], cloud[:, 3:]
    share = _outside(points, low[:3], high[:3]).any(axis=1).mean()
    if share > _STRAY_POINTS or np.ptp(points, axis=0).max() < 0.002 * (high - low)[:3].max():
        seen, trained = (
            np.concatenate(ends).astype(float).round(3).tolist()
            for ends in ((points.min(axis=0), points.max(axis=0)), (low[:3], high[:3]))
        )
        yield f"its points span {seen}, and spanned {trained}. {_cause(points, low[:3], high[:3])} Or is it uncropped?"
    elif (count := count_distinct(points)) < _FEW_POINTS * min(len(points), float(fewest)):
        yield f"it has {count} points to use, and had at least {fewest:.0f}. Is the camera blocked?"
    # Divided by training's scale, colours on the other scale come out far above 1, or all but black.
    if colors.size and (colors.max() > 1.01 or colors.max() < 0.02 * high[3:].max()):
        yield f"its brightest colour is {colors.max():.3g} of full brightness. Are 0 to 1 and 0 to 255 mixed up?"
