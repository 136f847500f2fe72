"""Straight moves among boxes whose sides follow the axes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Box = tuple[Sequence[float], Sequence[float]]  # Its lowest and its highest corner.


def share_before_box(start: NDArray, end: NDArray, box: Box) -> float:
    """Return the share of the way from `start` to `end` after which it enters the box, or infinity if it never does.

    Touching the box's surface is not entering it.
    """
    entry = 0.0
    leaving = 1.0
    for origin, move, low, high in zip(start, np.subtract(end, start), *box, strict=True):
        if move == 0:
            if not low < origin < high:
                return math.inf
            continue
        crossings = sorted([(low - origin) / move, (high - origin) / move])
        entry = max(entry, crossings[0])
        leaving = min(leaving, crossings[1])
    return float(entry) if entry < leaving else math.inf


def is_blocked(start: NDArray, end: NDArray, boxes: Sequence[Box]) -> bool:
    """Tell whether the straight line from `start` to `end` passes through any of the boxes."""
    return any(share_before_box(start, end, box) < math.inf for box in boxes)
