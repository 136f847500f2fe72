"""The statistics by which LeRobot normalises a feature, of an episode and of a whole dataset."""

import warnings

import numpy as np
from numpy.typing import NDArray

Statistics = dict[str, NDArray]

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLED_NUMBERS = 2**16  # Of a block of images, clouds or depths. Vectors are measured whole.
_MAX_COLOR_LEVEL = 255


def measure(steps: NDArray, is_camera: bool) -> Statistics:
    """Describe each entry of the last axis of (step, ...) values, or each colour of a camera, from 0 to 1."""
    rows: NDArray = steps.reshape(-1, steps.shape[-1] if steps.ndim > 1 else 1)
    if steps.ndim > 2 and rows.size > _SAMPLED_NUMBERS:
        rows = rows[np.random.default_rng(0).integers(len(rows), size=_SAMPLED_NUMBERS // rows.shape[1] + 1)]
    rows = rows.astype(np.float64)
    is_finite = np.isfinite(rows)
    rows[~is_finite] = np.nan  # Clouds are padded so, and depths have holes. JSON holds no such number.
    quantile = np.quantile if is_finite.all() else np.nanquantile
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        least, most, *quantiles = quantile(rows, [0, 1, *_QUANTILES.values()], axis=0)
        found = {"min": least, "max": most, "mean": np.nanmean(rows, axis=0), "std": np.nanstd(rows, axis=0)}
    found |= dict(zip(_QUANTILES, quantiles, strict=True))
    if is_camera:
        found = {name: values[:, None, None] / _MAX_COLOR_LEVEL for name, values in found.items()}
    return {**{name: np.nan_to_num(values) for name, values in found.items()}, "count": np.array([len(steps)])}


def merge(first: Statistics | None, second: Statistics) -> Statistics:
    """Describe two sets of steps as one.

    Quantiles cannot be merged exactly. The outer ones widen to cover both sets, so that a policy that scales by them
    is scaled as on a dataset of LeRobot's own. The median is a weighted mean.
    """
    if first is None:
        return second
    count = first["count"] + second["count"]
    share = second["count"].item() / count.item()
    shift = second["mean"] - first["mean"]
    variance = (1 - share) * first["std"] ** 2 + share * second["std"] ** 2 + share * (1 - share) * shift**2
    merged = {"std": np.sqrt(variance), "count": count}
    merged |= {name: first[name] + share * (second[name] - first[name]) for name in ("mean", "q50")}
    merged |= {name: np.minimum(first[name], second[name]) for name in ("min", "q01", "q10")}
    merged |= {name: np.maximum(first[name], second[name]) for name in ("max", "q99", "q90")}
    return {name: merged[name] for name in second}
