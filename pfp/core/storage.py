"""Where pfp keeps its cache, and writes that a kill or a full disk cannot leave half done."""

import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pfp.core.errors import PfpError

log = logging.getLogger(__name__)


def cache_root() -> Path:
    chosen = os.environ.get("PFP_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("pfp")


def partial_path(path: Path) -> Path:
    """Where `path` is written before it takes its name."""
    return path.with_name(f".{path.name}.partial")


def commit(partial: Path, path: Path) -> None:
    """Give a finished file or folder its name, once its contents have reached the disk."""
    for file in [partial, *partial.rglob("*")]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
    partial.replace(path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a name to write a file or folder at; it becomes `path` only if the block succeeds.

    One process at a time may stage a given path.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    remove(partial)
    try:
        yield partial
        commit(partial, path)
    finally:
        remove(partial)


def _build_lock(path: Path) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


@contextmanager
def building(path: Path) -> Iterator[None]:
    """Be the one process that builds `path`, waiting for any other first."""
    lock = _build_lock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process to finish %s", path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def build_once(path: Path, build: Callable[[Path], object]) -> Path:
    """Make `path` by calling `build`, unless it exists. Of several processes one builds and the others wait."""
    if not path.exists():
        with building(path):
            if not path.exists():
                with staged(path) as partial:
                    build(partial)
    return path


def remove_unless_building(path: Path) -> bool:
    try:
        with _build_lock(path).acquire(timeout=0):
            remove(partial_path(path))
            remove(path.rename(partial_path(path)))  # Renamed first, so that half of it is never found.
    except Timeout:
        return False
    return True


def new_dated_folder(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    stamp, attempt = time.strftime("%Y%m%d-%H%M%S"), 0
    while True:
        folder = parent / (f"{stamp}-{attempt}" if attempt else stamp)
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            attempt += 1


def create_new(path: Path, build: Callable[[Path], object]) -> None:
    """Make the file or folder that a user asked for by calling `build`. Nothing at `path` is ever replaced."""

    def refuse_if_taken() -> None:
        if path.is_symlink() or (path.exists() and not (path.is_dir() and not any(path.iterdir()))):
            raise PfpError(f"{path} already exists, and nothing is overwritten. Choose another path.")

    refuse_if_taken()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent) as scratch:
        build(Path(scratch) / path.name)
        refuse_if_taken()
        commit(Path(scratch) / path.name, path)


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())  # From bytes, json detects a byte-order mark and UTF-16.
    except (OSError, ValueError, RecursionError) as error:
        raise PfpError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise PfpError(f"Cannot read {path}: expected a JSON object, found a {type(content).__name__}.")
    return content
