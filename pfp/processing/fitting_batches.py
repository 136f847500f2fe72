"""The selection of training windows that a model's statistics are taken from."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from robomimic.utils.tensor_utils import to_tensor
from torch import Tensor

from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.windows import CLOUDS_FOR_STATISTICS, Mixture
from pfp.processing.depth import readings_of

_WINDOWS_FOR_STATISTICS = 2**16
_MAX_BATCH_SIZE = 4096
_MAX_NUMBERS_IN_BATCH = 2**21
_CLOUD_BATCH_SIZE = 64


def vector_batches(
    windows: Mixture, keys: Sequence[str], numbers_in_window: int, device: torch.device
) -> Iterator[dict[str, Tensor]]:
    """Yield the actions and the vector observations `keys` of all windows, or of very many an evenly spaced selection.

    `numbers_in_window` is the size of one window's vectors and actions, by which a batch's memory is bounded.
    """
    batch_size = min(_MAX_BATCH_SIZE, _MAX_NUMBERS_IN_BATCH // numbers_in_window)
    indices = windows.evenly_spaced(_WINDOWS_FOR_STATISTICS)
    return _gather(windows, indices, keys, max(1, batch_size), device)


def cloud_batches(windows: Mixture, keys: Sequence[str], device: torch.device) -> Iterator[dict[str, Tensor]]:
    """Yield the actions and the observations `keys` of a few evenly spaced windows, since clouds are large."""
    stride = math.ceil(len(windows) / CLOUDS_FOR_STATISTICS)
    return _gather(windows, np.arange(0, len(windows), stride), keys, _CLOUD_BATCH_SIZE, device)


def _gather(
    windows: Mixture, indices: NDArray, keys: Sequence[str], batch_size: int, device: torch.device
) -> Iterator[dict[str, Tensor]]:
    for start in range(0, len(indices), batch_size):
        chosen = indices[start : start + batch_size]
        rng_keys = rng_keys_at(0, chosen)  # A fixed seed, so that the statistics do not depend on the run's.
        batch = to_tensor(windows.gather(chosen, rng_keys, only=list(keys)))
        yield {name: tensor.to(device) for name, tensor in batch.items()}


def depth_batches(windows: Mixture, key: str) -> Iterator[Tensor]:
    """Yield the (n, 1) readings of evenly spaced depth images."""
    blocks = (readings_of(torch.from_numpy(block)) for block in windows.iter_rows(key, CLOUDS_FOR_STATISTICS))
    return filter(len, blocks)
