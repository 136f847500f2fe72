"""Running a policy over recorded windows: each camera frame is encoded once, in batches that suit the device."""

from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray

from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.windows import ENCODED_PREFIX, GOAL_PREFIX, OBS_PREFIX, PLACES_PREFIX, Batch, Windows, frames_of
from pfp.data.table import Table
from pfp.models.model import Tensors, split_batch
from pfp.models.policy import Policy
from pfp.tensors.precision import exact_float32

READ_AT_ONCE = 64  # Windows. A video is sought once for all their frames.

_MAX_KEPT_BYTES = 500 * 10**6
# Larger batches gain nothing on a CPU, and take more memory.
_INPUT_BYTES_PER_THREAD = 500_000
_LEAST_BATCH_SIZE = 8


class RecordedInputs:
    """Gathers a policy's batches from one table, with features in place of the frames that windows share.

    Args:
        reuses_frames: False leaves all frames as the table has them, which in training may be as cached tokens.
    """

    def __init__(self, model: Policy, table: Table, reuses_frames: bool = True) -> None:
        self._model = model
        self._table = table
        clouds = [cloud.key for cloud in model.spec.of_kind("cloud")]  # Each window draws its own points.
        self._reused_keys = [key for key in model.reusable_keys() if key not in clouds] if reuses_frames else []
        self._features: OrderedDict[tuple[str, int], NDArray] = OrderedDict()  # By key and row, the stalest first.
        self._kept_bytes = 0

    def batch(self, windows: Windows, indices: NDArray) -> Batch:
        """Gather the (b,) windows. A window's noise follows from its step alone, whatever else is in the batch."""
        _, steps = windows.locate(indices)
        batch = windows.gather(indices, rng_keys_at(0, steps), resident=self._reused_keys)
        return self._with_features(batch, windows, (OBS_PREFIX, GOAL_PREFIX))

    def sensors(self, windows: Windows, indices: NDArray, rng_keys: NDArray[np.int64]) -> Batch:
        """Gather only what the cameras and clouds show in the (b,) windows."""
        keys = [sensor.key for sensor in windows.spec.sensors]
        batch = windows.gather(indices, rng_keys, only=keys, resident=self._reused_keys)
        batch = self._with_features(batch, windows, (OBS_PREFIX,))
        names = [OBS_PREFIX + (ENCODED_PREFIX + key if key in self._reused_keys else key) for key in keys]
        return {name: batch[name] for name in names}

    def _with_features(self, batch: Batch, windows: Windows, prefixes: Collection[str]) -> Batch:
        filled = {name: values for name, values in batch.items() if not name.startswith(PLACES_PREFIX)}
        for prefix, key in product(prefixes, self._reused_keys):
            places = batch.get(PLACES_PREFIX + prefix + key)
            if places is not None:
                filled[prefix + ENCODED_PREFIX + key] = self._features_at(key, windows.frame_rows[places])
        return filled

    def _features_at(self, key: str, rows: NDArray) -> NDArray:
        """Return the (b, t, ...) features of a camera's frames in (b, t) rows."""
        distinct = np.unique(rows).tolist()
        missing = [row for row in distinct if (key, row) not in self._features]
        for row, features in zip(missing, self._encoded(key, missing), strict=True):
            self._features[key, row] = features.copy()  # A view would keep its whole batch in memory.
            self._kept_bytes += features.nbytes
        gathered = np.array([[self._features[key, row] for row in window] for window in rows.tolist()])

        for row in distinct:
            self._features.move_to_end((key, row))
        while self._kept_bytes > _MAX_KEPT_BYTES:
            self._kept_bytes -= self._features.popitem(last=False)[1].nbytes
        return gathered

    def _encoded(self, key: str, rows: list[int]) -> Iterator[NDArray]:
        if not rows:
            return
        frames = torch.from_numpy(self._table.columns[key][np.array(rows)])
        for some in frames.split(_batch_size(self._model, frames[0].nbytes)):
            with torch.no_grad(), exact_float32():
                features = self._model.encode_sensor(key, some[:, None].to(_device_of(self._model)))
            yield from features[:, 0].cpu().numpy()


@torch.no_grad()
@exact_float32()
def predict(model: Policy, batch: Batch) -> NDArray:
    """Return a batch's raw (b, horizon, action) chunks, as a controller would, but encode a few windows at a time."""
    tensors = {name: torch.as_tensor(values, device=_device_of(model)) for name, values in batch.items()}
    window_bytes = sum(values[0].nbytes for values in frames_of(batch).values())
    features, goals = zip(*map(model.encode_batch, split_batch(tensors, _batch_size(model, window_bytes))), strict=True)
    noise = model.normal(tensors["key"], "sampling", model.noise_shape)
    return model.predict(_joined(features), noise, goals[0] and _joined(goals)).cpu().numpy()


def _joined(batches: Sequence[Tensors]) -> Tensors:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def _batch_size(model: Policy, sample_bytes: int) -> int:
    if _device_of(model).type != "cpu":
        return READ_AT_ONCE
    return max(_LEAST_BATCH_SIZE, torch.get_num_threads() * _INPUT_BYTES_PER_THREAD // sample_bytes)


def _device_of(model: Policy) -> torch.device:
    return next(model.parameters()).device
