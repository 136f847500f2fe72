"""Reading `metrics.jsonl`, without the Composer that writing it needs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError, require_format

FILE = "metrics.jsonl"
FORMAT_VERSION = 1

Row = dict[str, Any]


def read_rows(path: Path, after_a_kill: bool = False) -> Iterator[Row]:
    """Yield each row. `after_a_kill` ends at a row that was cut off, which is otherwise an error."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in filter(str.strip, file):
                row = json.loads(line)
                require_format(row.get("format_version") if isinstance(row, dict) else None, FORMAT_VERSION, path)
                yield row
    except (OSError, json.JSONDecodeError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) or not after_a_kill:
            raise PfpError(f"Cannot read {path}: {error}") from error
