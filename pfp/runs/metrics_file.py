"""Reading `metrics.jsonl`, without the Composer that writing it needs."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError, require_format

FILE, FORMAT_VERSION = "metrics.jsonl", 1
Row = dict[str, Any]


def read_rows(path: Path, after_a_kill: bool = False) -> Iterator[Row]:
    """`after_a_kill` ends at a row that was cut off, which is otherwise an error."""
    try:
        with path.open("rb") as file:
            for line in file:
                if line := line.removeprefix(codecs.BOM_UTF8).strip():
                    row = json.loads(line)
                    require_format(row.get("format_version") if isinstance(row, dict) else None, FORMAT_VERSION, path)
                    yield row
    except (OSError, json.JSONDecodeError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) or not after_a_kill:
            raise PfpError(f"Cannot read {path}: {error}") from error
