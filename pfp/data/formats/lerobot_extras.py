"""What pfp adds to a LeRobot dataset that it writes: `meta/pfp.json`, and episodes' attributes in `meta/episodes`.

LeRobot needs neither, and passes over both.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from pfp.core.errors import require_format
from pfp.core.storage import read_json, write_text
from pfp.data.episodes import opening

FORMAT_VERSION = 1

_FILE = "meta/pfp.json"
# Fields of an episode's entry that only say where it lies in these files. So do all fields with a slash.
_LOCATION_FIELDS = ("episode_index", "length", "dataset_from_index", "dataset_to_index")
_OTHER_ATTRIBUTES = "pfp/attributes"  # As JSON, those that fit no column of their own.
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


@dataclass(frozen=True)
class Extras:
    """`meta/pfp.json`.

    Attributes:
        metadata: The entries of `Episodes.metadata` that LeRobot's files have no place for.
        vectors_of_one: The columns of shape (1,), which LeRobot's tables hold like those of shape ().
        recording: If `pfp run` wrote the dataset, its number of `episodes`, and the `control_hz`, `names` and
            `columns` that further episodes must have.
    """

    metadata: Mapping[str, Any]
    vectors_of_one: Sequence[str]
    recording: Mapping[str, Any] | None

    @classmethod
    def read(cls, root: Path) -> "Extras | None":
        file = root / _FILE
        if not file.exists():
            return None
        stored = read_json(file)
        require_format(stored.get("format_version"), FORMAT_VERSION, file)
        with opening(file):
            return cls(dict(stored["metadata"]), list(stored["vectors_of_one"]), stored["recording"])

    def write(self, root: Path) -> None:
        write_text(root / _FILE, json.dumps({"format_version": FORMAT_VERSION, **vars(self)}, indent=2) + "\n")


def is_location(field: str) -> bool:
    return "/" in field or field in _LOCATION_FIELDS


def holds_attributes(field: str) -> bool:
    """Tell whether this field of `meta/episodes` is one that `attribute_columns` makes."""
    return field == _OTHER_ATTRIBUTES or not (is_location(field) or field == "tasks")


def attribute_columns(attributes: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    """Make a column of each attribute that is always one plain value of one type, or absent. One more has the rest."""
    columns = {}
    for name in dict.fromkeys(name for of_episode in attributes for name in of_episode):
        types = {_arrow_type(of_episode[name]) for of_episode in attributes if name in of_episode}
        if len(types) == 1 and None not in types and "/" not in name and holds_attributes(name):
            columns[name] = pa.array([of_episode.get(name) for of_episode in attributes], types.pop())
    others = [{name: value for name, value in of_episode.items() if name not in columns} for of_episode in attributes]
    if any(others):
        columns[_OTHER_ATTRIBUTES] = pa.array([json.dumps(of_episode, default=str) for of_episode in others])
    return columns


def attributes_of(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `attribute_columns` for one episode's entry."""
    attributes = {name: value for name, value in entry.items() if holds_attributes(name) and value is not None}
    others = json.loads(attributes.pop(_OTHER_ATTRIBUTES, "{}"))
    return attributes | others


def _arrow_type(value: object) -> pa.DataType | None:
    is_too_large = isinstance(value, int) and abs(value) >= 2**63
    return None if is_too_large else _ARROW_TYPES.get(type(value))
