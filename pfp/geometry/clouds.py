"""Cropping and sampling point clouds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pfp.core.randomness import random_bits

_CANDIDATES = 16


def is_inside(points: NDArray, box: Sequence[float]) -> NDArray[np.bool_]:
    """(..., 3) points to (...,): whether each lies in `box`, the lowest x, y, z and then the highest."""
    return np.all((points >= np.array(box[:3])) & (points <= np.array(box[3:])), axis=-1)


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
        dropped |= ~is_inside(clouds, box)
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
    padding = padding[:, : np.count_nonzero(~padding.all(axis=0))]  # A crop may leave little of a camera's cloud.
    ranks = random_bits(keys, "points", np.arange(padding.shape[1], dtype=np.int64))
    ranks[padding] = np.iinfo(np.int64).max
    rows = np.arange(len(clouds))[:, None]
    picks = np.arange(count) % np.count_nonzero(~padding, axis=1)[:, None]
    return clouds[rows, np.argsort(ranks, axis=1)[rows, picks]]


def thin_by_voxels(cloud: NDArray, size: float) -> NDArray:
    """The rows of (N, C) `cloud` that come first in their cube of side `size`."""
    cells = np.floor(cloud[:, :3] / np.float64(size)).astype(np.int64)
    order = np.lexsort(cells.T)
    is_first = np.concatenate([[True], np.diff(cells[order], axis=0).any(axis=1)])
    return cloud[np.sort(order[is_first])]


def thin_by_distance(cloud: NDArray, count: int) -> NDArray:
    """Farthest-point sampling of up to `count` rows of (N, C) `cloud`, from the one farthest from the mean.

    Its cost is N times `count`, so a camera's dense cloud is first cut at random to `_CANDIDATES` for each row.
    """
    if len(cloud) <= count:
        return cloud
    if len(cloud) > _CANDIDATES * count:
        cloud = cloud[np.random.default_rng(0).choice(len(cloud), _CANDIDATES * count, replace=False)]
    axes = np.ascontiguousarray(cloud[:, :3].T)
    chosen = [int(np.square(axes - axes.mean(axis=1, keepdims=True)).sum(axis=0).argmax())]
    distances = np.full(len(cloud), np.inf, cloud.dtype)
    for _ in range(count - 1):
        offsets = axes - axes[:, chosen[-1], None]
        np.minimum(distances, np.einsum("an,an->n", offsets, offsets), out=distances)
        chosen.append(int(distances.argmax()))
    return cloud[chosen]
