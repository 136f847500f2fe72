"""Which columns a copy of a dataset holds, and in which format it is written."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.storage import create_new
from pfp.data.episodes import NEXT_PREFIX, Episodes
from pfp.data.formats import HDF5_SUFFIXES, require_h5py
from pfp.data.writing.convert import to_zarr

log = logging.getLogger(__name__)


def require_writable_format(out: Path) -> None:
    if out.suffix not in (".zarr", *HDF5_SUFFIXES):
        raise PfpError(f"out={out} must end in .zarr (a replay buffer) or .hdf5 (robomimic).")


def copy_episodes(episodes: Episodes, out: Path, keep: Sequence[str] | None, is_remade: bool) -> None:
    """Write the columns in `keep`, or all. `is_remade` says that the observations come from a simulator."""
    for name in keep or list(episodes.columns):
        episodes.require(name)
    if not keep:
        _report_unreadable(episodes, must_be_whole=not is_remade)

    kept = keep or [name for name in episodes.columns if not name.startswith(NEXT_PREFIX)]
    columns = [name for name in dict.fromkeys(kept) if 0 not in episodes.columns[name].shape]
    next_columns = [NEXT_PREFIX + name for name in columns if NEXT_PREFIX + name in episodes.columns]
    written = list(dict.fromkeys([*columns, *next_columns]))
    write = _writer_for(out)
    create_new(out, lambda path: write(episodes, written, path))
    log.info("Wrote %d episodes with %s to %s", len(episodes), ", ".join(columns), out)


def _writer_for(out: Path) -> Callable[[Episodes, Sequence[str], Path], None]:
    if out.suffix not in HDF5_SUFFIXES:
        return to_zarr
    require_h5py()
    from pfp.data.writing.robomimic import to_robomimic

    return to_robomimic


def _report_unreadable(episodes: Episodes, must_be_whole: bool) -> None:
    for name, reason in episodes.unreadable.items():
        if must_be_whole and any(file.exists() for file in _files_of(episodes, name)):
            raise PfpError(
                f"{episodes.path}: column {name!r} cannot be read ({reason}), so a copy would lack it. To copy the "
                "others, name them with keep=[...]."
            )
        log.info("Leaving out %r: %s.", name, reason)


def _files_of(episodes: Episodes, column: str) -> list[Path]:
    """List the files that may hold an unreadable column's values. There are none if it is only declared, or empty."""
    if column in episodes.without_values:
        return []
    try:
        return [file for episode in range(len(episodes)) for file in episodes.files(column, episode)]
    except KeyError:  # Its very description is damaged.
        return [episodes.path]
