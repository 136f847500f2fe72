"""Messages as openpi's client writes them: MessagePack, with each NumPy value as a map. Nothing is unpickled."""

import math
from typing import Any

import msgpack
import numpy as np

from pfp.core.errors import PfpError

_MOST_ITEMS = 2**16  # In one list or map. Anything larger comes as an array.


def pack(message: dict[str, Any]) -> bytes:
    def as_map(array: np.ndarray) -> dict[bytes, Any]:
        return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}

    return msgpack.packb(message, default=as_map)


def unpack(data: bytes | str) -> dict[str, Any]:
    try:
        message = msgpack.unpackb(data, object_hook=_numpy_value, max_array_len=_MOST_ITEMS, max_map_len=_MOST_ITEMS)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError, msgpack.UnpackException) as error:
        raise PfpError(
            f"The message is not binary MessagePack as openpi's client writes it ({error!r:.200})."
        ) from error
    if not (isinstance(message, dict) and all(isinstance(key, str) for key in message)):
        raise PfpError("A message must be a map from the observation's keys to their values.")
    return message


def _numpy_value(fields: dict) -> Any:
    if b"__ndarray__" not in fields and b"__npgeneric__" not in fields:
        return fields
    if not isinstance(fields[b"dtype"], str) or (dtype := np.dtype(fields[b"dtype"])).kind not in "fiubSU":
        raise ValueError(f"an array's dtype must hold numbers or text, but is {fields[b'dtype']}")
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    shape, data = tuple(fields[b"shape"]), fields[b"data"]
    if not all(isinstance(side, int) and side >= 0 for side in shape) or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"an array of shape {shape} and dtype {dtype} cannot have {len(data)} bytes")
    return np.frombuffer(data, dtype).reshape(shape)
