"""One reader a file format, chosen from what lies at a path. Each imports its libraries only when it is chosen."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.limits import check_dataset_size, why_too_large
from pfp.data.episodes import Episodes, ReadOptions
from pfp.data.mapping import MappedEpisodes

HDF5_SUFFIXES = (".hdf5", ".h5")
_FORMATS = (
    "a zarr replay buffer (folder or .zip), robomimic, LIBERO or stable-worldmodel HDF5, LeRobot, .pth tensors, "
    "or MP4 files"
)


def open_episodes(
    path: str | os.PathLike[str],
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    filter_key: str | None = None,
    flip_images: bool | None = None,
    allow_missing_chunks: bool = False,
) -> Episodes:
    """Open a dataset for reading. The keywords are the `dataset.*` keys of the same names."""
    return open_with(Path(path).expanduser(), ReadOptions(filter_key, flip_images, allow_missing_chunks), columns)


def open_with(path: Path, options: ReadOptions, columns: Mapping[str, str | Sequence[str]] | None = None) -> Episodes:
    if not path.exists():
        raise PfpError(f"There is no dataset at {path.absolute()}. Check data_path.")
    reader = _reader_for(path)
    if reader is None:
        inside = sorted(child.name for child in _children(path)[:50] if _reader_for(child))
        hint = f" It holds {', '.join(inside)}: name one of those." if inside else ""
        raise PfpError(f"{path} is not a dataset that pfp reads: {_FORMATS}.{hint}")
    episodes = reader(path, options)
    if (options.filter_key is not None or options.flip_images) and episodes.format_name not in ("robomimic", "LIBERO"):
        raise PfpError(
            f"dataset.filter_key and dataset.flip_images are for robomimic and LIBERO files, not for {path}."
        )
    if len(episodes) == 0 or episodes.lengths.min() < 1:
        raise PfpError(f"{path} has {'an episode with no steps' if len(episodes) else 'no episodes'}.")
    check_dataset_size(len(episodes), episodes.lengths.sum(dtype=float), path)
    for name, column in list(episodes.columns.items()):
        if reason := why_too_large(column.shape):
            episodes.unreadable[name] = reason
            del episodes.columns[name]
    return MappedEpisodes(episodes, columns) if columns else episodes


def _children(path: Path) -> list[Path]:
    return sorted(child for child in path.iterdir() if not child.name.startswith(".")) if path.is_dir() else []


def hdf5_files(path: Path) -> list[Path]:
    return [file for file in _children(path) or [path] if file.suffix.lower() in HDF5_SUFFIXES and not file.is_dir()]


def _reader_for(path: Path) -> type[Episodes] | None:
    if any((path / name).is_file() for name in (".zgroup", "zarr.json")) or (path.suffix == ".zip" and path.is_file()):
        from pfp.data.formats.zarr_buffer import ZarrEpisodes

        return ZarrEpisodes
    if (path / "meta" / "info.json").exists():
        from pfp.data.formats.lerobot import LeRobotEpisodes

        return LeRobotEpisodes
    if files := hdf5_files(path):
        from pfp.data.formats.robomimic import RobomimicEpisodes
        from pfp.data.formats.stable_worldmodel import StableWorldModelEpisodes, is_flat

        return StableWorldModelEpisodes if is_flat(files[0]) else RobomimicEpisodes
    _refuse_other_worldmodel_layouts(path)
    from pfp.data.formats.tensor_folder import TensorFolderEpisodes, is_tensor_folder
    from pfp.data.formats.video_folder import VideoEpisodes, videos_by_camera

    return TensorFolderEpisodes if is_tensor_folder(path) else VideoEpisodes if videos_by_camera(path) else None


def _refuse_other_worldmodel_layouts(path: Path) -> None:
    if path.suffix == ".lance" or any(child.suffix == ".lance" for child in _children(path)):
        layout = "Lance"
    elif (path / "ep_len.npz").exists():
        layout = "video" if any(path.glob("*/*.mp4")) else "folder"
    else:
        return
    raise PfpError(
        f"{path} is in stable-worldmodel's {layout} layout, and pfp reads only its HDF5. With that package, run: "
        f"stable_worldmodel.data.convert({str(path.absolute())!r}, 'demos.h5', dest_format='hdf5')"
    )
