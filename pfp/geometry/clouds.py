"""Cropping and sampling point clouds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pfp.randomness import random_bits


def crop(points: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """The rows of (N, 3) `points` inside the box from (3,) `low` to (3,) `high`."""
    return points[np.all((points >= low) & (points <= high), axis=1)]


def resize_evenly(points: NDArray, count: int) -> NDArray:
    """(N, 3) to (count, 3), by taking evenly spaced rows. A short cloud repeats points: padding would invent some."""
    return points[np.arange(count) * len(points) // count]


def clean_clouds(points: NDArray, colors: NDArray | None = None, box: Sequence[float] | None = None) -> NDArray:
    """(B, N, 3 or more) `points` to (B, N, 3) float32, with the real points at the front and NaN behind them.

    Points that are not finite, or lie exactly at the origin, are a camera's or a recorder's padding. Those outside
    `box` (lowest x, y, z, then highest) go too. (B, N, 3) `colors` from 0 to 1 are appended, rounded to 8 bits.
    """
    clouds = points[..., :3].astype(np.float32)
    dropped = ~np.isfinite(clouds).all(axis=-1) | ~clouds.any(axis=-1)
    if box is not None:
        dropped |= ((clouds < np.array(box[:3])) | (clouds > np.array(box[3:]))).any(axis=-1)
    if colors is not None:
        clouds = np.concatenate([clouds, np.rint(colors * 255).astype(np.float32) / 255], axis=-1)
    if not dropped.any():
        return clouds
    clouds[dropped] = np.nan
    return np.take_along_axis(clouds, np.argsort(dropped, axis=-1, kind="stable")[..., None], axis=-2)


def sample_points(clouds: NDArray, count: int, keys: NDArray[np.int64]) -> NDArray:
    """(B, N, C) clouds from `clean_clouds` to (B, count, C), drawn from (B,) keys.

    No point repeats until all have been taken.
    """
    padding = np.isnan(clouds[..., 0])
    ranks = random_bits(keys, "points", np.arange(clouds.shape[1], dtype=np.int64))
    ranks[padding] = np.iinfo(np.int64).max
    rows = np.arange(len(clouds))[:, None]
    picks = np.arange(count) % np.count_nonzero(~padding, axis=1)[:, None]
    return clouds[rows, np.argsort(ranks, axis=1)[rows, picks]]
