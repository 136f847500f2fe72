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
from pfp.data.formats.hdf5 import open_hdf5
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
from pfp.data.numbering import numbers_from_names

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
_INITIAL_STATE = "initial_state/"  # Isaac Lab's group of arrays that have one row for the whole demo.
_MAX_ATTRIBUTE_VALUES = 4096
_STEP_ARRAYS = ("obs/", NEXT_PREFIX, "actions", "rewards", "dones", "states")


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
        self._demos = self._chosen_demos()
        self._episode_arrays: dict[str, str] = {}  # The dtype of each array that describes a whole demo, by location.
        self._locations: dict[str, str] = {}  # Of each column, inside a demo's group.
        self._is_upside_down: dict[Path, bool] = {}
        self._unshared_attributes: dict[Path, dict[str, Any]] = {}

        lengths = []
        seen_observations: set[str] = set()
        for episode, demo in enumerate(self._demos):
            with opening(demo.file):
                group = self._group(episode)
                lengths.append(demo_length(group))
                observations = set(group.get("obs", ()))
                is_first_of_file = demo.file not in self._is_upside_down
                if is_first_of_file:
                    self._require_observations(demo.file, group)
                if is_first_of_file or observations - seen_observations:  # The first demo may lack a camera.
                    self._add_columns(demo.file, group, only_new=not is_first_of_file)
                    seen_observations |= observations
                if is_first_of_file:
                    self._is_upside_down[demo.file] = self._stores_images_upside_down(group.parent.attrs)
        self.lengths = np.array(lengths, dtype=np.int64)
        self._open_files = {demo.file: self._open_files[demo.file] for demo in self._demos}

        first_file = self._demos[0].file
        with opening(first_file):
            self._read_metadata(self._open_files[first_file]["data"].attrs)

    def _chosen_demos(self) -> list[_Demo]:
        """List the demos to read. They are numbered before any mask is applied, so that a mask changes no number."""
        demos = []
        in_mask: set[_Demo] = set()
        for file, hdf5 in self._open_files.items():
            with opening(file):
                demos += [_Demo(file, name) for name in demo_names(file, hdf5, filter_key=None)]
                in_mask.update(_Demo(file, name) for name in demo_names(file, hdf5, self.options.filter_key))
        numbers = numbers_from_names([demo.name for demo in demos])
        chosen = [position for position in self._choose(numbers) if demos[position] in in_mask]
        if not chosen:
            raise PfpError(
                f"dataset.episodes and dataset.exclude_episodes leave no demo of mask/{self.options.filter_key} in "
                f"{self.path}."
            )
        self.numbers = [numbers[position] for position in chosen]
        return [demos[position] for position in chosen]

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
                f"`pfp convert data_path={self.path} obs_mode=rgb out=NEW.hdf5`; obs_mode may also be pcd or state."
            )

    def _add_columns(self, file: Path, demo: h5py.Group, only_new: bool) -> None:
        """Add a demo's arrays as columns. One that is empty or changes its shape is unreadable."""
        arrays = demo_arrays(demo)
        for location, array in arrays.items():
            name = _column_name(location, arrays)
            is_view_of_obs = location.startswith(NEXT_PREFIX) and array.is_virtual  # pfp's writer makes these.
            if not self.options.lists(location) or is_view_of_obs or name in self.unreadable:
                continue
            if only_new and (name in self.columns or not location.startswith("obs/")):
                continue
            if _describes_whole_demo(location, array, demo_length(demo)):
                self._episode_arrays[location] = array.dtype.name
                continue
            self._locations[name] = location
            if len(array) == 0:
                self._mark_unreadable(name, f"it is empty in {demo.name} of {file.name}")
                self.without_values.add(name)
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
        self.metadata.pop("episode_arrays", None)
        if self._episode_arrays:
            self.metadata["episode_arrays"] = self._episode_arrays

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
        """Note the positions of the episodes that each filter key selects."""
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
        filled = [name for name, column in self.columns.items() if 0 not in column.shape]  # A wiper has no fingers.
        state_keys = sorted(name for name in filled if _ROBOT_STATE_KEY.fullmatch(name))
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
        group = self._group(episode)
        metadata.update(_without(plain_attributes(group), [BLANK_LAST_ACTION]))
        metadata.update({name: to_plain(group[name][()]) for name in self._episode_arrays if name in group})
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


def _describes_whole_demo(location: str, array: h5py.Dataset, length: int) -> bool:
    """Tell whether an array is a few numbers about the demo, and so an attribute of it, with no row for each step."""
    if (
        location.startswith(_STEP_ARRAYS)
        or array.dtype.kind not in "fiub"
        or not 0 < array.size <= _MAX_ATTRIBUTE_VALUES
    ):
        return False
    return location.startswith(_INITIAL_STATE) or len(array) == 1 < length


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
