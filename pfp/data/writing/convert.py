"""Copying episodes into a zarr replay buffer or a robomimic file, a block at a time."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.core.errors import PfpError
from pfp.data.columns import Reader, channels_last, color_scale, image_shape
from pfp.data.episodes import NEXT_PREFIX, Episodes
from pfp.data.formats.robomimic import BLANK_LAST_ACTION, FORMAT_VERSION
from pfp.data.inference import names_of_kind
from pfp.data.writing.writer import ZarrWriter

log = logging.getLogger(__name__)

_ROBOMIMIC_NAMES = {"action": "actions", "rewards": "rewards", "dones": "dones", "states": "states"}
_ROBOMIMIC_GYM_TYPE = 2


def _each_episode(episodes: Episodes) -> Iterable[int]:
    return tqdm(range(len(episodes)), desc="Converting", unit="episode", delay=1)


def _robomimic_reader(episodes: Episodes, name: str) -> Reader:
    """robomimic needs images as uint8 with the channels last, and knows no blank last action."""
    column = episodes.columns[name]
    if name in names_of_kind(episodes, "image") and (column.shape, column.dtype) != (image_shape(column), np.uint8):
        log.info("Writing %r, %s %s, as uint8 images %s.", name, column.dtype, column.shape, image_shape(column))
        return partial(_read_as_uint8, episodes, name, color_scale(episodes, name))
    if name == "action" and episodes.metadata.get("last_action_is_padding"):
        return partial(_read_without_blank_end, episodes)
    return partial(episodes.read, name)


def _read_without_blank_end(episodes: Episodes, episode: int, start: int, stop: int) -> NDArray:
    actions = episodes.read("action", episode, start, stop)
    if stop == episodes.lengths[episode] > 1 and np.isnan(actions[-1]).all():
        actions[-1] = episodes.read("action", episode, stop - 2, stop - 1)[0]
    return actions


def _read_as_uint8(episodes: Episodes, name: str, scale: float, episode: int, start: int, stop: int) -> NDArray:
    stored = episodes.read(name, episode, start, stop)
    levels = channels_last(stored) * np.float32(255 / scale)
    rounded = np.rint(levels).clip(0, 255)
    has_transparency = stored.shape[-1] == 4 and (stored[..., 3] != scale).any()
    if has_transparency or not np.abs(levels - rounded).max() < 0.1:
        raise episodes.fault(
            name, episode, "would lose values as robomimic's 8-bit RGB. Write a .zarr, which keeps all"
        )
    return rounded.astype(np.uint8)


def _set_attributes(target: h5py.Group, attributes: Mapping[str, Any]) -> None:
    """HDF5 holds text, numbers and even arrays of one of those. Anything else goes as JSON text."""
    for name, value in attributes.items():
        try:
            target.attrs[name] = h5py.Empty("f") if value is None else value
        except (TypeError, ValueError):
            target.attrs[name] = json.dumps(value, ensure_ascii=False)


def _metadata(episodes: Episodes) -> dict[str, Any]:
    return {key: value for key, value in episodes.metadata.items() if not key.startswith("pfp_")}


def _with_text_decoded(values: NDArray) -> NDArray:
    """Text as Python strings, which both formats can hold at any length."""
    if values.dtype.kind in "fiub":
        return values
    texts = [item.decode() if isinstance(item, bytes) else item for item in values.ravel().tolist()]
    if odd := [item for item in texts if not isinstance(item, str)]:
        raise PfpError(f"A column holds {odd[0]!r:.60}, which is neither a number nor text. Leave it out with keep=.")
    return np.array(texts, dtype=object).reshape(values.shape)


def to_zarr(episodes: Episodes, columns: Sequence[str], path: Path) -> None:
    """Every value as it is stored, and every attribute."""
    writer = ZarrWriter.create(path, _metadata(episodes))
    for episode in _each_episode(episodes):
        for name in columns:
            for start, stop in episodes.blocks(name, episode):
                writer.append(name, _with_text_decoded(episodes.read(name, episode, start, stop)))
        writer.end_episode(int(episodes.lengths[episode]))
    attributes = [episodes.episode_metadata(episode) for episode in range(len(episodes))]
    if any(attributes):
        writer.describe_episodes(attributes)


def to_robomimic(
    episodes: Episodes, columns: Sequence[str], path: Path, attributes: Sequence[Mapping[str, Any]] = ()
) -> None:
    """What robomimic needs and the source lacks is filled in: zero `rewards`, and `dones` at the last step.

    `attributes` are each episode's, in place of the source's.
    """
    if "action" not in columns:
        raise PfpError("A robomimic file needs actions. Name their column with dataset.columns.action=, or write zarr.")
    readers, metadata = {name: _robomimic_reader(episodes, name) for name in columns}, _metadata(episodes)
    not_observed = metadata.pop("not_observed", ())
    no_env = {"env_name": metadata.get("task", "unknown"), "type": _ROBOMIMIC_GYM_TYPE, "env_kwargs": {}}
    with h5py.File(path, "w-") as file:
        data = file.create_group("data")
        _set_attributes(data, metadata.pop("file_attributes", {}))
        data.attrs["total"] = int(episodes.lengths.sum())
        data.attrs["env_args"] = json.dumps(metadata.pop("env_args", no_env))
        for name, members in metadata.pop("masks", {}).items():
            file[f"mask/{name}"] = np.array([f"demo_{episode}" for episode in members], dtype="S")
        data.attrs["pfp_metadata"] = json.dumps({**metadata, "pfp_format_version": FORMAT_VERSION})
        for episode in _each_episode(episodes):
            demo, length = data.create_group(f"demo_{episode}"), int(episodes.lengths[episode])
            _set_attributes(demo, attributes[episode] if attributes else episodes.episode_metadata(episode))
            demo.attrs["num_samples"] = length
            if np.isnan(episodes.read("action", episode, length - 1)).all():
                demo.attrs[BLANK_LAST_ACTION] = True
            for name in columns:
                location = _ROBOMIMIC_NAMES.get(
                    name, name if name in not_observed or name.startswith(NEXT_PREFIX) else f"obs/{name}"
                )
                for start, stop in episodes.blocks(name, episode):
                    values = _with_text_decoded(readers[name](episode, start, stop))
                    if start == 0:
                        packing = {"chunks": (1, *values.shape[1:]), "compression": "gzip"} if values.ndim > 3 else {}
                        dtype = h5py.string_dtype() if values.dtype.kind == "O" else values.dtype
                        stored = demo.create_dataset(location, (length, *values.shape[1:]), dtype, **packing)
                    stored[start:stop] = values
                if location.startswith("obs/") and NEXT_PREFIX + name not in columns and values.dtype.kind != "O":
                    _link_next_observation(demo, name)
            for name, values in (("rewards", np.zeros(length)), ("dones", np.eye(1, length, length - 1, dtype=int)[0])):
                if name not in demo:
                    demo[name] = values


def _link_next_observation(demo: h5py.Group, name: str) -> None:
    """`next_obs` as a view of `obs` one step on, whose last step repeats. It takes no space."""
    stored = demo[f"obs/{name}"]
    source, view = h5py.VirtualSource(".", stored.name, stored.shape), h5py.VirtualLayout(stored.shape, stored.dtype)
    if len(stored) > 1:
        view[:-1] = source[1:]
    view[-1:] = source[-1:]
    demo.create_virtual_dataset(f"next_obs/{name}", view)
