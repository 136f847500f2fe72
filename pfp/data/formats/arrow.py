"""Turning a column of a parquet or Lance table into a NumPy array."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from pfp.data.formats import DEPTH_MODES


def column_to_numpy(column: pa.Array, locate: Callable[[str], Path]) -> NDArray:
    """Convert a column of numbers, nested lists or Hugging Face images to a (step, ...) array.

    Args:
        column: One entry for each step.
        locate: Gives the file of an image that is not embedded, from its stored path.
    """
    if pa.types.is_struct(column.type):
        return np.stack([_decode_image(image, locate) for image in column.to_pylist()])
    return stack_nested_lists(column)


def _decode_image(stored: dict[str, Any], locate: Callable[[str], Path]) -> NDArray:
    source = io.BytesIO(stored["bytes"]) if stored["bytes"] else locate(stored["path"])
    with Image.open(source) as image:
        if image.mode in DEPTH_MODES:
            return np.asarray(image)
        return np.asarray(image.convert("RGB"))


def stack_nested_lists(column: pa.Array) -> NDArray:
    """Flatten one level of lists at a time, and note its size. pyarrow's `to_numpy` would give arrays of objects."""
    shape = [len(column)]
    column = _without_extension(column)
    while pa.types.is_nested(column.type):
        sizes = column.value_lengths().unique().to_pylist()
        if len(sizes) != 1 or sizes[0] is None:
            raise ValueError(f"its steps differ in size: {sizes[:4]}")
        shape.append(sizes[0])
        column = _without_extension(column.flatten())
    return np.array(column.to_numpy(zero_copy_only=False)).reshape(shape)


def _without_extension(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column
