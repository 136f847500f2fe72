"""Opening a dataset: there is one reader for each file format, chosen from what lies at the path.

A reader is imported only when it is needed, because its libraries load slowly.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.limits import check_dataset_size, why_too_large
from pfp.data.episodes import Episodes, ReadOptions
from pfp.data.mapping import MappedEpisodes

HDF5_SUFFIXES = (".hdf5", ".h5")
ZARR_GROUP_FILES = (".zgroup", "zarr.json")  # In zarr v2 and v3.

_FORMATS = (
    "a zarr replay buffer (folder or .zip), robomimic, LIBERO or stable-worldmodel HDF5, LeRobot, .pth tensors, "
    "or MP4 files"
)
_MAX_CHILDREN_SEARCHED = 50


def open_episodes(
    path: str | os.PathLike[str],
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    filter_key: str | None = None,
    flip_images: bool | None = None,
    allow_missing_chunks: bool = False,
) -> Episodes:
    """Open a dataset for reading. The keywords are the `dataset.*` keys of the same names.

    Args:
        path: The dataset's file or folder.
        columns: New column names, each with the stored column, or list of columns, that it is made from.
        filter_key: The name of a robomimic mask. Only its episodes are read.
        flip_images: Whether to turn a robomimic or LIBERO file's images upside down. By default the file decides.
        allow_missing_chunks: Whether to read a chunk that a zarr store lacks as the array's fill value.
    """
    options = ReadOptions(filter_key=filter_key, flip_images=flip_images, allow_missing_chunks=allow_missing_chunks)
    return open_with(Path(path).expanduser(), options, columns)


def open_with(path: Path, options: ReadOptions, columns: Mapping[str, str | Sequence[str]] | None = None) -> Episodes:
    """Open a dataset as `open_episodes` does, with the full set of `options`."""
    if not path.exists():
        raise PfpError(f"There is no dataset at {path.absolute()}. Check data_path.")
    reader = _reader_for(path)
    if reader is None:
        raise _not_a_dataset(path)

    episodes = reader(path, options)
    _check_options_apply(episodes)
    _check_lengths(episodes)
    _mark_oversized_columns(episodes)
    return MappedEpisodes(episodes, columns) if columns else episodes


def hdf5_files(path: Path) -> list[Path]:
    """List the HDF5 files in the folder `path`, or `path` itself if it is one."""
    candidates = _visible_children(path) or [path]
    return [file for file in candidates if file.suffix.lower() in HDF5_SUFFIXES and not file.is_dir()]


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
        from pfp.data.formats.lerobot import LeRobotEpisodes

        return LeRobotEpisodes

    files = hdf5_files(path)
    if files:
        from pfp.data.formats.robomimic import RobomimicEpisodes
        from pfp.data.formats.stable_worldmodel import StableWorldModelEpisodes, is_stable_worldmodel

        return StableWorldModelEpisodes if is_stable_worldmodel(files[0]) else RobomimicEpisodes

    _refuse_other_worldmodel_layouts(path)
    from pfp.data.formats.tensor_folder import TensorFolderEpisodes, is_tensor_folder
    from pfp.data.formats.video_folder import VideoEpisodes, videos_by_camera

    if is_tensor_folder(path):
        return TensorFolderEpisodes
    if videos_by_camera(path):
        return VideoEpisodes
    return None


def _refuse_other_worldmodel_layouts(path: Path) -> None:
    if path.suffix == ".lance" or any(child.suffix == ".lance" for child in _visible_children(path)):
        layout = "Lance"
    elif (path / "ep_len.npz").exists():
        layout = "video" if any(path.glob("*/*.mp4")) else "folder"
    else:
        return
    raise PfpError(
        f"{path} is in stable-worldmodel's {layout} layout, and pfp reads only its HDF5. With that package, run: "
        f"stable_worldmodel.data.convert({str(path.absolute())!r}, 'demos.h5', dest_format='hdf5')"
    )


def _not_a_dataset(path: Path) -> PfpError:
    """Word the refusal of `path`, and name the datasets directly inside it."""
    children = _visible_children(path)[:_MAX_CHILDREN_SEARCHED]
    datasets = sorted(child.name for child in children if _reader_for(child))
    hint = f" It holds {', '.join(datasets)}: name one of those." if datasets else ""
    return PfpError(f"{path} is not a dataset that pfp reads: {_FORMATS}.{hint}")


def _check_options_apply(episodes: Episodes) -> None:
    has_robomimic_options = episodes.options.filter_key is not None or episodes.options.flip_images
    if has_robomimic_options and episodes.format_name not in ("robomimic", "LIBERO"):
        raise PfpError(
            f"dataset.filter_key and dataset.flip_images are for robomimic and LIBERO files, not for {episodes.path}."
        )


def _check_lengths(episodes: Episodes) -> None:
    if len(episodes) == 0:
        raise PfpError(f"{episodes.path} has no episodes.")
    if episodes.lengths.min() < 1:
        raise PfpError(f"{episodes.path} has an episode with no steps.")
    steps = episodes.lengths.sum(dtype=float)  # The lengths in a damaged file could overflow an integer.
    check_dataset_size(len(episodes), steps, episodes.path)


def _mark_oversized_columns(episodes: Episodes) -> None:
    """Mark the columns past pfp's size limit as unreadable, so that the others can still be used."""
    for name, column in list(episodes.columns.items()):
        reason = why_too_large(column.shape)
        if reason:
            episodes.unreadable[name] = reason
            del episodes.columns[name]
