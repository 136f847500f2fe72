"""Tables for a terminal."""

from collections.abc import Sequence

from tabulate import tabulate

from pfp.core.errors import printable


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate([list(map(printable, row)) for row in rows], header, disable_numparse=True)
