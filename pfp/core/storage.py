"""Where pfp keeps its cache, and writes that a kill or a full disk cannot leave half done.

Everything is written under a hidden name, flushed to the disk, and then renamed. The standard library has no call
for that, and pfp needs it for whole folders as well as for files.
"""

import json
import logging
import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pfp.core.errors import PfpError

log = logging.getLogger(__name__)

LOCK_SILENCE_SECONDS = 120.0
_BEATS_A_SILENCE = 24


def cache_root() -> Path:
    """Return the folder that `PFP_CACHE` names, or else pfp's folder in the user's cache."""
    chosen = os.environ.get("PFP_CACHE")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return user_cache_path("pfp")


def partial_path(path: Path) -> Path:
    """Return the hidden name under which `path` is written until it is finished."""
    return path.with_name(f".{path.name}.partial")


def lock_path(path: Path) -> Path:
    """Return the hidden file that a process locks while it writes `path`."""
    return path.with_name(f".{path.name}.lock")


def commit(partial: Path, path: Path) -> None:
    """Rename the finished file or folder `partial` to `path`, once its contents have reached the disk."""
    for file in [partial, *partial.rglob("*")]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
    partial.replace(path)


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a name at which to write a file or folder. It becomes `path` only if the block succeeds.

    One process at a time may stage a given path.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    remove(partial)  # A killed process may have left one.
    try:
        yield partial
        commit(partial, path)
    finally:
        remove(partial)


def _build_lock(path: Path) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(lock_path(path))


@contextmanager
def building(path: Path) -> Iterator[None]:
    """Hold the lock on building `path`, after waiting for any other process that holds it and shows signs of life."""
    lock = _build_lock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process to finish %s", path)
        _acquire_from_a_live_holder(lock, path)
    try:
        with _beating(_heartbeat_path(path)):
            yield
    finally:
        lock.release()


def _heartbeat_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.alive")


@contextmanager
def _beating(file: Path) -> Iterator[None]:
    """Keep changing `file`, since a build may rightly take hours. It appears only once the block has lasted a while."""
    has_ended = threading.Event()

    def beat() -> None:
        while not has_ended.wait(LOCK_SILENCE_SECONDS / _BEATS_A_SILENCE):
            with suppress(OSError):
                file.write_text(f"process {os.getpid()} on {socket.gethostname()}\n{time.time()}")

    thread = threading.Thread(target=beat, name="pfp-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        file.unlink(missing_ok=True)


def _acquire_from_a_live_holder(lock: FileLock, path: Path) -> None:
    last_beat = ""
    silences = 0  # Counted and not timed, so that a pause of this process is not held against the other.
    while silences < _BEATS_A_SILENCE:
        with suppress(Timeout):
            lock.acquire(timeout=LOCK_SILENCE_SECONDS / _BEATS_A_SILENCE)
            return
        silences += 1
        with suppress(OSError):
            if (beat := _heartbeat_path(path).read_text()) not in ("", last_beat):
                last_beat = beat
                silences = 0
    holder = last_beat.partition("\n")[0] or "another process"
    raise PfpError(
        f"{path} is locked by {holder}, which has given no sign of life for {LOCK_SILENCE_SECONDS:.0f} s. "
        "It may be suspended. Let it go on or end it, and repeat the command."
    )


def build_once(path: Path, build: Callable[[Path], object]) -> Path:
    """Make `path` by calling `build`, unless it exists, and return it. Of several processes, only one builds."""
    if path.exists():
        return path
    with building(path):
        if not path.exists():  # Another process may have built it while this one waited.
            with staged(path) as partial:
                build(partial)
    return path


def remove_unless_building(path: Path) -> bool:
    """Delete `path` unless a process holds the lock on building it, and return whether it was deleted."""
    partial = partial_path(path)
    try:
        with _build_lock(path).acquire(timeout=0):
            remove(partial)
            path.rename(partial)  # So that no reader finds it half deleted.
            remove(partial)
    except Timeout:
        return False
    return True


def new_dated_folder(parent: Path) -> Path:
    """Create a folder in `parent` that is named after the present time, with a number added if that name is taken."""
    parent.mkdir(parents=True, exist_ok=True)
    timestamp = time.strftime("%Y%m%d-%H%M%S")
    folder = parent / timestamp
    attempt = 0
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            attempt += 1
            folder = parent / f"{timestamp}-{attempt}"


def create_new(path: Path, build: Callable[[Path], object]) -> None:
    """Make a file or folder that the user asked for, by calling `build`. Nothing at `path` is ever overwritten."""
    require_free(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", suffix=".partial", dir=path.parent) as scratch:
        partial = Path(scratch) / path.name
        build(partial)
        require_free(path)  # It may have appeared during the build.
        commit(partial, path)


def require_free(path: Path) -> None:
    """Refuse a path at which `create_new` could not write."""
    if path.is_symlink() or (path.exists() and not _is_empty_folder(path)):
        raise PfpError(f"{path} already exists, and nothing is overwritten. Choose another path.")
    if not path.name:
        raise PfpError(f"{path} is the working folder. Name a new one inside it.")
    for parent in filter(Path.is_file, path.parents):
        raise PfpError(f"{path} cannot be made, since {parent} is a file.")


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 `text` in one step. `Path.write_text` alone empties the old file before it writes."""
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Replace `path` with `content` as JSON in one step. NaN is refused, since other JSON readers reject it."""
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. Unlike `json.loads` alone, it reports any failure as a `PfpError` that names the file."""
    try:
        content = json.loads(path.read_bytes())  # From bytes, json detects a byte-order mark and UTF-16.
    except (OSError, ValueError, RecursionError) as error:
        raise PfpError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise PfpError(f"Cannot read {path}: expected a JSON object, found a {type(content).__name__}.")
    return content
