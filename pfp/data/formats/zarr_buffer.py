"""Zarr replay buffers, v2 or v3, as a folder or a zip: episodes end to end in `data/*`, cut by `meta/episode_ends`."""

import json
import math
import zipfile
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import LocalStore, ZipStore

from pfp.core.errors import PfpError, require_format
from pfp.core.limits import check_dataset_size
from pfp.data.episodes import Column, Episodes, ReadOptions, explain_failure, opening

FORMAT_VERSION = 1  # Of the attributes that pfp's writers add.
RECORDED = "pfp_recorder"  # The attribute of a store that may hold a part of an episode past its last end.
EPISODE_ATTRIBUTES = "pfp_episodes"  # The attribute of the group `meta` that lists each episode's own.
_METADATA_FILES = (".zarray", "zarr.json")


def finished_ends(ends: NDArray, path: Path) -> NDArray:
    """Of a recording. A process that died as it wrote an end leaves one zero. More stand for a lost chunk."""
    finished = np.trim_zeros(ends, "b")
    if len(ends) - len(finished) > 1:
        raise PfpError(
            f"{path} is incomplete: meta/episode_ends lacks the ends of {len(ends) - len(finished)} of its {len(ends)} "
            "episodes, so a chunk of it is missing. Nothing was changed. Copy it again with all its files."
        )
    return finished


class ZarrEpisodes(Episodes):
    format_name = "zarr"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._zipped: set[str] | None = None
        self._prefix = ""
        with opening(path, *(path / name for name in (".zgroup", "zarr.json") if (path / name).exists())):
            if path.is_file():
                with zipfile.ZipFile(path) as archive:
                    self._zipped = set(archive.namelist())
                # Zipping the folder, and not its contents, puts its name in front of everything.
                roots = (name for name in self._zipped if PurePosixPath(name).name in (".zgroup", "zarr.json"))
                top = min(roots, key=lambda name: name.count("/"), default="")
                self._prefix = top[: top.rfind("/") + 1]
            self._store = ZipStore(path, mode="r") if path.is_file() else LocalStore(path, read_only=True)
            if not any(self._exists(f"meta/episode_ends/{name}") for name in _METADATA_FILES):
                raise PfpError(f"{path} is not a replay buffer: it needs data/* and meta/episode_ends.")
            self.metadata = zarr.open_group(self._store, path=self._prefix, mode="r").attrs.asdict()
        require_format(self.metadata.get("pfp_format_version", FORMAT_VERSION), FORMAT_VERSION, path)
        if "pfp_format_version" not in self.metadata:  # Another writer's attributes may mean anything.
            self.metadata = {"attributes": self.metadata}
        self._read_ends()
        self._arrays: dict[str, zarr.Array] = {}
        for name in filter(options.lists, self._array_names()):
            try:
                self._arrays[name] = array = self._open_array(f"data/{name}")
                self.columns[name] = Column(array.shape[1:], array.dtype)
            except Exception as error:
                is_ours = isinstance(error, PfpError)
                self.unreadable[name] = str(error) if is_ours else explain_failure(error, self._description(name))

    def _read_ends(self) -> None:
        with opening(*([self.path] if self._zipped else sorted((self.path / "meta/episode_ends").iterdir()))):
            stored = self._open_array("meta/episode_ends")
            if stored.ndim != 1:
                raise PfpError(f"{self.path}: meta/episode_ends must be a list, but has shape {stored.shape}.")
            check_dataset_size(stored.shape[0], 0, self.path)
            ends = np.asarray(stored[:], dtype=np.int64)
        self._ends = finished_ends(ends, self.path) if self.metadata.get(RECORDED) else ends
        self.lengths = np.diff(self._ends, prepend=0)
        if (empty := np.flatnonzero(self.lengths < 1)).size:
            raise PfpError(f"{self.path}: meta/episode_ends must rise, but does not at episode {empty[0]}.")

    @cached_property
    def _episode_attributes(self) -> list[dict[str, Any]]:
        with opening(self.path):
            has_any = "pfp_format_version" in self.metadata and self._exists("meta/.zattrs")
            return json.loads(self._text("meta/.zattrs")).get(EPISODE_ATTRIBUTES, []) if has_any else []

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        return self._episode_attributes[episode] if self._episode_attributes else {}

    def _exists(self, key: str) -> bool:
        return (self.path / key).exists() if self._zipped is None else self._prefix + key in self._zipped

    def _text(self, key: str) -> bytes:
        if self._zipped is None:
            return (self.path / key).read_bytes()
        with zipfile.ZipFile(self.path) as archive:
            return archive.read(self._prefix + key)

    def _array_names(self, group: str = "data") -> list[str]:
        """Found by hand, since zarr lists a group's members only if it can open them all."""
        if self._zipped is None:
            children = {child.name for child in (self.path / group).glob("*") if child.is_dir()}
        else:
            start = f"{self._prefix}{group}/"
            children = {name[len(start) :].split("/")[0] for name in self._zipped if name.startswith(start)}
        names = []
        for key in sorted(f"{group}/{child}" for child in children - {"", ".zgroup", ".zattrs", "zarr.json"}):
            is_group = self._exists(f"{key}/.zgroup") or (
                self._exists(f"{key}/zarr.json") and b'"group"' in self._text(f"{key}/zarr.json")
            )
            names += self._array_names(key) if is_group else [key.removeprefix("data/")]
        return names

    def _open_array(self, key: str) -> zarr.Array:
        name = next((name for name in _METADATA_FILES if self._exists(f"{key}/{name}")), _METADATA_FILES[0])
        stored = json.loads(self._text(f"{key}/{name}"))
        codecs = json.dumps([stored.get(field) for field in ("filters", "compressor", "codecs")])
        if "pickle" in codecs or "imagecodecs_numpy" in codecs:
            raise PfpError(f"{key} holds pickled objects, which pfp does not load")
        if "imagecodecs" in codecs:
            _register_image_codecs()
        return zarr.open_array(self._store, path=self._prefix + key, mode="r", zarr_format=stored["zarr_format"])

    def _description(self, column: str) -> list[Path]:
        if self._zipped is not None:
            return [self.path]
        files = [self.path / "data" / column / name for name in _METADATA_FILES]
        return [next((file for file in files if file.exists()), files[0])]

    def _chunk_keys(self, column: str, first_row: int, end_row: int) -> list[str]:
        array = self._arrays[column]
        sizes = array.shards or array.chunks
        others = (range(math.ceil(length / size)) for length, size in zip(array.shape[1:], sizes[1:], strict=True))
        grid = product(range(first_row // sizes[0], math.ceil(end_row / sizes[0])), *others)
        return [f"data/{column}/{array.metadata.encode_chunk_key(place)}" for place in grid]

    def files(self, column: str, episode: int) -> Iterable[Path]:
        if self._zipped is not None:
            return [self.path]
        end = int(self._ends[episode])
        chunks = (self.path / key for key in self._chunk_keys(column, end - int(self.lengths[episode]), end))
        return [*(chunk for chunk in chunks if chunk.exists()), *self._description(column)]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        array, first = self._arrays[column], int(self._ends[episode] - self.lengths[episode])
        rows, expected = array.shape[0], self._ends[-1]
        if rows < expected or (rows > expected and not self.metadata.get(RECORDED)):
            raise PfpError(f"{self.path}: column {column!r} has {rows} rows, but the episodes have {expected}.")
        for key in () if self.options.allow_missing_chunks else self._chunk_keys(column, first + start, first + stop):
            if not self._exists(key):
                raise self.fault(
                    column,
                    episode,
                    f"lacks the chunk {key}. A copy may be unfinished, or zarr left it out for holding only "
                    f"{array.fill_value}; if you know that it did, set dataset.allow_missing_chunks=true",
                )
        return np.asarray(array[first + start : first + stop])


@cache
def _register_image_codecs() -> None:
    """JPEG XL (UMI), JPEG 2000 (Diffusion Policy, PointFlowMatch) and their like."""
    from imagecodecs.numcodecs import register_codecs

    register_codecs(verbose=False)
