"""Which window stands at each position of a run's one stream of samples."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pfp.core.randomness import permutations, rng_keys_at


class ShuffledStream:
    """An endless stream of epochs over `size` windows, each in a new order. It knows nothing of batches or ranks."""

    def __init__(self, size: int, seed: int) -> None:
        self._size = size
        self._seed = seed
        # Positions are asked for in order, so only the latest epoch is kept.
        self._epoch = -1
        self._order: NDArray[np.intp] = np.empty(0, dtype=np.intp)

    def __getitem__(self, positions: NDArray[np.int64]) -> NDArray[np.intp]:
        """Return the (b,) indices of the windows at (b,) positions in the stream."""
        epochs, places = np.divmod(positions, self._size)
        indices = np.empty(len(positions), dtype=np.intp)
        for epoch in np.unique(epochs):
            if epoch != self._epoch:
                self._order = self._order_of(int(epoch))
                self._epoch = epoch
            is_in_epoch = epochs == epoch
            indices[is_in_epoch] = self._order[places[is_in_epoch]]
        return indices

    def _order_of(self, epoch: int) -> NDArray[np.intp]:
        return permutations(rng_keys_at(self._seed, [epoch]), "order", self._size)[0]


class WeightedStream(ShuffledStream):
    """A stream over several datasets, each of which fills a fixed share of every epoch from a stream of its own.

    Args:
        sizes: The number of windows in each dataset. The windows are numbered end to end.
        weights: Each dataset's share of the samples, in any scale.
    """

    def __init__(self, sizes: Sequence[int], weights: Sequence[float], seed: int) -> None:
        self._quotas = [max(1, round(sum(sizes) * weight / sum(weights))) for weight in weights]
        super().__init__(sum(self._quotas), seed)
        rng_keys = rng_keys_at(seed, np.arange(len(sizes)))
        self._streams = [ShuffledStream(size, int(rng_key)) for size, rng_key in zip(sizes, rng_keys, strict=True)]
        self._first_windows = np.cumsum(sizes) - sizes

    def _order_of(self, epoch: int) -> NDArray[np.intp]:
        chosen = []
        for first_window, stream, quota in zip(self._first_windows, self._streams, self._quotas, strict=True):
            chosen.append(first_window + stream[epoch * quota + np.arange(quota)])
        shuffle = super()._order_of(epoch)
        return np.concatenate(chosen)[shuffle]


def batch_positions(step: int, batch_size: int, rank: int, world_size: int) -> NDArray[np.int64]:
    """Return one rank's share of the positions in global batch number `step`."""
    share = batch_size // world_size
    return step * batch_size + rank * share + np.arange(share, dtype=np.int64)
