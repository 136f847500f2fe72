"""Which window stands at each position of a run's one stream of samples."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pfp.core.randomness import permutations, position_keys


class ShuffledStream:
    """Pass after pass over `size` windows, each in a new order. It knows nothing of batches or ranks."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._current_pass = -1
        self._order: NDArray[np.intp] = np.empty(0, dtype=np.intp)

    def __getitem__(self, positions: NDArray[np.int64]) -> NDArray[np.intp]:
        passes, places = np.divmod(positions, self._size)
        indices = np.empty(len(positions), dtype=np.intp)
        for number in np.unique(passes):
            if number != self._current_pass:
                self._order = self._shuffled(int(number))
                self._current_pass = number
            indices[passes == number] = self._order[places[passes == number]]
        return indices

    def _shuffled(self, number: int) -> NDArray[np.intp]:
        return permutations(position_keys(self._seed, [number]), "order", self._size)[0]


class WeightedStream(ShuffledStream):
    """Over datasets of these `sizes`, numbered end to end. Each fills its share of every pass from its own stream."""

    def __init__(self, sizes: Sequence[int], weights: Sequence[float], seed: int) -> None:
        self._quotas = [max(1, round(sum(sizes) * weight / sum(weights))) for weight in weights]
        super().__init__(sum(self._quotas), seed)
        seeds = position_keys(seed, np.arange(len(sizes)))
        self._streams = [ShuffledStream(size, int(own)) for size, own in zip(sizes, seeds, strict=True)]
        self._firsts = np.cumsum(sizes) - sizes

    def _shuffled(self, number: int) -> NDArray[np.intp]:
        shares = zip(self._firsts, self._streams, self._quotas, strict=True)
        chosen = [first + stream[number * quota + np.arange(quota)] for first, stream, quota in shares]
        return np.concatenate(chosen)[super()._shuffled(number)]


def batch_positions(step: int, batch_size: int, rank: int, world_size: int) -> NDArray[np.int64]:
    """One rank's share of the positions in global batch number `step`."""
    share = batch_size // world_size
    return step * batch_size + rank * share + np.arange(share, dtype=np.int64)
