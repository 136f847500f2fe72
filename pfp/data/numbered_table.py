"""A table that knows its dataset's episode numbers, for messages and reports."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from pfp.data.table import Table


@dataclass
class _NumberedTable(Table):
    numbers: Sequence[int] = ()


def with_numbers(table: Table, numbers: Sequence[int]) -> Table:
    """Return the table with the dataset's number for each of its episodes."""
    return _NumberedTable(**{field.name: getattr(table, field.name) for field in fields(Table)}, numbers=numbers)


def number_in(table: Table, episode: int) -> int:
    """Return the number by which a user knows the episode at this position."""
    return table.numbers[episode] if isinstance(table, _NumberedTable) else int(episode)
