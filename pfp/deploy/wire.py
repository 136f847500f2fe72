"""Messages as openpi's client writes them: MessagePack, with each NumPy value as a map. Nothing is unpickled."""

import math
from typing import Any

import msgpack
import numpy as np

from pfp.core.errors import PfpError

CALL_KEY = "pfp_call"  # In a message of pfp's own client, the method that it calls.

_MAX_ENTRIES = 2**16  # In one list or map. Anything larger comes as an array.
_NUMBER_AND_TEXT_KINDS = "fiubSU"
_DECODING_ERRORS = (ValueError, TypeError, KeyError, OverflowError, SyntaxError, msgpack.UnpackException)


def encode_message(message: dict[str, Any]) -> bytes:
    """Encode a message, which may hold NumPy arrays."""
    return msgpack.packb(message, default=_encode_array)


def decode_message(data: bytes | str) -> dict[str, Any]:
    """Decode a client's message, or refuse one that is malformed."""
    try:
        message = msgpack.unpackb(data, object_hook=_decode_map, max_array_len=_MAX_ENTRIES, max_map_len=_MAX_ENTRIES)
    except _DECODING_ERRORS as error:
        raise PfpError(
            f"The message is not binary MessagePack as openpi's client writes it ({error!r:.200})."
        ) from error
    if not (isinstance(message, dict) and all(isinstance(key, str) for key in message)):
        raise PfpError("A message must be a map from the observation's keys to their values.")
    return message


def _encode_array(array: Any) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    if not isinstance(array, np.ndarray):
        raise PfpError(f"A {type(array).__name__} cannot be sent to a server.")
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _decode_map(fields: dict) -> Any:
    """Turn a map into the array or scalar that it stands for, if it does."""
    is_scalar = b"__npgeneric__" in fields
    if not is_scalar and b"__ndarray__" not in fields:
        return fields
    dtype_name = fields[b"dtype"]
    dtype = np.dtype(dtype_name) if isinstance(dtype_name, str) else None
    if dtype is None or dtype.kind not in _NUMBER_AND_TEXT_KINDS:
        raise ValueError(f"an array's dtype must hold numbers or text, but is {dtype_name}")
    if is_scalar:
        return fields[b"data"]
    shape = tuple(fields[b"shape"])
    data = fields[b"data"]
    is_shape = all(isinstance(side, int) and side >= 0 for side in shape)
    if not is_shape or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"an array of shape {shape} and dtype {dtype} cannot have {len(data)} bytes")
    return np.frombuffer(data, dtype).reshape(shape)
