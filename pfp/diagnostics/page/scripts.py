"""Data for the page, as scripts. A page that is opened from a file may load those, though it may fetch nothing."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def packed(array: NDArray) -> dict[str, str]:
    """Encode an array for `unpack` in static/loading.js, which gives it back flat, in C order."""
    little_endian = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return {"dtype": array.dtype.name, "bytes": base64.b64encode(little_endian.tobytes()).decode()}


def write_script(folder: Path, name: str, content: dict[str, Any]) -> int:
    """Write what `load(name)` in static/loading.js returns, and count its bytes.

    Users' text reaches the page only in this way, and never as HTML.
    """
    text = f"receive({json.dumps(name)}, {json.dumps(content, allow_nan=False, separators=(',', ':'))});\n"
    return (folder / f"{name}.js").write_text(text, encoding="ascii")
