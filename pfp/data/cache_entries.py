"""What lies in the cache, and which of it pfp can prove that it made. A user may keep other things in that folder."""

import hashlib
import logging
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.storage import build_once, building, cache_root, read_json, write_json
from pfp.data.cache_checks import checksum, damaged_among

log = logging.getLogger(__name__)

ENTRY_FILE = "entry.json"
DIGESTS_FILE = "digests.txt"
ROWS_FILE = "rows.bin"
SPANS_FILE = "spans.bin"  # Only for compressed frames.
COLUMN_FILES = (ENTRY_FILE, DIGESTS_FILE, ROWS_FILE, SPANS_FILE)
COLUMN_NAME_LENGTH = 24  # Hexadecimal digits in the name of a column's folder.

_RECEIPT_FILE = ".made-by-pfp.json"


@dataclass(frozen=True)
class Entry:
    """One folder in the cache. `size` is in bytes. pfp may delete it only if it `is_ours`."""

    path: Path
    label: str
    size: int
    is_ours: bool


def build_entry(folder: Path, build: Callable[[Path], object]) -> Path:
    """Build a folder as `build_once` does, and again if its files have changed since.

    A receipt in it holds their checksums, and lets `pfp cache clear all` delete it.
    """

    def build_with_receipt(partial_folder: Path) -> None:
        build(partial_folder)
        _write_receipt(partial_folder, folder.name)

    if _damage_in(folder):
        with building(folder):
            if damage := _damage_in(folder):  # Another process may have fixed it while this one waited.
                # Not deleted, since a user's own changes look the same.
                aside = folder.rename(tempfile.mkdtemp(prefix=f"{folder.name}.damaged-", dir=folder.parent))
                log.warning("%s is made again, because %s. You may delete the old one: %s", folder, damage, aside)
    build_once(folder, build_with_receipt)
    _complete_receipt(folder)
    return folder


def _write_receipt(folder: Path, name: str) -> None:
    checksums = {file_name: checksum(folder / file_name) for file_name in _file_names(folder)}
    write_json(folder / _RECEIPT_FILE, {"name": name, "files": _listing_digest(folder), "checksums": checksums})


def _complete_receipt(folder: Path) -> None:
    """Add checksums to a receipt of release 0.1.0, which knows only names and sizes."""
    with suppress(PfpError, OSError):  # It has no receipt, or the cache is read-only.
        if "checksums" not in read_json(folder / _RECEIPT_FILE):
            with building(folder):
                _write_receipt(folder, folder.name)


def _damage_in(folder: Path) -> str | None:
    """Say what differs from the folder's receipt. Files that were added do no harm."""
    if not (folder / _RECEIPT_FILE).exists():  # It is not built yet, or a user put it there.
        return None
    try:
        checksums = read_json(folder / _RECEIPT_FILE).get("checksums")
    except PfpError:
        return f"its {_RECEIPT_FILE} is damaged"
    if not isinstance(checksums, dict):
        return None if _matches_its_receipt(folder) else "its files are not those that pfp wrote"
    n_bytes = sum(file.stat().st_size for name in checksums if (file := folder / name).is_file())
    damaged = damaged_among(list(checksums), lambda name: checksum(folder / name) == checksums[name], n_bytes)
    return f"its {damaged[0]} is missing or has changed" if damaged else None


def list_entries(kinds: Iterable[str]) -> list[Entry]:
    """List the folders of the given kinds: `columns`, `demos` or `downloads`."""
    paths: list[Path] = []
    for kind in kinds:
        paths += (cache_root() / kind).glob("[!.]*")
    return [_describe_entry(path) for path in sorted(paths) if path.is_dir()]


def _describe_entry(folder: Path) -> Entry:
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    if folder.parent.name == "columns":
        label = _column_label(folder)
    else:
        label = folder.name if _matches_its_receipt(folder) else None
    is_ours = label is not None and not folder.is_symlink()
    return Entry(folder, label or folder.name, size, is_ours)


def _file_names(folder: Path) -> list[str]:
    files = [file for file in sorted(folder.rglob("*")) if not file.is_dir() and file.name != _RECEIPT_FILE]
    return [file.relative_to(folder).as_posix() for file in files]


def _listing_digest(folder: Path) -> str:
    """Hash the names and sizes of a folder's files."""
    listing = [(name, (folder / name).lstat().st_size) for name in _file_names(folder)]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def _matches_its_receipt(folder: Path) -> bool:
    try:
        receipt = read_json(folder / _RECEIPT_FILE)
    except PfpError:
        return False
    return (receipt.get("name"), receipt.get("files")) == (folder.name, _listing_digest(folder))


def _column_label(folder: Path) -> str | None:
    """Read a cached column's label. Return None unless the folder holds a column and nothing else."""
    if not re.fullmatch(f"[0-9a-f]{{{COLUMN_NAME_LENGTH}}}", folder.name):
        return None
    if any(file.name not in COLUMN_FILES for file in folder.iterdir()):
        return None
    digests_file = folder / DIGESTS_FILE
    try:
        entry = read_json(folder / ENTRY_FILE)
        label = str(entry["label"])
        is_finished = digests_file.exists() and digests_file.read_bytes().count(b"\n") == entry["episodes"]
    except (PfpError, KeyError, TypeError):
        return None
    return label if is_finished else f"{label} (unfinished)"
