"""robomimic and LIBERO HDF5: each episode is a group `data/demo_N`, in one file or in a folder of task files."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_format
from pfp.data.episodes import NEXT_PREFIX, Column, Episodes, ReadOptions, opening
from pfp.data.formats import hdf5_files
from pfp.data.formats.robomimic_file import (
    demo_arrays,
    demo_length,
    demo_names,
    is_original_libero,
    mask_members,
    plain_attributes,
    stated_control_rate,
    to_plain,
)

FORMAT_VERSION = 1  # Of the attributes that pfp's writer adds.
# A demo has this attribute if its source had NaN for the last action, which the file replaces with the one before.
BLANK_LAST_ACTION = "pfp_blank_last_action"

# Attributes of `data` that describe the file itself, and so do not pass into a copy's metadata.
_BOOKKEEPING_ATTRIBUTES = ("total", "pfp_metadata", "macros_image_convention")
_ROBOT_STATE_KEY = re.compile(
    r"(robot\d+_((left|right)_)?)?(eef_pos|eef_quat|gripper_q?pos)"  # robomimic's names
    r"|(ee|gripper|joint)_states"  # LIBERO's names
)
_MAX_IMAGE_CHANNELS = 4


def open_hdf5(file: Path) -> h5py.File:
    """Open an HDF5 file for reading, whatever its compression."""
    import hdf5plugin  # noqa: F401  # Registers Blosc, Zstandard and other filters.

    with opening(file):
        return h5py.File(file, "r", locking=False)  # Read-only and network file systems often refuse locks.


@dataclass(frozen=True)
class _Demo:
    """Where an episode is stored: in the group `data/{name}` of `file`."""

    file: Path
    name: str


class RobomimicEpisodes(Episodes):
    """The demos of robomimic or LIBERO files.

    `obs/KEY` is the column `KEY`, and `actions` is the column `action`. Images are returned upright.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._open_files = {file: open_hdf5(file) for file in hdf5_files(path)}
        self._demos: list[_Demo] = []
        self._locations: dict[str, str] = {}  # Of each column, inside a demo's group.
        self._is_upside_down: dict[Path, bool] = {}
        self._unshared_attributes: dict[Path, dict[str, Any]] = {}

        lengths = []
        for file, hdf5 in self._open_files.items():
            with opening(file):
                names = demo_names(file, hdf5, options.filter_key)
                data = hdf5["data"]
                lengths += [demo_length(data[name]) for name in names]
                self._demos += [_Demo(file, name) for name in names]
                self._require_observations(file, data[names[0]])
                self._add_columns(file, data[names[0]])
                self._is_upside_down[file] = self._stores_images_upside_down(data.attrs)
        self.lengths = np.array(lengths, dtype=np.int64)

        first_file = self._demos[0].file
        with opening(first_file):
            self._read_metadata(self._open_files[first_file]["data"].attrs)

    def _require_observations(self, file: Path, demo: h5py.Group) -> None:
        if demo.get("obs"):
            return
        if "env_args" not in demo.parent.attrs:
            raise PfpError(
                f"{file} has no obs/ group and no env_args, only {', '.join(demo)}: it is a raw robosuite recording. "
                "robomimic's script convert_robosuite.py adds env_args, and `pfp convert obs_mode=` then observations."
            )
        if not self.options.allow_raw:
            raise PfpError(
                f"{file} has no obs/ group, only {', '.join(demo)}. Make observations from its states with "
                "`pfp convert data_path=FILE obs_mode=rgb out=NEW.hdf5`; obs_mode may also be pcd or state."
            )

    def _add_columns(self, file: Path, demo: h5py.Group) -> None:
        """Add the arrays of a file's first demo as columns. One that is empty or changes its shape is unreadable."""
        arrays = demo_arrays(demo)
        for location, array in arrays.items():
            name = _column_name(location, arrays)
            is_view_of_obs = location.startswith(NEXT_PREFIX) and array.is_virtual  # pfp's writer makes these.
            if not self.options.lists(location) or is_view_of_obs or name in self.unreadable:
                continue
            self._locations[name] = location
            if len(array) == 0:
                self._mark_unreadable(name, f"it is empty in {demo.name} of {file.name}")
                continue
            shape = array.shape[1:]
            earlier = self.columns.setdefault(name, Column(shape, array.dtype))
            if earlier.shape != shape:
                self._mark_unreadable(
                    name, f"its shape is {shape} in {file.name}, but {earlier.shape} in earlier files"
                )

    def _mark_unreadable(self, column: str, reason: str) -> None:
        self.unreadable[column] = reason
        self.columns.pop(column, None)

    def _is_libero(self, attributes: Mapping[str, Any]) -> bool:
        if "pfp_metadata" in attributes:  # pfp's copy of LIBERO data follows robomimic's conventions.
            return False
        return is_original_libero(attributes) or "eye_in_hand_rgb" in self.columns

    def _stores_images_upside_down(self, attributes: Mapping[str, Any]) -> bool:
        if self.options.flip_images is not None:
            return self.options.flip_images
        if "macros_image_convention" in attributes:
            return to_plain(attributes["macros_image_convention"]) == "opengl"
        return self.options.libero_upside_down and self._is_libero(attributes)

    def _read_metadata(self, attributes: Mapping[str, Any]) -> None:
        """Fill in `metadata` and `format_name`. `attributes` are those of the first file's group `data`."""
        self.metadata = json.loads(attributes.get("pfp_metadata", "{}"))
        self.format_name = "LIBERO" if self._is_libero(attributes) else "robomimic"
        require_format(self.metadata.get("pfp_format_version", FORMAT_VERSION), FORMAT_VERSION, self.path)
        if "env_args" in attributes:
            self.metadata["env_args"] = json.loads(attributes["env_args"])

        attributes_by_file = {file: plain_attributes(hdf5["data"]) for file, hdf5 in self._open_files.items()}
        self._divide_attributes(attributes_by_file)
        self._read_masks()
        self.note_rates({stated_control_rate(stated) for stated in attributes_by_file.values()})
        self._note_column_roles()

        if self.format_name == "LIBERO" and is_original_libero(attributes):
            self.metadata["observed_after_action"] = True  # Regenerated copies observe before the action, as usual.
        if any(self._is_upside_down.values()):
            self.metadata["images_upright"] = True

    def _divide_attributes(self, attributes_by_file: Mapping[Path, Mapping[str, Any]]) -> None:
        """Give the attributes that all files share to the dataset, and the others to each file's episodes."""
        first_file, *other_files = attributes_by_file.values()
        shared = {}
        for name, value in _without(first_file, _BOOKKEEPING_ATTRIBUTES).items():
            if all(other.get(name) == value for other in other_files):
                shared[name] = value

        for file, attributes in attributes_by_file.items():
            self._unshared_attributes[file] = _without(attributes, [*_BOOKKEEPING_ATTRIBUTES, *shared])
        shared.pop("env_args", None)  # It has an entry of its own.
        if shared:
            self.metadata["file_attributes"] = shared

    def _read_masks(self) -> None:
        """Note the numbers of the episodes that each filter key selects."""
        members: dict[str, set[_Demo]] = {}
        for file, hdf5 in self._open_files.items():
            for filter_key, mask in hdf5.get("mask", {}).items():
                members.setdefault(filter_key, set()).update(_Demo(file, name) for name in mask_members(mask))

        masks = {}
        for filter_key, demos in members.items():
            masks[filter_key] = [episode for episode, demo in enumerate(self._demos) if demo in demos]
        if masks:
            self.metadata["masks"] = masks

    def _note_column_roles(self) -> None:
        """Note which columns are no observations, and which make up the state that is observed by default."""
        self.metadata["not_observed"] = [
            name for name, location in self._locations.items() if location == name and "obs/" not in name
        ]
        state_keys = sorted(name for name in self.columns if _ROBOT_STATE_KEY.fullmatch(name))
        if state_keys:
            if "object" in self.columns:
                state_keys.append("object")
            self.metadata["state_keys"] = state_keys

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._demos[episode].file]

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        """Return the demo's attributes, with those of its file that other files do not share."""
        file = self._demos[episode].file
        metadata = {}
        if self.format_name == "LIBERO":
            metadata["task"] = file.stem.removesuffix("_demo")
        metadata.update(self._unshared_attributes[file])
        metadata.update(_without(plain_attributes(self._group(episode)), [BLANK_LAST_ACTION]))
        return metadata

    def _group(self, episode: int) -> h5py.Group:
        demo = self._demos[episode]
        return self._open_files[demo.file]["data"][demo.name]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        group = self._group(episode)
        array = group.get(self._locations[column])
        if array is None:
            raise self.fault(column, episode, "is missing")
        if len(array) != self.lengths[episode]:
            raise self.fault(column, episode, f"has {len(array)} steps, but the episode has {self.lengths[episode]}")

        steps = array[start:stop]
        if column == "action" and stop == len(array) and group.attrs.get(BLANK_LAST_ACTION):
            steps[-1] = np.nan
        holds_images = steps.ndim == 4
        if holds_images and self._is_upside_down[self._demos[episode].file]:
            return _flip_vertically(steps)
        return steps

    def _known_as(self, episode: int) -> str:
        demo = self._demos[episode]
        if demo.file == self.path:
            return f" ({demo.name})"
        return f" ({demo.name} in {demo.file.name})"


def _column_name(location: str, all_locations: Collection[str]) -> str:
    """Name the column that lies at `location` in a demo's group."""
    if location == "actions":
        return "action"
    name = location.removeprefix("obs/")
    # An observation keeps its prefix if its name is taken. The previous action must not pass for the next.
    is_taken = name in all_locations or (name == "action" and "actions" in all_locations)
    return location if is_taken else name


def _flip_vertically(images: NDArray) -> NDArray:
    """Turn (step, h, w, c) or (step, c, h, w) images upside down."""
    has_channels_last = images.shape[-1] <= _MAX_IMAGE_CHANNELS
    height_axis = 1 if has_channels_last else 2
    return np.flip(images, axis=height_axis).copy()


def _without(attributes: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}
