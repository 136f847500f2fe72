"""Cropping and sampling point clouds.

A point's channels `c` are x, y and z, followed by red, green and blue where the cloud has colours.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.randomness import random_bits

_CANDIDATES_PER_POINT = 16
_MAX_COLOR_LEVEL = 255
_LARGEST_INT64 = 2**63 - 1


def is_inside(points: NDArray, box: Sequence[float]) -> NDArray[np.bool_]:
    """Tell which of the (..., 3) `points` lie in `box`, which is the lowest x, y, z and then the highest."""
    lowest = np.array(box[:3])
    highest = np.array(box[3:])
    return np.all((points >= lowest) & (points <= highest), axis=-1)


def resize_evenly(points: NDArray, count: int) -> NDArray:
    """Take `count` evenly spaced rows of (point, c) `points`.

    A cloud with too few points repeats some, because padding would invent points.
    """
    rows = np.arange(count) * len(points) // count
    return points[rows]


def clean_clouds(points: NDArray, colors: NDArray | None = None, box: Sequence[float] | None = None) -> NDArray:
    """Drop the padding and the points outside `box` from a batch of clouds, and append their colours.

    Points that are not finite, or lie exactly at the origin, are a camera's or a recorder's padding.

    Args:
        points: (b, point, 3 or more). Only x, y and z are used.
        colors: (b, point, 3), from 0 to 1. They are rounded to 8 bits.
        box: The lowest x, y, z and then the highest.

    Returns:
        (b, point, 3 or 6) float32. The kept points come first, in their order, and the other rows are NaN.
    """
    clouds = points[..., :3].astype(np.float32)
    is_finite = np.isfinite(clouds).all(axis=-1)
    is_origin = ~clouds.any(axis=-1)
    is_dropped = ~is_finite | is_origin
    if box is not None:
        is_dropped |= ~is_inside(clouds, box)

    if colors is not None:
        levels = np.rint(colors * _MAX_COLOR_LEVEL).astype(np.float32)
        clouds = np.concatenate([clouds, levels / _MAX_COLOR_LEVEL], axis=-1)

    if not is_dropped.any():
        return clouds
    clouds[is_dropped] = np.nan
    kept_first = np.argsort(is_dropped, axis=-1, kind="stable")
    return np.take_along_axis(clouds, kept_first[..., None], axis=-2)


def sample_points(clouds: NDArray, count: int, rng_keys: NDArray[np.int64]) -> NDArray:
    """Draw `count` points from each cloud. No point repeats until all have been taken.

    Args:
        clouds: (b, point, c), from `clean_clouds`.
        count: The number of points to draw.
        rng_keys: (b,), each cloud's random seed.

    Returns:
        (b, count, c).
    """
    # A crop may leave little of a camera's cloud, so rows that are padding in every cloud are not shuffled.
    longest = np.count_nonzero(~np.isnan(clouds[..., 0]).all(axis=0))
    return sample_points_in(np, clouds[:, :longest], count, rng_keys)


def sample_points_in(xp: ModuleType, clouds: Any, count: int, rng_keys: Any) -> Any:
    """Do as `sample_points` with the arrays of `xp`, which is NumPy or torch. Both draw the same points."""
    n_clouds, n_rows, _ = clouds.shape
    is_padding = xp.isnan(clouds[..., 0])

    # Sorting by random numbers shuffles the points. The padding sorts last.
    sort_order = random_bits(rng_keys, "points", xp.arange(n_rows, device=clouds.device))
    shuffled = xp.where(is_padding, _LARGEST_INT64, sort_order).argsort(1)

    point_counts = (~is_padding).sum(1)[:, None]
    draws = xp.arange(count, device=clouds.device) % point_counts
    batch_index = xp.arange(n_clouds, device=clouds.device)[:, None]
    return clouds[batch_index, shuffled[batch_index, draws]]


def thin_by_voxels(cloud: NDArray, size: float) -> NDArray:
    """Keep only the first point of (point, c) `cloud` in each cube of side `size`."""
    voxels = np.floor(cloud[:, :3] / np.float64(size)).astype(np.int64)
    by_voxel = np.lexsort(voxels.T)
    starts_new_voxel = np.diff(voxels[by_voxel], axis=0).any(axis=1)
    is_first_in_voxel = np.concatenate([[True], starts_new_voxel])
    return cloud[np.sort(by_voxel[is_first_in_voxel])]


def farthest_point_sample(cloud: NDArray, count: int) -> NDArray:
    """Keep up to `count` points of (point, c) `cloud` by farthest-point sampling.

    It starts from the point farthest from the mean. Its cost is the number of points times `count`, so a camera's
    dense cloud is first cut to a random subset. The loop is written out because fpsample has no wheel for Python 3.13.
    """
    if len(cloud) <= count:
        return cloud
    max_candidates = _CANDIDATES_PER_POINT * count
    if len(cloud) > max_candidates:
        candidates = np.random.default_rng(0).choice(len(cloud), max_candidates, replace=False)
        cloud = cloud[candidates]

    coordinates = np.ascontiguousarray(rearrange(cloud[:, :3], "point xyz -> xyz point"))
    from_mean = coordinates - coordinates.mean(axis=1, keepdims=True)
    farthest = int(np.square(from_mean).sum(axis=0).argmax())
    chosen = [farthest]

    squared_distances = np.full(len(cloud), np.inf, cloud.dtype)  # From each point to the nearest chosen one.
    for _ in range(count - 1):
        offsets = coordinates - coordinates[:, farthest, None]
        squared_to_newest = np.einsum("xp,xp->p", offsets, offsets)
        np.minimum(squared_distances, squared_to_newest, out=squared_distances)
        farthest = int(squared_distances.argmax())
        chosen.append(farthest)
    return cloud[chosen]


def count_distinct(points: NDArray) -> int:
    """Count the distinct positions among (point, 3 or more) points."""
    # No two points of a grid have the same dot product with this vector, and numbers sort much faster than rows.
    hashes = points[:, :3].astype(np.float64) @ (1, np.pi, np.e)
    return len(np.unique(hashes))
