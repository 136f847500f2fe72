"""Choosing a few episodes or windows that cover a dataset."""

import numpy as np


def evenly_spaced(count: int, among: int) -> list[int]:
    """Return up to `count` distinct indices below `among`, evenly spaced from the first to the last."""
    return np.unique(np.linspace(0, among - 1, count).astype(int)).tolist()
