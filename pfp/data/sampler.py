"""Which window stands at each position of a run's one stream of samples."""

import numpy as np
from numpy.typing import NDArray

from pfp.randomness import permutations, position_keys


class ShuffledStream:
    """Pass after pass over `size` windows, each in a new order. It knows nothing of batches or ranks."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._current_pass, self._order = -1, np.empty(0, dtype=np.intp)

    def __getitem__(self, positions: NDArray[np.int64]) -> NDArray[np.intp]:
        passes, places = np.divmod(positions, self._size)
        indices = np.empty(len(positions), dtype=np.intp)
        for number in np.unique(passes):
            if number != self._current_pass:
                self._order = permutations(position_keys(self._seed, [number]), "order", self._size)[0]
                self._current_pass = number
            indices[passes == number] = self._order[places[passes == number]]
        return indices


def batch_positions(step: int, batch_size: int, rank: int, world_size: int) -> NDArray[np.int64]:
    """One rank's share of the positions in global batch number `step`."""
    share = batch_size // world_size
    return step * batch_size + rank * share + np.arange(share, dtype=np.int64)
