"""Computing a frozen backbone's tokens once, and training on them in place of the images."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.cache import cached_column
from pfp.data.sampling.split import Split
from pfp.data.table import Table
from pfp.models.model import Model
from pfp.nets.backbones.frozen import FrozenEncoder

_FRAMES_AT_ONCE = 32


def use_cached_features(model: Model, data: Split, moves_agent: bool, task_augments: bool) -> None:
    """If the model's backbone asks for it, swap each image column of `data` for its tokens.

    `moves_agent` says that `dataset.rigid_motion` translates samples, and `task_augments` that the task mirrors them.
    """
    backbone = model.backbone
    if not (isinstance(backbone, FrozenEncoder) and backbone.caches_features):
        return
    varying = _settings_that_vary_frames(model, moves_agent, task_augments)
    if varying:
        raise PfpError(
            f"Cached features are made once a frame, so {' and '.join(varying)} cannot vary them. Switch that off, or "
            "run the backbone on every batch: backbone.cache=false."
        )

    all_windows = [*data.train.parts, *(data.valid.parts if data.valid else ())]
    for table in {id(windows.table): windows.table for windows in all_windows}.values():
        for key in model.preprocessor.images:
            _swap_for_tokens(model, backbone, table, key)


def _settings_that_vary_frames(model: Model, moves_agent: bool, task_augments: bool) -> Sequence[str]:
    image_settings = model.preprocessor.image_settings
    varying = [f"model.images.{name}" for name in image_settings.random_settings]
    # A lone frame is centred on its own agent. Older frames and goals are centred on the newest one's.
    if image_settings.top_down_view and (len(model.spec.obs_offsets) > 1 or model.spec.goal):
        varying.append("model.images.top_down_view")
    if image_settings.top_down_view and moves_agent:
        varying.append("dataset.rigid_motion")
    if task_augments:
        varying.append("task.mirror")
    return varying


def _swap_for_tokens(model: Model, backbone: FrozenEncoder, table: Table, key: str) -> None:
    inputs = ["features", backbone.network.fingerprint, model.preprocessor.images[key].shape, table.digests[key]]
    camera = next(observation for observation in model.spec.observations if observation.key == key)
    if camera.resized or camera.compressed:  # The digests are of the recorded frames.
        inputs.append((camera.resized, camera.compressed))
    view = model.preprocessor.image_settings.top_down_view
    if view:
        inputs.append((list(view), table.digests[str(model.spec.state_key)], model.spec.state_layout))

    label = f"{model.description['model']['backbone']['source']} features of {key}"
    compute = partial(_episode_tokens, model, table, key)
    tokens = cached_column(compute, repr(tuple(inputs)), table.lengths.tolist(), label)
    if model.declaration.needs_pixels:
        table.pixels = {**table.pixels, key: table.columns[key]}
    table.columns = {**table.columns, key: tokens}


def _episode_tokens(model: Model, table: Table, key: str, episode: int) -> Iterator[NDArray]:
    rows = table.first_rows[episode] + np.arange(table.lengths[episode])
    device = next(model.parameters()).device
    columns = [key, model.spec.state_key] if model.spec.state_key else [key]
    for start in range(0, len(rows), _FRAMES_AT_ONCE):
        block = rows[start : start + _FRAMES_AT_ONCE]
        frames = {name: torch.from_numpy(table.columns[name][block]).to(device)[:, None] for name in columns}
        images = model.preprocessor.sensor(key, frames[key], model.preprocessor.anchor(frames))
        yield model.backbone.encode_sensor(key, images)[:, 0].cpu().numpy()
