"""Copying episodes into a zarr replay buffer or a robomimic file, a block at a time."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.data.columns import image_reader, kind_of
from pfp.data.episodes import Episodes
from pfp.data.formats.robomimic import FORMAT_VERSION
from pfp.data.writer import ZarrWriter
from pfp.errors import PfpError

_ROBOMIMIC_NAMES = {"action": "actions", "rewards": "rewards", "dones": "dones", "states": "states"}
_ROBOMIMIC_GYM_TYPE = 2


class _Source:
    """Values as stored, except that images are uint8 with the channels last."""

    def __init__(self, episodes: Episodes, columns: Sequence[str]) -> None:
        self._episodes = episodes
        images = (name for name in columns if kind_of(episodes.require(name)) == "image")
        self._images = {name: image_reader(episodes, name) for name in images}

    def episodes(self) -> Iterator[int]:
        yield from tqdm(range(len(self._episodes)), desc="Converting", unit="episode", delay=1)

    def blocks(self, name: str, episode: int) -> Iterator[tuple[int, NDArray]]:
        for start, stop in self._episodes.blocks(name, episode):
            read = self._images.get(name)
            yield start, read(episode, start, stop) if read else self._episodes.read(name, episode, start, stop)


def _metadata(episodes: Episodes) -> dict[str, Any]:
    return {key: value for key, value in episodes.metadata.items() if not key.startswith("pfp_")}


def to_zarr(episodes: Episodes, columns: Sequence[str], path: Path) -> None:
    source, writer = _Source(episodes, columns), ZarrWriter.create(path, _metadata(episodes))
    for episode in source.episodes():
        for name in columns:
            for _, values in source.blocks(name, episode):
                writer.append(name, values)
        writer.end_episode(int(episodes.lengths[episode]))


def to_robomimic(episodes: Episodes, columns: Sequence[str], path: Path) -> None:
    """What robomimic needs and the source lacks is filled in: zero `rewards`, and `dones` at the last step."""
    if "action" not in columns:
        raise PfpError("A robomimic file needs actions. Name their column with dataset.columns.action=, or write zarr.")
    source, metadata = _Source(episodes, columns), _metadata(episodes)
    no_env = {"env_name": metadata.get("task", "unknown"), "type": _ROBOMIMIC_GYM_TYPE, "env_kwargs": {}}
    with h5py.File(path, "w-") as file:
        data = file.create_group("data")
        data.attrs["total"] = int(episodes.lengths.sum())
        data.attrs["env_args"] = json.dumps(metadata.pop("env_args", no_env))
        data.attrs["pfp_metadata"] = json.dumps({**metadata, "pfp_format_version": FORMAT_VERSION})
        for episode in source.episodes():
            demo, length = data.create_group(f"demo_{episode}"), int(episodes.lengths[episode])
            demo.attrs.update({**episodes.episode_metadata(episode), "num_samples": length})
            for name in columns:
                location = _ROBOMIMIC_NAMES.get(name, f"obs/{name}")
                for start, values in source.blocks(name, episode):
                    if start == 0:
                        packing = {"chunks": (1, *values.shape[1:]), "compression": "gzip"} if values.ndim > 3 else {}
                        stored = demo.create_dataset(location, (length, *values.shape[1:]), values.dtype, **packing)
                    stored[start : start + len(values)] = values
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
