"""What is known of the columns that a model reads and predicts, and where each fact came from.

`pfp.data.description` makes it, and a bundle stores it as `data_description`. What is not known is None.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Generic, Literal, TypeVar

from pfp.core.layouts import Part

# From the most trusted to the least. `task` is a simulator's own word, and `name` that of a column or of an entry.
# `format` is the rule that an action follows its observation, and `bundle` what an earlier release stored.
Source = Literal["key", "task", "metadata", "name", "values", "format", "bundle"]
# A target is where to go, a change is how far to go in one step, and a choice is one of a few commands.
Meaning = Literal["target", "change", "speed", "choice", "reading"]

_Value = TypeVar("_Value")
_MEANING_OF_SUFFIX: dict[str, Meaning] = {"pos": "target", "vel": "speed"}  # As LeRobot names a motor's features.


@dataclass(frozen=True)
class Fact(Generic[_Value]):
    value: _Value
    source: Source

    def __str__(self) -> str:
        shown = f"{self.value:g}" if isinstance(self.value, float) else self.value
        return f"{shown} ({self.source})"


READING: Fact[Meaning] = Fact("reading", "format")  # What every observed entry is.


@dataclass(frozen=True)
class Follower:
    """One `entry` of the observed vector `key`."""

    key: str
    entry: int


@dataclass(frozen=True)
class Entry:
    """One number of a vector.

    Attributes:
        name: The dataset's own.
        period: A full turn, of an entry that wraps.
        follower: Of a target, the observed number that follows it in the same unit.
    """

    name: str | None = None
    meaning: Fact[Meaning] | None = None
    unit: Fact[str] | None = None
    period: Fact[float] | None = None
    follower: Follower | None = None


@dataclass(frozen=True)
class ColumnDescription:
    """One column. A vector has an entry for each of its numbers, in C order. Other kinds have none."""

    key: str
    kind: Fact[str]
    shape: tuple[int, ...]
    entries: tuple[Entry, ...] = ()

    @property
    def names(self) -> list[str] | None:
        """What the dataset calls the entries, if it names them all."""
        names = [entry.name for entry in self.entries if entry.name is not None]
        return names if names and len(names) == len(self.entries) else None

    @property
    def meanings(self) -> list[Meaning | None]:
        return [entry.meaning.value if entry.meaning else None for entry in self.entries]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ColumnDescription":
        entries = tuple(
            Entry(**{name: _field_of(name, value) for name, value in entry.items()}) for entry in stored["entries"]
        )
        return cls(stored["key"], Fact(**stored["kind"]), tuple(stored["shape"]), entries)


@dataclass(frozen=True)
class DataDescription:
    """The observed columns and the actions. `action_offset` is the number of steps by which those were stored late."""

    observations: tuple[ColumnDescription, ...]
    action: ColumnDescription
    action_offset: Fact[int]

    @property
    def names(self) -> dict[str, list[str]]:
        """By column, the names of its entries, where it has any."""
        return {column.key: column.names for column in (*self.observations, self.action) if column.names}

    def to_json(self) -> dict[str, Any]:
        return asdict(self, dict_factory=_without_unknowns)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "DataDescription":
        observations = tuple(map(ColumnDescription.from_json, stored["observations"]))
        return cls(observations, ColumnDescription.from_json(stored["action"]), Fact(**stored["action_offset"]))


def stated_meaning(part: Part, name: str | None, layout_source: Source = "key") -> Fact[Meaning] | None:
    """Return what a layout's part, or else the entry's name, says that an entry of an action means."""
    stem, _, suffix = (name or "").rpartition(".")
    by_name = _MEANING_OF_SUFFIX.get(suffix) if stem else None
    if part.delta:
        return Fact("change", layout_source)
    if part.kind in ("speed", "choice"):
        return Fact("speed" if part.kind == "speed" else "choice", layout_source)
    if by_name and (by_name == "speed" or part.kind == "other"):  # Joints and grippers may be commanded by speed.
        return Fact(by_name, "name")
    return None if part.kind == "other" else Fact("target", layout_source)


def entry_label(names: Sequence[str] | None, index: int) -> str:
    """Name an entry in a message, a table or a plot."""
    return names[index] if names else f"column {index}"


def listed(items: Sequence[object], most: int = 8) -> str:
    """Join the first few items with commas, and count the rest: "1, 2, 3 and 4 more"."""
    shown = ", ".join(map(str, items[:most]))
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def entry_labels(names: Sequence[str] | None, indices: Sequence[int]) -> str:
    """Name several entries: "elbow, wrist", or "columns 1, 2" where the data has no names."""
    return listed([names[index] for index in indices]) if names else f"columns {listed(indices)}"


def _without_unknowns(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in fields if value is not None}


def _field_of(name: str, stored: Any) -> Any:
    if not isinstance(stored, Mapping):
        return stored
    return Follower(**stored) if name == "follower" else Fact(**stored)
