"""The cache's entries for cameras, which are those of episode_cache.py, filled by many threads at once.

Raw frames are stored as any other column is. For compressed ones, `rows.bin` holds JPEG files end to end, in the order
in which the threads finished them, and `spans.bin` says where each row's are. `digests.txt` is of the recorded
frames either way, so a dataset's fingerprint does not depend on how they are stored.
"""

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.spec import Observation
from pfp.data import cache
from pfp.data.cache_checks import Span
from pfp.data.cache_entries import DIGESTS_FILE, ROWS_FILE, SPANS_FILE
from pfp.data.decoding import count_threads, decode_episodes, is_long_read
from pfp.data.episode_cache import ChosenRows, Held, RawStorage, dataset_entry
from pfp.data.episodes import Episodes
from pfp.data.frame_storage import MAX_FRAME_BYTES, from_jpegs, shrink, to_jpegs
from pfp.data.kinds.image import image_reader

log = logging.getLogger(__name__)

_SPAN = np.dtype([("start", "<i8"), ("stop", "<i8")])  # Of one JPEG file, in bytes.
_PROBED_EPISODES = 3  # The estimates come from the first block of this many.


@dataclass
class CompressedColumn:
    """Frames that are stored as JPEG, and decoded on request. The attributes are `CachedColumn`'s."""

    file: Path
    shape: tuple[int, ...]

    @cached_property
    def _spans(self) -> NDArray:
        shape = (self.shape[0], _images_per_row(self.shape))
        return np.asarray(np.memmap(self.file.with_name(SPANS_FILE), _SPAN, mode="r", shape=shape))

    @cached_property
    def _descriptor(self) -> int:
        # Read and not mapped, so that hours of frames never count as this process's memory.
        descriptor = os.open(self.file, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def __getitem__(self, rows: NDArray) -> NDArray[np.uint8]:
        spans = self._spans[rows].ravel().tolist()
        try:
            return from_jpegs(
                [os.pread(self._descriptor, stop - start, start) for start, stop in spans], self.shape[1:]
            )
        except (RuntimeError, ValueError) as error:
            raise PfpError(f"{self.file} was damaged while in use ({error}). Start again, which fixes it.") from error

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker opens the files again.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _images_per_row(column_shape: Sequence[int]) -> int:
    return math.prod(column_shape[1:-3])


class _JpegStorage(RawStorage):
    """Where compressed frames lie, as far as `spans.bin` tells."""

    def __init__(self, folder: Path, entry: dict[str, Any]) -> None:
        self._file = folder / SPANS_FILE
        self._images_per_row = _images_per_row(entry["shape"])

    def needed_bytes(self, end_rows: NDArray[np.int64]) -> NDArray[np.int64]:
        stops = np.fromfile(self._file, _SPAN)["stop"]
        end_images = end_rows * self._images_per_row
        furthest_stops = np.maximum.accumulate(np.append(0, stops))
        return furthest_stops[end_images[end_images <= len(stops)]]

    def spans(self, first_row: int, end_row: int) -> list[Span]:
        offset = first_row * self._images_per_row * _SPAN.itemsize
        return np.fromfile(self._file, _SPAN, (end_row - first_row) * self._images_per_row, offset=offset).tolist()


@dataclass(frozen=True)
class _Estimate:
    """What caching a camera's missing steps will take. `seconds` is None if that is too short to measure."""

    n_steps: int
    n_bytes: float
    seconds: float | None


class CameraEntry:
    """One camera of one dataset in the cache, which may lack some or all of the chosen episodes."""

    def __init__(self, episodes: Episodes, camera: Observation) -> None:
        self.camera = camera
        self._episodes = episodes
        self._images_per_row = _images_per_row((0, *camera.batch_shape))
        self._entry = dataset_entry(episodes, [camera.key], camera, _JpegStorage if camera.compressed else RawStorage)

    @property
    def form(self) -> str:
        """How the frames are stored, in words."""
        height, width = self.camera.batch_shape[-3:-1]
        return f"{width}x{height}, {'JPEG' if self.camera.compressed else 'raw'}"

    def open(self) -> ChosenRows:
        """Return the column, after decoding the episodes that it lacks."""
        entry = self._entry
        held = entry.complete(self._build)
        if not self.camera.compressed:
            return entry.chosen_rows(held, entry.raw_column(held))
        shape = (sum(held.lengths), *self.camera.batch_shape)
        return entry.chosen_rows(held, CompressedColumn(entry.file, shape))

    def estimate(self) -> _Estimate:
        """Predict the rest of the build. If that is long, a few blocks are decoded and timed."""
        missing = self._entry.missing(self._entry.held())
        n_steps = int(self._episodes.lengths[missing].sum())
        n_bytes = n_steps * math.prod(self.camera.batch_shape)
        if not is_long_read(self.camera, n_steps):
            most_jpeg_bytes = n_steps * self._images_per_row * MAX_FRAME_BYTES
            return _Estimate(n_steps, min(n_bytes, most_jpeg_bytes) if self.camera.compressed else n_bytes, None)

        read = image_reader(self._episodes, self.camera.key)
        probed_steps = 0
        probed_bytes = 0
        started = time.perf_counter()
        for episode in missing[:: math.ceil(len(missing) / _PROBED_EPISODES)]:
            for start, stop in self._episodes.blocks(self.camera.key, episode)[:1]:
                frames = read(episode, start, stop)
                cache.digest_of([frames])
                probed_bytes += sum(len(piece) for piece in _encode(frames, self.camera))
                probed_steps += len(frames)
        scale = n_steps / max(1, probed_steps)
        seconds = scale * (time.perf_counter() - started) / count_threads(self._episodes, self.camera, missing)
        return _Estimate(n_steps, scale * probed_bytes, seconds)

    def _build(self, held: Held, missing: list[int]) -> None:
        label = f"{self.camera.key} of {self._episodes.path.absolute()} ({self.form})"
        self._entry.list_episodes(held, missing, label, self.camera.batch_shape, "uint8")
        new_lengths = self._episodes.lengths[missing]
        first_rows = sum(held.lengths) + np.cumsum(new_lengths) - new_lengths
        first_row_of = dict(zip(missing, first_rows.tolist(), strict=True))
        storage = self._entry.storage()
        with (
            (self._entry.folder / DIGESTS_FILE).open("a") as digests_file,
            closing(_FrameWriter(self._entry.folder, self.camera, first_row_of, held.rows_bytes)) as writer,
            closing(decode_episodes(self._episodes, self.camera, missing, "Caching", writer.write)) as digests,
        ):
            for digest, first_row, length in zip(digests, first_rows.tolist(), new_lengths.tolist(), strict=True):
                writer.sync()  # The digest declares the episode whole, also after a power cut.
                line = cache.digest_line(self._entry.folder, digest, storage.spans(first_row, first_row + length))
                print(line, end="", file=digests_file, flush=True)


def _encode(frames: NDArray[np.uint8], camera: Observation) -> list[bytes]:
    """Turn recorded (step, ..., h, w, 3) frames into what `rows.bin` holds of them."""
    shrunk = shrink(frames, camera)
    return to_jpegs(shrunk) if camera.compressed else [shrunk.tobytes()]


class _FrameWriter:
    """Stores blocks of recorded frames, which may come from several threads and in any order.

    Args:
        first_rows: By an episode's position in its dataset, the stored row at which it starts.
        kept_bytes: How much of `rows.bin` an earlier build's whole episodes need. The rest is dropped.
    """

    def __init__(self, folder: Path, camera: Observation, first_rows: Mapping[int, int], kept_bytes: int) -> None:
        self._camera = camera
        self._first_rows = first_rows
        self._lock = threading.Lock()
        self._closing = ExitStack()
        self._files: dict[str, BinaryIO] = {}
        for name in (ROWS_FILE, SPANS_FILE) if camera.compressed else (ROWS_FILE,):
            (folder / name).touch()
            self._files[name] = self._closing.enter_context((folder / name).open("r+b"))
        self._files[ROWS_FILE].truncate(kept_bytes)

    def write(self, episode: int, step: int, frames: NDArray[np.uint8]) -> None:
        """Store an episode's (step, ..., h, w, 3) frames, which begin at `step`."""
        row = self._first_rows[episode] + step
        pieces = _encode(frames, self._camera)
        rows_file = self._files[ROWS_FILE]
        with self._lock:
            if self._camera.compressed:
                offset = rows_file.seek(0, os.SEEK_END)
                self._write_spans(row * len(pieces) // len(frames), offset, pieces)
            else:
                rows_file.seek(row * math.prod(self._camera.batch_shape))
            rows_file.writelines(pieces)

    def _write_spans(self, first_image: int, offset: int, jpegs: Sequence[bytes]) -> None:
        sizes = [len(jpeg) for jpeg in jpegs]
        spans = np.empty(len(jpegs), _SPAN)
        spans["stop"] = offset + np.cumsum(sizes)
        spans["start"] = spans["stop"] - sizes
        self._files[SPANS_FILE].seek(first_image * _SPAN.itemsize)
        self._files[SPANS_FILE].write(spans.tobytes())

    def sync(self) -> None:
        """Wait until all that was written is on the disk."""
        for file in self._files.values():
            with self._lock:
                file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        self._closing.close()


def announce_and_require_space(entries: Sequence[CameraEntry], dataset: Path) -> None:
    """Say what caching a dataset's cameras will take, if that is long, and refuse to start without room for it."""
    estimates = {entry: entry.estimate() for entry in entries}
    missing = {entry: estimate for entry, estimate in estimates.items() if estimate.n_steps}
    if not missing:
        return
    n_bytes = sum(estimate.n_bytes for estimate in missing.values())
    remedies = ["shrink the frames with model.images.size"]
    if not entries[0].camera.compressed:
        remedies.append("store a new run's as JPEG with dataset.compress=true")
    cache.require_free_space(n_bytes, f"the cameras of {dataset}", "dataset.cache", remedies)

    seconds = sum(estimate.seconds or 0 for estimate in missing.values())
    if seconds:
        duration = f"{seconds / 60:.0f} min" if seconds >= 120 else f"{math.ceil(seconds)} s"
        lines = [f"Caching the cameras of {dataset} will take about {n_bytes / 1e9:.2f} GB and {duration}:"]
        for entry, estimate in missing.items():
            lines.append(f"  {entry.camera.key}: {estimate.n_steps:,} steps, stored as {entry.form}")
        log.info("%s", "\n".join(lines))
