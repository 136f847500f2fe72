"""Turning a robot's raw observation into the frame that training would have shown the model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import ArrayLike, NDArray

from pfp.core.errors import PfpError
from pfp.core.randomness import random_bits
from pfp.core.spec import Observation, Spec
from pfp.data.columns import channels_last, thin_clouds, why_empty
from pfp.geometry.clouds import clean_clouds, sample_points

_LARGEST = 1e12  # Past it a network's squares overflow, in every prediction that has the frame in its history.
_COLOR_TOLERANCE = 0.01  # Resizing can leave colours just outside their range.
_MAX_UNIT_COLOR = 1.001  # Floats up to this run from 0 to 1, and not from 0 to 255.


def prepare_frame(spec: Spec, frame: Mapping[str, ArrayLike], rng_key: NDArray[np.int64]) -> dict[str, NDArray]:
    """Check one raw observation, and return copies of what the model observes.

    Args:
        rng_key: (1,), from which the clouds' points are drawn.

    Returns:
        By key: images as (..., h, w, 3) uint8, clouds as (point, 3 or 6), and vectors as float32.
    """
    raw_keys = spec.raw_keys
    if not isinstance(frame, Mapping):
        raise PfpError(f"An observation is a dict with the keys {list(raw_keys)}, not a {type(frame).__name__}.")
    arrays = {key: _as_numbers(key, value) for key, value in frame.items() if key in raw_keys}

    prepared: dict[str, NDArray] = {}
    for camera in spec.of_kind("image"):
        if camera.key in arrays:
            prepared[camera.key] = _prepare_image(camera.key, arrays[camera.key])
    arrays.update(prepared)
    for cloud in spec.of_kind("cloud"):
        for key in cloud.raw_keys:
            if key in arrays and arrays[key].ndim == 3:  # A depth camera's grid of points.
                arrays[key] = rearrange(arrays[key], "h w d -> (h w) d")

    # The unobserved keys are passed too, for the message that says which keys there are.
    shapes = {key: arrays[key].shape if key in arrays else () for key in frame}
    spec.check_observations(shapes, "The observation")

    for cloud in spec.of_kind("cloud"):
        prepared[cloud.key] = _prepare_cloud(cloud, arrays, rng_key)
    for vector in spec.of_kind("vector"):
        prepared[vector.key] = finite_vector(vector.key, arrays[vector.key])
    return prepared


def prepare_goal(spec: Spec, goal: Any, rng_key: NDArray[np.int64]) -> dict[str, NDArray]:
    """Check a goal, and return its prepared (t, ...) frames by key.

    Args:
        goal: A list of raw frames, or a single one, which stands for a goal that is at rest.
        rng_key: (1,), from which the clouds' points are drawn.
    """
    if spec.goal is None:
        raise PfpError("This policy was trained without goals, so it cannot be given one.")
    frames = [goal] * spec.goal.frames if isinstance(goal, Mapping) else goal
    if not isinstance(frames, list | tuple) or len(frames) != spec.goal.frames:
        raise PfpError(
            f"This policy needs a goal: a dict with the keys {list(spec.goal.keys)}, or a list of {spec.goal.frames}. "
            "A simulator gives it as `goal` in the info of its reset."
        )
    shown = tuple(observation for observation in spec.observations if observation.key in spec.goal.keys)
    goal_spec = replace(spec, observations=shown, state_layout=None)
    prepared = [prepare_frame(goal_spec, frame, rng_key) for frame in frames]
    return {key: np.stack([frame[key] for frame in prepared]) for key in spec.goal.keys}


def finite_vector(key: str, values: ArrayLike) -> NDArray:
    """Return a float32 copy of the observation's vector `key`, or refuse one that a network cannot compute with."""
    vector = _as_numbers(key, values).astype(np.float32)
    if not np.abs(vector).max(initial=0) < _LARGEST:
        raise PfpError(
            f"The observation's {key!r} has NaN, infinite or absurdly large values, out of any range: {vector}."
        )
    return vector


def _as_numbers(key: str, value: ArrayLike) -> NDArray:
    try:
        array = np.asarray(value)
    except ValueError:  # Its pieces differ in length.
        array = None
    if array is None or array.dtype.kind not in "fiub":
        raise PfpError(f"The observation's {key!r} must be one array of numbers. Join its pieces with np.concatenate.")
    return array


def _prepare_image(key: str, image: NDArray) -> NDArray[np.uint8]:
    """Convert from any form that a dataset may hold: channels first or last, from 0 to 1 or from 0 to 255."""
    if image.ndim >= 3 and (image.shape[-1] in (3, 4) or image.shape[-3] == 3):
        image = channels_last(image)
    if image.dtype == np.uint8 or image.size == 0:
        return image.astype(np.uint8)
    darkest = image.min()
    brightest = image.max()
    if not (darkest >= -_COLOR_TOLERANCE and brightest <= 255 + _COLOR_TOLERANCE):
        raise PfpError(
            f"The observation's {key!r} has colours from {darkest:.4g} to {brightest:.4g}, expected 0 to 1 or 0 to 255."
        )
    scale = 255 if image.dtype.kind == "f" and brightest <= _MAX_UNIT_COLOR else 1
    return np.rint(image * scale).clip(0, 255).astype(np.uint8)


def _prepare_cloud(observation: Observation, arrays: Mapping[str, NDArray], rng_key: NDArray[np.int64]) -> NDArray:
    """Crop, thin and sample a cloud, as a batch of one through the functions that training uses."""
    points = np.asarray(arrays[observation.key], dtype=np.float32)
    colors = None
    if observation.color_key and observation.color_scale:
        colors = arrays[observation.color_key][None, :, -3:] / observation.color_scale
    padded = clean_clouds(points[None], colors, observation.crop_box)
    num_points = np.count_nonzero(~np.isnan(padded[0, :, 0]))
    if num_points == 0:
        raise PfpError(f"The observation's {observation.key!r} has {why_empty(points, observation)}.")
    cropped = padded[:, :num_points]
    if not np.isfinite(cropped).all():
        raise PfpError(f"The observation's {observation.color_key!r} has NaN or infinite colours.")
    cloud_rng_key = random_bits(rng_key, observation.key, np.arange(1))[0]
    return sample_points(thin_clouds(cropped, observation), observation.shape[0], cloud_rng_key)[0]
