"""Cropping and sampling point clouds."""

import numpy as np
from numpy.typing import NDArray

from pfp.randomness import random_bits


def crop(points: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """The rows of (N, 3) `points` inside the box from (3,) `low` to (3,) `high`."""
    return points[np.all((points >= low) & (points <= high), axis=1)]


def resize_evenly(points: NDArray, count: int) -> NDArray:
    """(N, 3) to (count, 3), by taking evenly spaced rows. A short cloud repeats points: padding would invent some."""
    return points[np.arange(count) * len(points) // count]


def pack_valid(clouds: NDArray) -> NDArray[np.float32]:
    """(..., N, C) clouds, xyz first, with their real points moved to the front and NaN behind them.

    Points that are not finite, or lie exactly at the origin, are a camera's or a recorder's padding.
    """
    clouds = clouds.astype(np.float32)
    padding = ~np.isfinite(clouds[..., :3]).all(axis=-1) | ~clouds[..., :3].any(axis=-1)
    if not padding.any():
        return clouds
    clouds[padding] = np.nan
    return np.take_along_axis(clouds, np.argsort(padding, axis=-1, kind="stable")[..., None], axis=-2)


def sample_points(clouds: NDArray, count: int, keys: NDArray[np.int64]) -> NDArray:
    """(B, N, C) clouds from `pack_valid` to (B, count, C), drawn from (B,) keys.

    No point repeats until all have been taken.
    """
    padding = np.isnan(clouds[..., 0])
    ranks = random_bits(keys, "points", np.arange(clouds.shape[1], dtype=np.int64))
    ranks[padding] = np.iinfo(np.int64).max
    rows = np.arange(len(clouds))[:, None]
    picks = np.arange(count) % np.count_nonzero(~padding, axis=1)[:, None]
    return clouds[rows, np.argsort(ranks, axis=1)[rows, picks]]
