"""What lies in the cache, and which of it pfp can prove that it made. A user may keep other things in that folder."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.storage import build_once, cache_root, read_json, write_json

COLUMN_FILES = ("entry.json", "digests.txt", "rows.bin")
DIGEST_LINE = 65  # bytes
_RECEIPT = ".made-by-pfp.json"


@dataclass(frozen=True)
class Entry:
    path: Path
    label: str
    size: int  # bytes
    is_ours: bool


def build_entry(folder: Path, build: Callable[[Path], object]) -> Path:
    """As `build_once`, with a receipt by which `pfp cache clear all` knows the folder."""

    def build_with_receipt(partial: Path) -> None:
        build(partial)
        write_json(partial / _RECEIPT, {"name": folder.name, "files": _listing(partial)})

    return build_once(folder, build_with_receipt)


def _listing(folder: Path) -> str:
    """A digest of the names and sizes of its files."""
    files = (file for file in sorted(folder.rglob("*")) if not file.is_dir() and file.name != _RECEIPT)
    sizes = [(file.relative_to(folder).as_posix(), file.lstat().st_size) for file in files]
    return hashlib.sha256(repr(sizes).encode()).hexdigest()


def _is_as_built(folder: Path) -> bool:
    try:
        return read_json(folder / _RECEIPT) == {"name": folder.name, "files": _listing(folder)}
    except PfpError:
        return False


def _column_label(folder: Path) -> str | None:
    """None unless the folder holds a decoded column and nothing else."""
    if not re.fullmatch("[0-9a-f]{24}", folder.name) or any(item.name not in COLUMN_FILES for item in folder.iterdir()):
        return None
    try:
        stored = read_json(folder / "entry.json")
        digests = folder / "digests.txt"
        is_finished = digests.exists() and digests.stat().st_size == stored["episodes"] * DIGEST_LINE
        return f"{stored['label']}{'' if is_finished else ' (unfinished)'}"
    except (PfpError, KeyError, TypeError):
        return None


def list_entries(kinds: Iterable[str]) -> list[Entry]:
    """The folders in the cache's `columns`, `demos` or `downloads`."""
    entries = []
    for path in sorted(path for kind in kinds for path in (cache_root() / kind).glob("[!.]*") if path.is_dir()):
        size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
        label = _column_label(path) if path.parent.name == "columns" else path.name if _is_as_built(path) else None
        entries.append(Entry(path, label or path.name, size, is_ours=label is not None and not path.is_symlink()))
    return entries
