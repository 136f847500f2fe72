"""Random numbers that are a function of a sample's position, not of a generator's history.

Each sample has a 64-bit `rng_key`, hashed from a seed and the sample's position in the run. Its draws are the
SplitMix64 sequence that starts from that key and a `purpose`, such as "noise". So they do not depend on the batch,
rank or process that the sample falls in.

NumPy's and torch's generators hold one stream each, so they would need a generator for every sample. SplitMix64 is a
few integer operations on a whole batch, and gives the same bits in both libraries and on every device.
"""

import zlib
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def _as_int64(number: int) -> int:
    """Return the signed integer with the same lowest 64 bits, since torch computes only with signed ones."""
    return (number + 2**63) % 2**64 - 2**63


# SplitMix64's constants.
_INCREMENT = _as_int64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = _as_int64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = _as_int64(0x94D049BB133111EB)

_MANTISSA_BITS = 23  # Of a float32.


def _shift_right(bits: Any, places: int) -> Any:
    """Shift int64 as if it were unsigned, by masking off the copies of the sign bit."""
    mask = (1 << (64 - places)) - 1
    return (bits >> places) & mask


def split_mix(states: Any, counters: Any) -> Any:
    """Compute output number `counters`, counted from 0, of SplitMix64 seeded with `states`.

    Both are int64 arrays of NumPy or torch, and broadcast against each other.
    """
    bits = states + (counters + 1) * _INCREMENT
    bits = (bits ^ _shift_right(bits, 30)) * _FIRST_MULTIPLIER
    bits = (bits ^ _shift_right(bits, 27)) * _SECOND_MULTIPLIER
    return bits ^ _shift_right(bits, 31)


def purpose_bits(purpose: str) -> int:
    return zlib.crc32(purpose.encode())


def random_bits(rng_keys: Any, purpose: str, counters: Any) -> Any:
    """Draw 64 random bits for each sample and counter.

    Args:
        rng_keys: (b,) int64, of NumPy or torch.
        purpose: What the draws are for. Draws for different purposes are independent.
        counters: (n,) int64, the numbers of the draws that are wanted.

    Returns:
        (b, n) int64.
    """
    states = rng_keys[:, None] ^ purpose_bits(purpose)
    return split_mix(states, counters[None])


def bits_to_unit(bits: Any) -> Any:
    """Turn int64 random bits into floats strictly inside (0, 1), which float32 holds exactly."""
    top_bits = _shift_right(bits, 64 - _MANTISSA_BITS)
    return (top_bits + 0.5) / 2**_MANTISSA_BITS


def rng_keys_at(seed: int, positions: ArrayLike) -> NDArray[np.int64]:
    """Return the (b,) `rng_keys` of the samples at (b,) `positions` in the stream of `seed`."""
    seed_state = np.array([_as_int64(int(seed))], dtype=np.int64)
    stream_state = split_mix(seed_state, np.zeros(1, dtype=np.int64))
    return split_mix(stream_state, np.asarray(positions, dtype=np.int64))


def uniform(rng_keys: NDArray[np.int64], purpose: str, count: int) -> NDArray[np.float64]:
    """Draw (b, count) numbers uniformly from (0, 1), a row for each of the (b,) `rng_keys`."""
    bits = random_bits(rng_keys, purpose, np.arange(count, dtype=np.int64))
    return bits_to_unit(bits)


def normal(rng_keys: NDArray[np.int64], purpose: str, count: int) -> NDArray[np.float32]:
    """Draw (b, count) standard normal numbers: up to rounding, those that `pfp.tensors.noise.normal` does."""
    return np.vectorize(NormalDist().inv_cdf, otypes=[np.float32])(uniform(rng_keys, purpose, count))


def permutations(rng_keys: NDArray[np.int64], purpose: str, count: int) -> NDArray[np.intp]:
    """Draw (b, count) indices: a shuffle of `range(count)` for each of the (b,) `rng_keys`."""
    bits = random_bits(rng_keys, purpose, np.arange(count, dtype=np.int64))
    return np.argsort(bits, axis=1)
