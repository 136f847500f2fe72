"""`pfp cache`."""

import logging
import sys

from pfp.cli.console import print_logs, short_errors
from pfp.core.errors import PfpError, printable
from pfp.core.storage import cache_root, remove_unless_building
from pfp.core.tables import format_table
from pfp.data.cache_entries import list_entries

log = logging.getLogger(__name__)

USAGE = """usage: pfp cache list | clear | clear all

  list       show what the cache holds
  clear      remove the decoded columns, which the next run makes again from its dataset
  clear all  also remove collected demonstrations and downloads

Only what pfp made, and nobody changed, is removed.
The cache is $PFP_CACHE, or else the user's cache folder."""
_KINDS = ("columns", "demos", "downloads")


def main() -> None:
    print_logs()
    words = sys.argv[1:]
    with short_errors():
        if {"-h", "--help"} & set(words):
            print(USAGE)
        elif words == ["list"]:
            _list()
        elif words in (["clear"], ["clear", "all"]):
            _clear(_KINDS if "all" in words else _KINDS[:1])
        else:
            raise PfpError("Write `pfp cache list`, `pfp cache clear` or `pfp cache clear all`.")


def _list() -> None:
    entries = list_entries(_KINDS)
    rows = [
        [entry.path.parent.name, f"{entry.size / 1e6:,.1f}", entry.label + ("" if entry.is_ours else " (not pfp's)")]
        for entry in entries
    ]
    if rows:
        log.info("%s", format_table(["kind", "MB", "what"], rows))
    megabytes = sum(entry.size for entry in entries) / 1e6
    log.info("%d entries, %s MB in %s", len(entries), f"{megabytes:,.1f}", cache_root())


def _clear(kinds: tuple[str, ...]) -> None:
    removed = []
    for entry in list_entries(kinds):
        if not entry.is_ours:
            log.info("Kept %s: pfp cannot tell that it made all that is in it.", printable(str(entry.path)))
        elif remove_unless_building(entry.path):
            removed.append(entry.size)
        else:
            log.warning("Kept %s, which another process is building.", entry.label)
    log.info("Removed %d entries, %s MB from %s", len(removed), f"{sum(removed) / 1e6:,.1f}", cache_root())
