"""One raw observation, as training would have shown it."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.data.columns import thin_clouds, why_empty
from pfp.errors import PfpError
from pfp.geometry.clouds import clean_clouds, sample_points
from pfp.randomness import random_bits
from pfp.spec import Observation, Spec


def prepare_frame(spec: Spec, frame: Mapping[str, ArrayLike], key: NDArray[np.int64]) -> dict[str, NDArray]:
    """Checked copies of the observed values. Points are drawn from the (1,) `key`."""
    if not isinstance(frame, Mapping):
        raise PfpError(f"An observation is a dict with the keys {list(spec.raw_keys)}, not a {type(frame).__name__}.")
    spec.check_observations(
        {name: np.shape(frame[name]) if name in spec.raw_keys else () for name in frame}, "The observation"
    )
    return {
        item.key: _cloud(item, frame, key) if item.kind == "cloud" else _vector(item, frame)
        for item in spec.observations
    }


def _vector(observation: Observation, frame: Mapping[str, ArrayLike]) -> NDArray:
    values = np.array(frame[observation.key], dtype=np.float32)
    if not np.isfinite(values).all():
        raise PfpError(f"The observation's {observation.key!r} has NaN or infinite values: {values}.")
    return values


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
