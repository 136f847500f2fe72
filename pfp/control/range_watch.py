"""Noticing that a robot's inputs are not like those that the policy was trained on."""

import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from pfp.errors import RangeWarning
from pfp.policies.base import Policy
from pfp.spec import Layout

_MARGIN = 0.25  # Of a column's range.
_MARGIN_OF_WIDEST = 0.1  # Of the widest range in its part: a column that hardly moved in training still jitters.
_MARGIN_OF_ROTATION = 0.25  # In radians, or the entries of a quaternion or matrix.
_STRAY_POINTS = 0.2  # The share of a cloud that may lie outside.


class RangeWatch:
    """Call it with each prepared frame. It warns once of each key."""

    def __init__(self, model: Policy) -> None:
        self._spec, self._preprocessor = model.spec, model.preprocessor
        self._unwarned: dict[str, tuple[NDArray, ...]] = {
            key: (own.low.cpu().numpy(), own.high.cpu().numpy()) for key, own in model.preprocessor.range_of.items()
        }
        self._unwarned.update({item.key: () for item in model.spec.of_kind("image")})

    def __call__(self, frame: Mapping[str, NDArray]) -> None:
        for item in self._spec.observations:
            if item.key not in self._unwarned:
                continue
            values, limits = frame[item.key], self._unwarned[item.key]
            if item.kind == "image":
                problems = ["the frame is blank."] if np.ptp(values, axis=(-3, -2)).max() == 0 else []
            elif item.kind == "cloud":
                problems = list(_cloud_problems(values, *limits))
            else:
                problems = list(self._vector_problems(item.key, values.ravel(), *limits))
            if problems:
                del self._unwarned[item.key]
                message = f"The observation's {item.key!r} is outside the training range: {' '.join(problems)}"
                warnings.warn(message, RangeWarning, stacklevel=5)

    def _vector_problems(self, key: str, values: NDArray, low: NDArray, high: NDArray) -> Iterator[str]:
        form = self._preprocessor.state_form if key == self._spec.state_key else None
        compared = values
        if form is not None:  # A rotation may be one of training's, written another way.
            recorded = self._preprocessor.range_of[key]
            compared = form.decode(form.encode(torch.from_numpy(values).to(recorded.low)), recorded).cpu().numpy()
        for part in form.layout if form else Layout.parse([f"other:{len(values)}"]):
            own, bottom, top = values[part.span], low[part.span], high[part.span]
            least = _MARGIN_OF_ROTATION * (180 / np.pi if part.degrees else 1) if part.role == "rotation" else 0.0
            outside = _outside(compared[part.span], bottom, top, least)
            if part.role == "rotation":
                outside |= np.abs(own) > (720 if part.degrees else 4 * np.pi)
            if outside.any():
                index = int(np.argmax(outside))
                cause = "Is it in degrees, or in another order or frame?" if least else _cause(own, bottom, top)
                trained = f"{bottom[index]:.4g} to {top[index]:.4g}"
                yield f"column {part.start + index} is {own[index]:.4g}, and was {trained}. {cause}"


def _outside(values: NDArray, low: NDArray, high: NDArray, least_margin: float = 0.0) -> NDArray[np.bool_]:
    floor = max(least_margin, _MARGIN_OF_WIDEST * (high - low).max()) or 0.05 * np.abs(high).max() + 1e-3
    margin = np.maximum(_MARGIN * (high - low), floor)
    return (values < low - margin) | (values > high + margin)


def _cause(values: NDArray, low: NDArray, high: NDArray) -> str:
    ratio = np.abs(values).max() / max(np.abs(low).max(), np.abs(high).max(), 1e-9)
    if ratio > 20:
        return "Is it in millimetres, or another smaller unit?"
    return "Is it in a larger unit?" if ratio < 0.01 else "Is it in another frame, or somewhere new?"


def _cloud_problems(cloud: NDArray, low: NDArray, high: NDArray) -> Iterator[str]:
    points, colors = cloud[:, :3], cloud[:, 3:]
    share = _outside(points, low[:3], high[:3]).any(axis=1).mean()
    if share > _STRAY_POINTS or np.ptp(points, axis=0).max() < 0.002 * (high - low)[:3].max():
        seen, trained = (
            np.concatenate(ends).astype(float).round(3).tolist()
            for ends in ((points.min(axis=0), points.max(axis=0)), (low[:3], high[:3]))
        )
        yield f"its points span {seen}, and spanned {trained}. {_cause(points, low[:3], high[:3])} Or is it uncropped?"
    # Divided by training's scale, colours on the other scale come out far above 1, or all but black.
    if colors.size and (colors.max() > 1.01 or colors.max() < 0.02 * high[3:].max()):
        yield f"its brightest colour is {colors.max():.3g} of full brightness. Are 0 to 1 and 0 to 255 mixed up?"
