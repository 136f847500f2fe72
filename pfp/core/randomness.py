"""Random numbers that are a function of a position, not of a generator's history.

Each sample has a 64-bit key, hashed from a seed and its position. Its draws are the SplitMix64 sequence that starts
from that key and a purpose, so they do not depend on the batch, rank or process that the sample falls in.
"""

import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


_INCREMENT = _signed(0x9E3779B97F4A7C15)
_MANTISSA_BITS = 23


def _shift_right(values: Any, bits: int) -> Any:
    # torch has no unsigned 64-bit shift, so the sign bits are masked off.
    return (values >> bits) & ((1 << (64 - bits)) - 1)


def split_mix(states: Any, counters: Any) -> Any:
    """Output number `counters` (from 0) of SplitMix64 seeded with `states`: int64 arrays, NumPy's or torch's."""
    values = states + (counters + 1) * _INCREMENT
    values = (values ^ _shift_right(values, 30)) * _signed(0xBF58476D1CE4E5B9)
    values = (values ^ _shift_right(values, 27)) * _signed(0x94D049BB133111EB)
    return values ^ _shift_right(values, 31)


def random_bits(keys: Any, purpose: str, counters: Any) -> Any:
    """(B,) int64 keys and (N,) int64 counters to (B, N) int64 bits, independent between purposes."""
    return split_mix(keys[:, None] ^ zlib.crc32(purpose.encode()), counters[None])


def bits_to_unit(bits: Any) -> Any:
    """int64 bits to floats strictly inside (0, 1), which float32 holds exactly."""
    return (_shift_right(bits, 64 - _MANTISSA_BITS) + 0.5) / 2**_MANTISSA_BITS


def position_keys(seed: int, positions: ArrayLike) -> NDArray[np.int64]:
    """(B,) positions in the stream of `seed` to (B,) keys."""
    stream = split_mix(np.array([_signed(int(seed))], dtype=np.int64), np.zeros(1, dtype=np.int64))
    return split_mix(stream, np.asarray(positions, dtype=np.int64))


def uniform(keys: NDArray[np.int64], purpose: str, count: int) -> NDArray[np.float64]:
    """(B,) keys to (B, count) draws in (0, 1)."""
    return bits_to_unit(random_bits(keys, purpose, np.arange(count, dtype=np.int64)))


def permutations(keys: NDArray[np.int64], purpose: str, count: int) -> NDArray[np.intp]:
    """(B,) keys to (B, count): a shuffle of range(count) for each."""
    return np.argsort(random_bits(keys, purpose, np.arange(count, dtype=np.int64)), axis=1)
