"""robomimic and LIBERO HDF5: a group `data/demo_N` an episode, in one file or in a folder of task files."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_format, suggest
from pfp.data.episodes import NEXT_PREFIX, Column, Episodes, ReadOptions, opening
from pfp.data.formats import hdf5_files

FORMAT_VERSION = 1  # Of the attributes that pfp's writer adds.
BLANK_LAST_ACTION = "pfp_blank_last_action"  # A demo's attribute: its source had NaN where the last action repeats.
_READ_APART = ("total", "pfp_metadata", "macros_image_convention")  # Of the attributes of `data`.
_STATE_KEYS = re.compile(r"(robot\d+_((left|right)_)?)?(eef_pos|eef_quat|gripper_q?pos)|(ee|gripper|joint)_states")


def open_hdf5(file: Path) -> h5py.File:
    import hdf5plugin  # noqa: F401  # Registers Blosc, Zstandard and other filters.

    with opening(file):
        return h5py.File(file, "r", locking=False)  # Read-only and network file systems often refuse locks.


class RobomimicEpisodes(Episodes):
    """`obs/KEY` is the column `KEY`, and `actions` is `action`. Images come upright."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._files = {file: open_hdf5(file) for file in hdf5_files(path)}
        self._demos: list[tuple[Path, str]] = []
        self._upside_down: dict[Path, bool] = {}
        self._locations: dict[str, str] = {}
        lengths = []
        for file, stored in self._files.items():
            with opening(file):
                names = _demo_names(file, stored, options.filter_key)
                lengths += [_length(stored["data"][name]) for name in names]
                self._demos += [(file, name) for name in names]
                self._add_columns(file, stored["data"][names[0]])
                self._upside_down[file] = self._is_upside_down(stored["data"].attrs)
        self.lengths = np.array(lengths, dtype=np.int64)
        with opening(self._demos[0][0]):
            self._read_metadata(self._files[self._demos[0][0]]["data"].attrs)

    def _is_libero(self, attributes: Mapping[str, Any]) -> bool:
        is_like_it = _is_liberos_own(attributes) or "eye_in_hand_rgb" in self.columns
        return is_like_it and "pfp_metadata" not in attributes

    def _is_upside_down(self, attributes: Mapping[str, Any]) -> bool:
        if self.options.flip_images is not None:
            return self.options.flip_images
        if "macros_image_convention" in attributes:
            return _plain(attributes["macros_image_convention"]) == "opengl"
        return self.options.libero_upside_down and self._is_libero(attributes)

    def _add_columns(self, file: Path, demo: h5py.Group) -> None:
        if not demo.get("obs") and "env_args" not in demo.parent.attrs:
            raise PfpError(
                f"{file} has no obs/ group and no env_args, only {', '.join(demo)}: it is a raw robosuite recording. "
                "robomimic's script convert_robosuite.py adds env_args, and `pfp convert obs_mode=` then observations."
            )
        if not demo.get("obs") and not self.options.allow_raw:
            raise PfpError(
                f"{file} has no obs/ group, only {', '.join(demo)}. Make observations from its states with "
                "`pfp convert data_path=FILE obs_mode=rgb out=NEW.hdf5`; obs_mode may also be pcd or state."
            )

        found: dict[str, h5py.Dataset] = {}
        demo.visititems(lambda location, item: found.update({location: item} if getattr(item, "ndim", 0) else {}))
        for location, item in found.items():
            name = "action" if location == "actions" else location.removeprefix("obs/")
            if location.startswith("obs/") and (name in found or (name == "action" and "actions" in found)):
                name = location  # Such as the previous action, which must not pass for the next.
            is_our_view = location.startswith(NEXT_PREFIX) and item.is_virtual  # It holds no values of its own.
            if not self.options.lists(location) or is_our_view or name in self.unreadable:
                continue
            self._locations[name], column = location, Column(item.shape[1:], item.dtype)
            if len(item) == 0:
                self.unreadable[name] = f"it is empty in {demo.name} of {file.name}"
            elif (first := self.columns.setdefault(name, column)).shape != column.shape:
                self.unreadable[name] = (
                    f"its shape is {column.shape} in {file.name}, but {first.shape} in earlier files"
                )
            if name in self.unreadable:
                self.columns.pop(name, None)

    def _read_metadata(self, attributes: Mapping[str, Any]) -> None:
        self.metadata = json.loads(attributes.get("pfp_metadata", "{}"))
        self.format_name = "LIBERO" if self._is_libero(attributes) else "robomimic"
        require_format(self.metadata.get("pfp_format_version", FORMAT_VERSION), FORMAT_VERSION, self.path)
        if "env_args" in attributes:
            self.metadata["env_args"] = json.loads(attributes["env_args"])
        self._read_each_files_attributes()
        self.metadata["not_observed"] = [
            name for name, location in self._locations.items() if location == name and "obs/" not in name
        ]
        if robot_keys := sorted(filter(_STATE_KEYS.fullmatch, self.columns)):
            self.metadata["state_keys"] = robot_keys + (["object"] if "object" in self.columns else [])
        if self.format_name == "LIBERO" and _is_liberos_own(attributes):  # Regenerated copies have it the usual way.
            self.metadata["observed_after_action"] = True
        if any(self._upside_down.values()):
            self.metadata["images_upright"] = True

    def _read_each_files_attributes(self) -> None:
        """Those that all files share are the dataset's, and the others their episodes'."""
        self._file_attributes: dict[Path, dict[str, Any]] = {}
        rates: set[float | None] = set()
        members: dict[str, set[tuple[Path, str]]] = {}
        for file, stored in self._files.items():
            attributes = {name: _plain(value) for name, value in stored["data"].attrs.items()}
            self._file_attributes[file] = {name: value for name, value in attributes.items() if name not in _READ_APART}
            rate = json.loads(attributes.get("env_args", "{}")).get("env_kwargs", {}).get("control_freq")
            rates.add(rate or json.loads(attributes.get("pfp_metadata", "{}")).get("control_hz"))
            for key, names in stored.get("mask", {}).items():
                members.setdefault(key, set()).update((file, _plain(name)) for name in names[:])
        first, *others = self._file_attributes.values()
        shared = {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}
        for attributes in self._file_attributes.values():
            for name in shared:
                del attributes[name]
        shared.pop("env_args", None)
        if shared:
            self.metadata["file_attributes"] = shared
        if members:
            numbered = list(enumerate(self._demos))
            self.metadata["masks"] = {
                key: [number for number, demo in numbered if demo in demos] for key, demos in members.items()
            }
        self.note_rates(rates)

    def _demo(self, episode: int) -> h5py.Group:
        file, name = self._demos[episode]
        return self._files[file]["data"][name]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        stored = self._demo(episode).get(self._locations[column])
        if stored is None:
            raise self.fault(column, episode, "is missing")
        if len(stored) != self.lengths[episode]:
            raise self.fault(column, episode, f"has {len(stored)} steps, but the episode has {self.lengths[episode]}")
        values = stored[start:stop]
        if column == "action" and stop == len(stored) and self._demo(episode).attrs.get(BLANK_LAST_ACTION):
            values[-1] = np.nan
        if values.ndim == 4 and self._upside_down[self._demos[episode][0]]:
            return np.flip(values, axis=1 if values.shape[-1] <= 4 else 2).copy()
        return values

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._demos[episode][0]]

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        task = {"task": self._demos[episode][0].stem.removesuffix("_demo")} if self.format_name == "LIBERO" else {}
        stored = {name: _plain(value) for name, value in self._demo(episode).attrs.items() if name != BLANK_LAST_ACTION}
        return {**task, **self._file_attributes[self._demos[episode][0]], **stored}

    def _known_as(self, episode: int) -> str:
        file, name = self._demos[episode]
        return f" ({name})" if file == self.path else f" ({name} in {file.name})"


def _plain(value: Any) -> Any:
    """An attribute as JSON could hold it."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else None if isinstance(value, h5py.Empty) else value


def _is_liberos_own(attributes: Mapping[str, Any]) -> bool:
    return "bddl_file_name" in attributes or "problem_info" in attributes


def _length(demo: h5py.Group) -> int:
    if "num_samples" in demo.attrs:
        return int(demo.attrs["num_samples"])
    return len(demo["actions"] if "actions" in demo else next(iter(demo["obs"].values())))


def _demo_names(file: Path, stored: h5py.File, filter_key: str | None) -> list[str]:
    """In numeric order: HDF5 lists demo_10 before demo_2."""
    data = stored.get("data")
    names = [name for name in data if re.fullmatch(r"demo_\d+", name)] if isinstance(data, h5py.Group) else []
    if not names:
        raise PfpError(
            f"{file} has neither robomimic's data/demo_N groups nor stable-worldmodel's ep_len. "
            f"It holds: {', '.join(list(stored)[:10]) or 'nothing'}."
        )
    if filter_key is not None:
        masks = stored.get("mask", {})
        if filter_key not in masks:
            raise PfpError(f"{file} has no filter key {filter_key!r}. {suggest(filter_key, list(masks))}")
        chosen = {_plain(name) for name in masks[filter_key][:]}
        if not chosen or chosen - set(names):
            raise PfpError(
                f"{file}: mask/{filter_key} is empty or names absent demos {sorted(chosen - set(names))[:5]}."
            )
        names = list(chosen)
    return sorted(names, key=lambda name: int(name.removeprefix("demo_")))
