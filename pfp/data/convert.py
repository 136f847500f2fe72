"""Copying episodes into a zarr replay buffer or a robomimic file, a block at a time."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from tqdm import tqdm

from pfp.data.columns import Reader, image_reader, image_shape, read_vectors
from pfp.data.episodes import Episodes
from pfp.data.formats.robomimic import FORMAT_VERSION
from pfp.data.inference import names_of_kind
from pfp.data.writer import ZarrWriter
from pfp.errors import PfpError

log = logging.getLogger(__name__)

_ROBOMIMIC_NAMES = {"action": "actions", "rewards": "rewards", "dones": "dones", "states": "states"}
_ROBOMIMIC_GYM_TYPE = 2


def _each_episode(episodes: Episodes) -> Iterable[int]:
    return tqdm(range(len(episodes)), desc="Converting", unit="episode", delay=1)


def _robomimic_reader(episodes: Episodes, name: str) -> Reader:
    """robomimic needs images as uint8 with the channels last, and knows no blank last action."""
    column = episodes.columns[name]
    if name in names_of_kind(episodes, "image"):
        if (column.shape, column.dtype) != (image_shape(column), np.uint8):
            log.info("Writing %r, %s %s, as uint8 images %s.", name, column.dtype, column.shape, image_shape(column))
        return image_reader(episodes, name)
    if name == "action" and episodes.metadata.get("last_action_is_padding"):
        return partial(read_vectors, episodes, name)
    return partial(episodes.read, name)


def _metadata(episodes: Episodes) -> dict[str, Any]:
    return {key: value for key, value in episodes.metadata.items() if not key.startswith("pfp_")}


def to_zarr(episodes: Episodes, columns: Sequence[str], path: Path) -> None:
    """Every value as it is stored."""
    writer = ZarrWriter.create(path, _metadata(episodes))
    for episode in _each_episode(episodes):
        for name in columns:
            for start, stop in episodes.blocks(name, episode):
                writer.append(name, episodes.read(name, episode, start, stop))
        writer.end_episode(int(episodes.lengths[episode]))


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
        data.attrs["total"] = int(episodes.lengths.sum())
        data.attrs["env_args"] = json.dumps(metadata.pop("env_args", no_env))
        for name, members in metadata.pop("masks", {}).items():
            file[f"mask/{name}"] = np.array([f"demo_{episode}" for episode in members], dtype="S")
        data.attrs["pfp_metadata"] = json.dumps({**metadata, "pfp_format_version": FORMAT_VERSION})
        for episode in _each_episode(episodes):
            demo, length = data.create_group(f"demo_{episode}"), int(episodes.lengths[episode])
            demo.attrs.update(
                {**(attributes[episode] if attributes else episodes.episode_metadata(episode)), "num_samples": length}
            )
            for name in columns:
                location = _ROBOMIMIC_NAMES.get(name, name if name in not_observed else f"obs/{name}")
                for start, stop in episodes.blocks(name, episode):
                    values = readers[name](episode, start, stop)
                    if start == 0:
                        packing = {"chunks": (1, *values.shape[1:]), "compression": "gzip"} if values.ndim > 3 else {}
                        stored = demo.create_dataset(location, (length, *values.shape[1:]), values.dtype, **packing)
                    stored[start:stop] = values
                if location.startswith("obs/"):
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
