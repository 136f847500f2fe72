"""Which columns a copy of a dataset holds, and in which format it is written."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from pfp.core.errors import PfpError, counted, require_choice
from pfp.core.storage import create_new
from pfp.data.episodes import NEXT_PREFIX, Episodes
from pfp.data.formats import HDF5_SUFFIXES, require_h5py
from pfp.data.formats.libraries import load_library
from pfp.data.writing.convert import to_zarr
from pfp.data.writing.lerobot.plan import LeRobotOptions

log = logging.getLogger(__name__)


_FORMAT_OF_SUFFIX = {".zarr": "zarr", **dict.fromkeys(HDF5_SUFFIXES, "robomimic")}


def require_writable_format(out: Path, advice: str = "") -> None:
    if out.suffix not in _FORMAT_OF_SUFFIX:
        raise PfpError(f"out={out} must end in .zarr (a replay buffer) or .hdf5 (robomimic).{advice}")


def require_format_fits(out: Path, format_name: str | None) -> None:
    """Refuse a `format` that the ending of `out` contradicts. A LeRobot dataset is a folder of any other name."""
    if format_name is not None:
        require_choice("format", format_name, ("zarr", "robomimic", "lerobot"))
    if format_name != "lerobot":
        require_writable_format(out, " For a LeRobot dataset, set format=lerobot.")
    by_suffix = _FORMAT_OF_SUFFIX.get(out.suffix)
    if format_name and by_suffix not in (None, format_name):
        raise PfpError(f"format={format_name}, but out={out} ends like {by_suffix}. Change one of the two.")


def copy_episodes(
    episodes: Episodes, out: Path, keep: Sequence[str] | None, is_remade: bool, lerobot: LeRobotOptions | None = None
) -> None:
    """Write the columns in `keep`, or all.

    Args:
        is_remade: Whether the observations come from a simulator.
        lerobot: If given, the copy is a LeRobot dataset. Otherwise the ending of `out` chooses the format.
    """
    for name in keep or list(episodes.columns):
        episodes.require(name)
    if not keep:
        _report_unreadable(episodes, must_be_whole=not is_remade)

    kept = keep or [name for name in episodes.columns if not name.startswith(NEXT_PREFIX)]
    columns = [name for name in dict.fromkeys(kept) if 0 not in episodes.columns[name].shape]
    next_columns = [NEXT_PREFIX + name for name in columns if NEXT_PREFIX + name in episodes.columns]
    if lerobot and next_columns:
        log.info("Leaving out %s*, which LeRobot takes from each next step.", NEXT_PREFIX)
        next_columns = []
    written = list(dict.fromkeys([*columns, *next_columns]))
    write = _writer_for(out, lerobot)
    create_new(out, lambda path: write(episodes, written, path))
    log.info("Wrote %s with %s to %s", counted(len(episodes), "episode"), ", ".join(columns), out)


def _writer_for(out: Path, lerobot: LeRobotOptions | None) -> Callable[[Episodes, Sequence[str], Path], None]:
    if lerobot:
        require_lerobot_libraries()
        from pfp.data.writing.lerobot.dataset import to_lerobot

        return partial(to_lerobot, options=lerobot)
    if out.suffix not in HDF5_SUFFIXES:
        return to_zarr
    require_h5py()
    from pfp.data.writing.robomimic import to_robomimic

    return to_robomimic


def require_lerobot_libraries() -> None:
    """Call it before importing a module that writes LeRobot's tables."""
    load_library("pyarrow", "Writing a LeRobot dataset")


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
