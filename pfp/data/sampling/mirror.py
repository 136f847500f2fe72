"""Which training samples a task's mirror symmetry reflects."""

import numpy as np
from numpy.typing import NDArray

from pfp.core.randomness import uniform


def is_mirrored(rng_keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Choose each of (b,) samples with probability 1/2."""
    return uniform(rng_keys, "mirror", 1)[:, 0] < 0.5
