"""Keeping observed columns in the device's memory, so that a batch names their frames and does not carry them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pfp.core.spec import Observation
from pfp.data.kinds import kind_of
from pfp.data.sampling.windows import MIRRORED, PLACES_PREFIX, Mixture, Windows, frames_of, sampled
from pfp.data.table import Rows

log = logging.getLogger(__name__)

_BYTES_COPIED_AT_ONCE = 2**26


@dataclass(frozen=True)
class StoredColumn:
    """An observed column as the cache holds it, over all datasets of a mix.

    Attributes:
        shape: (frame, view, ...). The second view, if there is one, is the mirror image. Clouds have the most points
            that any dataset stores.
        can_reside: False if it is JPEG, or if an augmentation changes its frames, since both happen on the CPU.
    """

    observation: Observation
    shape: tuple[int, ...]
    dtype: np.dtype
    can_reside: bool

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.shape[2:]) * self.dtype.itemsize

    @property
    def bytes(self) -> int:
        return math.prod(self.shape[:2]) * self.frame_bytes


def stored_columns(windows: Mixture) -> list[StoredColumn]:
    """Describe each observed column, the smallest first."""
    n_frames = sum(len(part.frame_rows) for part in windows.parts)
    is_augmented = any(part.augmentations for part in windows.parts)
    columns = []
    for observation in windows.parts[0].spec.observations:
        frames = [part.table.columns[observation.key][part.frame_rows[:1]][0] for part in windows.parts]
        largest = max(frames, key=np.size)
        holds_tokens = largest.dtype == np.float16
        can_reside = holds_tokens or not (observation.compressed or is_augmented)
        shape = (n_frames, len(_views(windows.parts[0], observation.key)), *largest.shape)
        columns.append(StoredColumn(observation, shape, largest.dtype, can_reside))
    return sorted(columns, key=lambda column: column.bytes)


def _views(part: Windows, key: str) -> list[Rows]:
    plain = part.table.columns[key]
    return [plain, part.mirrored_columns[key]] if key in part.mirrored_columns else [plain]


class ResidentFrames:
    """The frames of some `columns` on a device. Its batches hold the same values as those that are read on the CPU."""

    def __init__(self, windows: Mixture, columns: Sequence[StoredColumn], device: torch.device) -> None:
        self._observations = {column.observation.key: column.observation for column in columns}
        self._frames = {column.observation.key: _copy_to(device, windows, column) for column in columns}
        self.keys = tuple(self._frames)
        if columns:
            megabytes = math.ceil(sum(column.bytes for column in columns) / 1e6)
            log.info("Keeping %s on %s (%s MB).", ", ".join(self.keys), device, f"{megabytes:,}")

    def filled(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Replace the places in a batch on the device by the frames that they stand for."""
        filled = {name: values for name, values in batch.items() if not name.startswith(PLACES_PREFIX)}
        is_mirrored = filled.pop(MIRRORED, None)
        for name, places in frames_of(batch, PLACES_PREFIX).items():
            key = name.partition("/")[2]
            stored = self._frames[key]
            if is_mirrored is not None and stored.shape[1] == 2:
                places = 2 * places + is_mirrored[:, None]
            frames = stored.flatten(0, 1).index_select(0, places.flatten())
            filled[name] = sampled(
                torch, self._observations[key], frames.unflatten(0, places.shape), batch["key"], name
            )
        return filled


def _copy_to(device: torch.device, windows: Mixture, column: StoredColumn) -> Tensor:
    """Copy a piece at a time, so that the host never holds all of it."""
    frames = torch.empty(column.shape, dtype=getattr(torch, column.dtype.name), device=device)
    is_cloud = kind_of(column.observation).is_point_set
    if is_cloud:
        frames.fill_(torch.nan)  # The padding of a dataset that stores fewer points.
    rows_at_once = max(1, _BYTES_COPIED_AT_ONCE // column.frame_bytes)
    place = 0
    for part in windows.parts:
        for rows in np.split(part.frame_rows, range(rows_at_once, len(part.frame_rows), rows_at_once)):
            for view, stored in enumerate(_views(part, column.observation.key)):
                piece = torch.from_numpy(stored[rows])
                target = frames[place : place + len(rows), view]
                (target[:, : piece.shape[1]] if is_cloud else target).copy_(piece)
            place += len(rows)
    return frames
