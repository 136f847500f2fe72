"""Copying episodes into a robomimic file, a block of steps at a time."""

import json
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.columns import names_of_kind
from pfp.data.episodes import NEXT_PREFIX, Episodes
from pfp.data.formats.robomimic import BLANK_LAST_ACTION, FORMAT_VERSION
from pfp.data.kinds.base import Reader
from pfp.data.kinds.image import channels_last, color_scale, image_shape
from pfp.data.writing.convert import copied_metadata, decode_text, read_without_blank_end, with_progress

log = logging.getLogger(__name__)

# The columns that robomimic keeps outside `obs/`, and its names for them.
_ROBOMIMIC_NAMES = {"action": "actions", "rewards": "rewards", "dones": "dones", "states": "states"}
_ROBOMIMIC_GYM_TYPE = 2  # Its EnvType.GYM_TYPE.
_MAX_COLOR_LEVEL = 255
_MAX_ROUNDING_ERROR = 0.1  # In colour levels. An image that was once 8-bit has less.


def to_robomimic(
    episodes: Episodes, columns: Sequence[str], path: Path, attributes: Sequence[Mapping[str, Any]] = ()
) -> None:
    """Write `columns` to a new robomimic file at `path`.

    What robomimic needs and the source lacks is filled in: `next_obs`, zero `rewards`, and `dones` at the last step.
    `attributes`, if given, are each episode's, in place of those that the source has.
    """
    if "action" not in columns:
        raise PfpError("A robomimic file needs actions. Name their column with dataset.columns.action=, or write zarr.")
    readers = {name: _robomimic_reader(episodes, name) for name in columns}
    metadata = copied_metadata(episodes)
    not_observed = metadata.pop("not_observed", ())
    episode_arrays = metadata.pop("episode_arrays", {})

    with h5py.File(path, "w-") as file:
        data = _write_header(file, metadata, total_steps=int(episodes.lengths.sum()))
        for episode in with_progress(episodes):
            length = int(episodes.lengths[episode])
            demo = data.create_group(f"demo_{episode}")
            stated = dict(attributes[episode] if attributes else episodes.episode_metadata(episode))
            for location in episode_arrays.keys() & stated.keys():
                demo[location] = np.array(stated.pop(location), episode_arrays[location])
            _set_attributes(demo, stated)
            demo.attrs["num_samples"] = length
            last_action = episodes.read("action", episode, length - 1)
            if np.isnan(last_action).all():
                demo.attrs[BLANK_LAST_ACTION] = True

            for name in columns:
                location = _robomimic_location(name, not_observed)
                blocks = (readers[name](episode, start, stop) for start, stop in episodes.blocks(name, episode))
                array = _write_array(demo, location, length, blocks)
                is_text = array.dtype.kind == "O"
                if location.startswith("obs/") and NEXT_PREFIX + name not in columns and not is_text:
                    _link_next_observation(demo, location.removeprefix("obs/"))
            _fill_in_rewards_and_dones(demo, length)


def _robomimic_reader(episodes: Episodes, name: str) -> Reader:
    """Choose how to read a column for robomimic, which needs (h, w, c) uint8 images and knows no blank last action."""
    column = episodes.columns[name]
    if name in names_of_kind(episodes, "image"):
        shape = image_shape(column)
        if column.shape != shape or column.dtype != np.uint8:
            log.info("Writing %r, %s %s, as uint8 images %s.", name, column.dtype, column.shape, shape)
            return partial(_read_as_uint8, episodes, name, color_scale(episodes, name))
    if name == "action" and episodes.metadata.get("last_action_is_padding"):
        return partial(read_without_blank_end, episodes)
    return partial(episodes.read, name)


def _read_as_uint8(episodes: Episodes, name: str, scale: float, episode: int, start: int, stop: int) -> NDArray:
    """Read images whose colours run from 0 to `scale` as (step, h, w, 3) uint8, unless that would lose anything."""
    images = episodes.read(name, episode, start, stop)
    levels = channels_last(images) * np.float32(_MAX_COLOR_LEVEL / scale)
    rounded = np.rint(levels).clip(0, _MAX_COLOR_LEVEL)
    fits_8_bits = np.abs(levels - rounded).max() < _MAX_ROUNDING_ERROR
    has_fourth_channel = images.shape[-1] == 4 and (images[..., 3] != scale).any()
    if has_fourth_channel or not fits_8_bits:
        lost = "values, its fourth channel among them," if has_fourth_channel else "values"
        raise episodes.fault(
            name, episode, f"would lose {lost} as robomimic's 8-bit RGB. Write a .zarr, which keeps all"
        )
    return rounded.astype(np.uint8)


def _write_header(file: h5py.File, metadata: Mapping[str, Any], total_steps: int) -> h5py.Group:
    """Create and return the group `data`. Metadata for which robomimic has no place goes into one JSON attribute."""
    remaining = dict(metadata)
    data = file.create_group("data")
    _set_attributes(data, remaining.pop("file_attributes", {}))
    data.attrs["total"] = total_steps

    placeholder_env = {"env_name": metadata.get("task", "unknown"), "type": _ROBOMIMIC_GYM_TYPE, "env_kwargs": {}}
    data.attrs["env_args"] = json.dumps(remaining.pop("env_args", placeholder_env))
    for filter_key, members in remaining.pop("masks", {}).items():
        file[f"mask/{filter_key}"] = np.array([f"demo_{episode}" for episode in members], dtype="S")
    data.attrs["pfp_metadata"] = json.dumps({**remaining, "pfp_format_version": FORMAT_VERSION})
    return data


def _set_attributes(group: h5py.Group, attributes: Mapping[str, Any]) -> None:
    """Store text, numbers and regular arrays of either as they are, and anything else as JSON text."""
    for name, value in attributes.items():
        try:
            group.attrs[name] = h5py.Empty("f") if value is None else value
        except (TypeError, ValueError):
            group.attrs[name] = json.dumps(value, ensure_ascii=False)


def _robomimic_location(name: str, not_observed: Collection[str]) -> str:
    """Return where in a demo's group the column `name` belongs."""
    if name in _ROBOMIMIC_NAMES:
        return _ROBOMIMIC_NAMES[name]
    if name in not_observed or name.startswith((NEXT_PREFIX, "obs/")):
        return name
    return f"obs/{name}"


def _write_array(demo: h5py.Group, location: str, length: int, blocks: Iterable[NDArray]) -> h5py.Dataset:
    """Write consecutive (step, ...) `blocks`, of `length` steps in all, to a new array."""
    start = 0
    for block in map(decode_text, blocks):
        if start == 0:
            array = _create_array(demo, location, length, first_block=block)
        array[start : start + len(block)] = block
        start += len(block)
    return array


def _create_array(demo: h5py.Group, location: str, length: int, first_block: NDArray) -> h5py.Dataset:
    step_shape = first_block.shape[1:]
    dtype = h5py.string_dtype() if first_block.dtype.kind == "O" else first_block.dtype
    holds_images = len(step_shape) >= 3
    if holds_images:  # A chunk for each frame, so that one can be read without unpacking others.
        return demo.create_dataset(location, (length, *step_shape), dtype, chunks=(1, *step_shape), compression="gzip")
    return demo.create_dataset(location, (length, *step_shape), dtype)


def _link_next_observation(demo: h5py.Group, name: str) -> None:
    """Add `next_obs/{name}` as a view of `obs/{name}` one step later, whose last step repeats. It takes no space."""
    observations = demo[f"obs/{name}"]
    source = h5py.VirtualSource(".", observations.name, observations.shape)  # "." is this same file.
    view = h5py.VirtualLayout(observations.shape, observations.dtype)
    if len(observations) > 1:
        view[:-1] = source[1:]
    view[-1:] = source[-1:]
    demo.create_virtual_dataset(f"next_obs/{name}", view)


def _fill_in_rewards_and_dones(demo: h5py.Group, length: int) -> None:
    if "rewards" not in demo:
        demo["rewards"] = np.zeros(length)
    if "dones" not in demo:
        dones = np.zeros(length, dtype=int)
        dones[-1] = 1
        demo["dones"] = dones
