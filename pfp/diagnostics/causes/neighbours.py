"""Finding the nearest points among those of other episodes."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

_MOST_REFERENCES = 6000
_QUERIES_AT_ONCE = 512


def nearest(
    queries: NDArray, references: NDArray, count: int = 1, episodes: tuple[NDArray, NDArray] | None = None
) -> tuple[NDArray, NDArray]:
    """Find, for (n, d) queries, the `count` nearest of (m, d) references, or of evenly spaced ones if they are many.

    Args:
        episodes: The (n,) and (m,) episodes of the two. With them, no query is matched within its own.

    Returns:
        The (n, count) distances, which are infinite where there are too few references, and their (n, count) rows.
    """
    kept = np.unique(np.linspace(0, len(references) - 1, _MOST_REFERENCES).astype(int))
    distances = []
    rows = []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        block = slice(start, start + _QUERIES_AT_ONCE)
        all_distances = cdist(queries[block], references[kept])
        if episodes is not None:
            all_distances[episodes[0][block, None] == episodes[1][kept]] = np.inf
        order = np.argsort(all_distances, axis=1)[:, :count]
        distances.append(np.take_along_axis(all_distances, order, axis=1))
        rows.append(kept[order])
    return np.concatenate(distances), np.concatenate(rows)
