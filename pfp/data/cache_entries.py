"""What lies in the cache, and which of it pfp can prove that it made. A user may keep other things in that folder."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.storage import build_once, cache_root, read_json, write_json

ENTRY_FILE = "entry.json"
DIGESTS_FILE = "digests.txt"
ROWS_FILE = "rows.bin"
SPANS_FILE = "spans.bin"  # Only for compressed frames.
COLUMN_FILES = (ENTRY_FILE, DIGESTS_FILE, ROWS_FILE, SPANS_FILE)
COLUMN_NAME_LENGTH = 24  # Hexadecimal digits in the name of a column's folder.
DIGEST_LINE_BYTES = 65  # A SHA-256 in hexadecimal, and a newline.

_RECEIPT_FILE = ".made-by-pfp.json"


@dataclass(frozen=True)
class Entry:
    """One folder in the cache. `size` is in bytes. pfp may delete it only if it `is_ours`."""

    path: Path
    label: str
    size: int
    is_ours: bool


def build_entry(folder: Path, build: Callable[[Path], object]) -> Path:
    """Build a folder as `build_once` does, and leave a receipt in it that lets `pfp cache clear all` delete it."""

    def build_with_receipt(partial_folder: Path) -> None:
        build(partial_folder)
        write_json(partial_folder / _RECEIPT_FILE, {"name": folder.name, "files": _listing_digest(partial_folder)})

    return build_once(folder, build_with_receipt)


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


def _listing_digest(folder: Path) -> str:
    """Hash the names and sizes of a folder's files."""
    files = [file for file in sorted(folder.rglob("*")) if not file.is_dir() and file.name != _RECEIPT_FILE]
    listing = [(file.relative_to(folder).as_posix(), file.lstat().st_size) for file in files]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def _matches_its_receipt(folder: Path) -> bool:
    try:
        return read_json(folder / _RECEIPT_FILE) == {"name": folder.name, "files": _listing_digest(folder)}
    except PfpError:
        return False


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
        is_finished = digests_file.exists() and digests_file.stat().st_size == entry["episodes"] * DIGEST_LINE_BYTES
    except (PfpError, KeyError, TypeError):
        return None
    return label if is_finished else f"{label} (unfinished)"
