"""Opening a dataset: there is one reader for each file format, chosen from what lies at the path.

A reader is imported only when it is needed, because its libraries load slowly.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pfp.core.errors import PfpError
from pfp.core.limits import check_dataset_size, why_too_large
from pfp.core.vocabulary import INSTRUCTION
from pfp.data.episodes import Episodes, ReadOptions
from pfp.data.formats.hub import HubAddress, find_snapshot
from pfp.data.formats.libraries import load_library
from pfp.data.instructions import with_sentences_in
from pfp.data.mapping import MappedEpisodes
from pfp.data.marked_by import SUCCESS, with_mark_in
from pfp.data.numbering import EpisodeChoice, numbers_from_names

HDF5_SUFFIXES = (".hdf5", ".h5")
ZARR_GROUP_FILES = (".zgroup", "zarr.json")  # In zarr v2 and v3.
DEPTH_MODES = ("I;16", "I;16B", "I;16L", "I", "F")  # Pillow's with one channel of over 8 bits, which RGB would clip.

_FORMATS = (
    "a zarr replay buffer (folder or .zip), robomimic, LIBERO or ALOHA HDF5, LeRobot, "
    "stable-worldmodel's HDF5, Lance tables or folders, .pth tensors, or MP4 files"
)
_MAX_CHILDREN_SEARCHED = 50
_MAX_SHOWN_NAMES = 10
_SIGN_OF_A_DATASET = re.compile(
    r"""
    \.                                    # the path is itself a file
    | \.zgroup | zarr\.json | meta/info\.json
    | ep_len\.npz | ([^/]+\.lance/)?_versions/[^/]+
    | [^/]+\.(hdf5|h5|pth|npy)
    | ([^/]+/)?[^/]+\.mp4
    | (.+/)?demo_\d+/actions\.npy
    """,
    re.VERBOSE | re.IGNORECASE,
)
_EPISODE_FILE = re.compile(r"episode_\d+")


class NoEpisodes(PfpError):
    """A dataset is empty."""


def open_episodes(
    path: str | os.PathLike[str],
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    episodes: Iterable[int | str | range] | None = None,
    exclude_episodes: Iterable[int | str | range] | None = None,
    filter_key: str | None = None,
    flip_images: bool | None = None,
    allow_missing_chunks: bool = False,
    trust_meta: bool = False,
) -> Episodes:
    """Open a dataset for reading. The keywords are the `dataset.*` keys of the same names.

    Args:
        path: The dataset's file or folder, or `hf://datasets/OWNER/NAME[@REVISION]`.
        columns: New column names, each with the stored column, or list of columns, that it is made from.
        episodes: The episodes to read, by the dataset's own numbers, as in `[0, 2]`, `["0-9", 12]` or `range(10)`.
            The result lists them as `numbers`, and its methods count them from 0.
        exclude_episodes: The episodes to leave out.
        filter_key: The name of a robomimic mask. Only its episodes are read.
        flip_images: Whether to turn a robomimic or LIBERO file's images upside down. By default the file decides.
        allow_missing_chunks: Whether to read a chunk that a zarr store lacks as the array's fill value.
        trust_meta: Whether to follow a LeRobot dataset's `meta/`, though its tables or videos hold more or less.
    """
    options = ReadOptions(filter_key=filter_key, flip_images=flip_images, allow_missing_chunks=allow_missing_chunks)
    options = replace(options, trust_meta=trust_meta, choice=EpisodeChoice.parse(episodes, exclude_episodes))
    return open_with(*made_local(Path(path).expanduser(), options), columns)


def made_local(path: Path, options: ReadOptions) -> tuple[Path, ReadOptions]:
    """Fetch what it takes to open a dataset on the Hub, and return its local path and the options to open it with.

    A LeRobot dataset fetches its tables and videos as they are read. A local dataset is returned as it is.
    """
    address = HubAddress.parse(path)
    if address is None:
        return path, options
    hub = find_snapshot(address)
    files = hub.files_under(hub.path)
    options = replace(options, hub=hub)
    if hub.path / "meta/info.json" in files:
        hub.fetch(file for file in hub.files_under(hub.path / "meta") if "stats" not in file.name)
        return hub.path, options

    stored_hdf5 = [file for file in files if file.parent == hub.path and file.suffix.lower() in HDF5_SUFFIXES]
    if stored_hdf5 and all(_EPISODE_FILE.fullmatch(file.stem) for file in stored_hdf5):
        require_h5py()
        from pfp.data.formats.hdf5 import layout_of

        numbers = numbers_from_names([file.stem for file in stored_hdf5])
        chosen = options.choice.positions_in(numbers, address)
        hub.fetch(stored_hdf5[position] for position in chosen)
        if layout_of([stored_hdf5[position] for position in chosen]) == "ALOHA":
            choice = options.choice.narrowed(numbers[position] for position in chosen)
            return hub.path, replace(options, choice=choice)

    # A repository may be a collection of terabytes, so its names are judged before anything is fetched.
    names = [file.relative_to(hub.path).as_posix() for file in files]
    if not any(_SIGN_OF_A_DATASET.fullmatch(name.removeprefix("train/")) for name in names):
        contents = sorted({name.partition("/")[0] for name in names if not name.startswith(".")})
        raise PfpError(
            f"{address} is not a dataset that pfp reads: {_FORMATS}. It holds "
            f"{', '.join(contents[:_MAX_SHOWN_NAMES])}. To read a part of it, name that, as in {address}/PATH."
        )
    hub.fetch(stored_hdf5 or files)
    return hub.path, options


def open_with(path: Path, options: ReadOptions, columns: Mapping[str, str | Sequence[str]] | None = None) -> Episodes:
    """Open a local dataset as `open_episodes` does, with the full set of `options`."""
    if not path.exists():
        raise PfpError(f"There is no dataset at {path.absolute()}. Check data_path.")
    reader = _reader_for(path)
    if reader is None:
        raise _not_a_dataset(path)

    episodes = reader(path, options)
    _check_options_apply(episodes)
    _check_lengths(episodes)
    _mark_oversized_columns(episodes)
    return with_columns(episodes, columns or {})


def with_columns(episodes: Episodes, columns: Mapping[str, str | Sequence[str]], is_mixed: bool = False) -> Episodes:
    """Apply `dataset.columns`. If `is_mixed`, it may name the instructions of another dataset."""
    source = columns.get(INSTRUCTION)
    if isinstance(source, str):
        episodes = with_sentences_in(episodes, source)
        if is_mixed and not episodes.has(source):
            columns = {name: made_of for name, made_of in columns.items() if name != INSTRUCTION}
    mark = columns.get(SUCCESS)
    if isinstance(mark, str) and not episodes.has(mark) and (marked := with_mark_in(episodes, mark)):
        episodes = marked
        columns = {name: made_of for name, made_of in columns.items() if name != SUCCESS}
    return MappedEpisodes(episodes, columns) if columns else episodes


def require_h5py() -> None:
    """Call it before importing a module that reads or writes HDF5."""
    load_library("h5py", "An HDF5 file")


def hdf5_files(path: Path) -> list[Path]:
    """List the HDF5 files in the folder `path`, or `path` itself if it is one."""
    candidates = _visible_children(path) or [path]
    return [file for file in candidates if file.suffix.lower() in HDF5_SUFFIXES and not file.is_dir()]


def lance_tables(path: Path) -> list[Path]:
    """List the Lance tables in the folder `path`, or `path` itself if it is one."""
    if (path / "_versions").is_dir():
        return [path]
    inside = [child for child in _visible_children(path) if child.suffix == ".lance" and child.is_dir()]
    return inside or ([path] if path.suffix == ".lance" else [])


def _visible_children(path: Path) -> list[Path]:
    if not path.is_dir():
        return []
    return sorted(child for child in path.iterdir() if not child.name.startswith("."))


def _reader_for(path: Path) -> type[Episodes] | None:
    is_zarr_folder = any((path / name).is_file() for name in ZARR_GROUP_FILES)
    is_zip = path.suffix == ".zip" and path.is_file()
    if is_zarr_folder or is_zip:
        from pfp.data.formats.zarr_buffer import ZarrEpisodes

        return ZarrEpisodes

    if (path / "meta" / "info.json").exists():
        load_library("pyarrow", "Reading a LeRobot dataset")
        from pfp.data.formats.lerobot import LeRobotEpisodes

        return LeRobotEpisodes

    files = hdf5_files(path)
    if files:
        return _hdf5_reader_for(files)

    if lance_tables(path):
        load_library("lance", "Reading a Lance table", package="pylance")
        from pfp.data.formats.worldmodel_lance import WorldModelLanceEpisodes

        return WorldModelLanceEpisodes

    if (path / "ep_len.npz").exists() or (path / "ep_offset.npz").exists():
        from pfp.data.formats.worldmodel_folder import WorldModelFolderEpisodes

        return WorldModelFolderEpisodes

    from pfp.data.formats.tensor_folder import TensorFolderEpisodes, is_tensor_folder
    from pfp.data.formats.video_folder import VideoEpisodes, videos_by_camera

    if is_tensor_folder(path):
        return TensorFolderEpisodes
    if videos_by_camera(path):
        return VideoEpisodes
    return None


def _hdf5_reader_for(files: Sequence[Path]) -> type[Episodes]:
    require_h5py()
    from pfp.data.formats.aloha import AlohaEpisodes
    from pfp.data.formats.hdf5 import layout_of
    from pfp.data.formats.robomimic import RobomimicEpisodes
    from pfp.data.formats.stable_worldmodel import StableWorldModelEpisodes

    layout = layout_of(files)
    if layout == "ALOHA":
        return AlohaEpisodes
    return StableWorldModelEpisodes if layout == "stable-worldmodel" else RobomimicEpisodes


def _not_a_dataset(path: Path) -> PfpError:
    """Word the refusal of `path`, and name the datasets directly inside it."""
    children = _visible_children(path)[:_MAX_CHILDREN_SEARCHED]
    datasets = sorted(child.name for child in children if _reader_for(child))
    hint = (
        f" It holds {', '.join(datasets)}: name one of those, as with data_path={path / datasets[0]}."
        if datasets
        else ""
    )
    return PfpError(f"{path} is not a dataset that pfp reads: {_FORMATS}.{hint}")


def _check_options_apply(episodes: Episodes) -> None:
    has_robomimic_options = episodes.options.filter_key is not None or episodes.options.flip_images
    if has_robomimic_options and episodes.format_name not in ("robomimic", "LIBERO"):
        raise PfpError(
            f"dataset.filter_key and dataset.flip_images are for robomimic and LIBERO files, not for {episodes.path}."
        )


def _check_lengths(episodes: Episodes) -> None:
    if len(episodes) == 0:
        raise NoEpisodes(f"{episodes.path} has no episodes.")
    if episodes.lengths.min() < 1:
        empty = [episodes.numbers[position] for position in np.flatnonzero(episodes.lengths < 1)]
        raise PfpError(f"{episodes.path} has an episode with no steps. {episodes.advice_to_exclude(empty)}.")
    steps = episodes.lengths.sum(dtype=float)  # The lengths in a damaged file could overflow an integer.
    check_dataset_size(len(episodes), steps, episodes.path)


def _mark_oversized_columns(episodes: Episodes) -> None:
    """Mark the columns past pfp's size limit as unreadable, so that the others can still be used."""
    for name, column in list(episodes.columns.items()):
        reason = why_too_large(column.shape)
        if reason:
            episodes.unreadable[name] = reason
            del episodes.columns[name]
