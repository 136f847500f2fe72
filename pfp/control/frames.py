"""One raw observation, as training would have shown it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.core.errors import PfpError
from pfp.core.randomness import random_bits
from pfp.core.spec import Observation, Spec
from pfp.data.columns import channels_last, thin_clouds, why_empty
from pfp.geometry.clouds import clean_clouds, sample_points

_LARGEST = 1e12  # Past it a network's squares overflow, in every prediction that has the frame in its history.


def prepare_frame(spec: Spec, frame: Mapping[str, ArrayLike], key: NDArray[np.int64]) -> dict[str, NDArray]:
    """Checked copies of the observed values. Points are drawn from the (1,) `key`."""
    if not isinstance(frame, Mapping):
        raise PfpError(f"An observation is a dict with the keys {list(spec.raw_keys)}, not a {type(frame).__name__}.")
    frame = {name: _numbers(name, values) if name in spec.raw_keys else () for name, values in frame.items()}
    images = {item.key: _image(item, frame) for item in spec.of_kind("image") if item.key in frame}
    frame.update(images)
    for name in {name for item in spec.of_kind("cloud") for name in item.raw_keys}:
        if np.ndim(frame.get(name, ())) == 3:  # A depth camera's points, row by row.
            frame[name] = np.reshape(frame[name], (-1, np.shape(frame[name])[-1]))
    shapes = {name: np.shape(values) for name, values in frame.items()}
    spec.check_observations(shapes, "The observation")
    clouds = {item.key: _cloud(item, frame, key) for item in spec.of_kind("cloud")}
    return {
        **images,
        **clouds,
        **{item.key: finite_vector(item.key, frame[item.key]) for item in spec.of_kind("vector")},
    }


def prepare_goal(spec: Spec, goal: Any, key: NDArray[np.int64]) -> dict[str, NDArray]:
    """One raw frame, or a list of them, to (frames, ...) by key. One frame stands for a goal that is at rest."""
    if spec.goal is None:
        raise PfpError("This policy was trained without goals, so it cannot be given one.")
    frames = [goal] * spec.goal.frames if isinstance(goal, Mapping) else goal
    if not isinstance(frames, list | tuple) or len(frames) != spec.goal.frames:
        raise PfpError(
            f"This policy needs a goal: a dict with the keys {list(spec.goal.keys)}, or a list of {spec.goal.frames}. "
            "A simulator gives it as `goal` in the info of its reset."
        )
    shown = tuple(item for item in spec.observations if item.key in spec.goal.keys)
    prepared = [prepare_frame(replace(spec, observations=shown, state_layout=None), frame, key) for frame in frames]
    return {name: np.stack([frame[name] for frame in prepared]) for name in spec.goal.keys}


def _image(observation: Observation, frame: Mapping[str, ArrayLike]) -> NDArray[np.uint8]:
    """From any of the forms that a dataset may hold it in."""
    values = np.asarray(frame[observation.key])
    if values.ndim >= 3 and (values.shape[-1] in (3, 4) or values.shape[-3] == 3):
        values = channels_last(values)
    if values.dtype == np.uint8 or values.size == 0:
        return values.astype(np.uint8)
    if not -0.01 <= values.min() <= values.max() <= 255.01:
        span = f"from {values.min():.4g} to {values.max():.4g}"
        raise PfpError(f"The observation's {observation.key!r} has colours {span}, expected 0 to 1 or 0 to 255.")
    scale = 255 if values.dtype.kind == "f" and values.max() <= 1.001 else 1
    return np.rint(values * scale).clip(0, 255).astype(np.uint8)


def _numbers(key: str, values: ArrayLike) -> NDArray:
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "fiub":
        raise PfpError(f"The observation's {key!r} must be one array of numbers. Join its pieces with np.concatenate.")
    return array


def finite_vector(key: str, values: ArrayLike) -> NDArray:
    vector = _numbers(key, values).astype(np.float32)
    if not np.abs(vector).max(initial=0) < _LARGEST:
        raise PfpError(
            f"The observation's {key!r} has NaN, infinite or absurdly large values, out of any range: {vector}."
        )
    return vector


def _cloud(observation: Observation, frame: Mapping[str, ArrayLike], key: NDArray[np.int64]) -> NDArray:
    points, colors = np.asarray(frame[observation.key], dtype=np.float32), None
    if observation.color_key and observation.color_scale:
        colors = np.asarray(frame[observation.color_key])[None, :, -3:] / observation.color_scale
    cloud = clean_clouds(points[None], colors, observation.crop_box)
    count = np.count_nonzero(~np.isnan(cloud[0, :, 0]))
    if count == 0:
        raise PfpError(f"The observation's {observation.key!r} has {why_empty(points, observation)}.")
    if not np.isfinite(cloud[0, :count]).all():
        raise PfpError(f"The observation's {observation.color_key!r} has NaN or infinite colours.")
    frame_key = random_bits(key, observation.key, np.arange(1))[0]
    return sample_points(thin_clouds(cloud[:, :count], observation), observation.shape[0], frame_key)[0]
