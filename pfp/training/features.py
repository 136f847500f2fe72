"""Computing a frozen backbone's tokens once, and training on them in place of the images.

The cache holds all of a frame's tokens. The class token, the mean and any grid are then taken from those, so a run that
chooses another of them encodes nothing again.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.cache import cached_column
from pfp.data.sampling.split import Split
from pfp.data.table import Rows, Table
from pfp.data.token_rows import SparseRows, TokenRows
from pfp.models.model import Model
from pfp.nets.backbones.frozen import FrozenEncoder
from pfp.nets.frozen_network import SUMMARY_TOKENS
from pfp.tasks.base import Task

_FRAMES_AT_ONCE = 32

Reflection = Callable[[str, NDArray], NDArray]


def use_cached_features(model: Model, data: Split, task: Task, moves_agent: bool) -> None:
    """If the model's backbone asks for it, swap each image column of `data` for its tokens.

    `moves_agent` says that `dataset.rigid_motion` translates samples.
    """
    backbone = model.backbone
    if not (isinstance(backbone, FrozenEncoder) and backbone.caches_features):
        return
    reflect = task.reflection()
    varying = _settings_that_vary_frames(model, moves_agent)
    if task.augmentation() and not reflect:
        varying.append("the task's augmentation")
    if varying:
        raise PfpError(
            f"Cached features are made once a frame, so {' and '.join(varying)} cannot vary them. Switch that off, or "
            "run the backbone on every batch: backbone.cache=false."
        )

    keys = list(model.preprocessor.images)
    for windows in data.train.parts if reflect else ():
        windows.mirrored_columns = {key: _tokens(model, backbone, windows.table, key, reflect) for key in keys}

    all_windows = [*data.train.parts, *(data.valid.parts if data.valid else ())]
    for table in {id(windows.table): windows.table for windows in all_windows}.values():
        tokens = {key: _tokens(model, backbone, table, key, reflect=None) for key in keys}
        if model.declaration.needs_pixels:
            table.pixels = {key: table.columns[key] for key in keys}
        table.columns = {**table.columns, **tokens}


def _settings_that_vary_frames(model: Model, moves_agent: bool) -> list[str]:
    image_settings = model.preprocessor.image_settings
    varying = [f"model.images.{name}" for name in image_settings.random_settings]
    # A lone frame is centred on its own agent. Older frames and goals are centred on the newest one's.
    if image_settings.top_down_view and (len(model.spec.obs_offsets) > 1 or model.spec.goal):
        varying.append("model.images.top_down_view")
    if image_settings.top_down_view and moves_agent:
        varying.append("dataset.rigid_motion")
    return varying


def _tokens(model: Model, backbone: FrozenEncoder, table: Table, key: str, reflect: Reflection | None) -> Rows:
    """Return the tokens that the backbone keeps of an image column, or of its mirror images."""
    device = next(model.parameters()).device
    in_bf16 = backbone.caches_in_bf16(device)
    inputs = [*_inputs_of_tokens(model, backbone, table, key), in_bf16, bool(reflect)]
    label = f"{model.description['model']['backbone']['source']} features of {'mirrored ' if reflect else ''}{key}"
    episode_rows = [_encoded_rows(table, episode) for episode in range(len(table.lengths))]
    lengths = [len(rows) for rows in episode_rows]
    held_rows = np.concatenate(episode_rows)

    encode = partial(_encode_episode, model, backbone, table, key, reflect, in_bf16)
    every_token = SparseRows(cached_column(encode, repr(inputs), lengths, label), held_rows)
    if backbone.network.keeps_every_patch:
        return TokenRows(every_token, skipped=SUMMARY_TOKENS)

    def pool_episode(episode: int) -> Iterator[NDArray]:
        for rows in _blocks_of_rows(table, episode):
            pooled = backbone.network.select(torch.from_numpy(every_token[rows]))
            yield rearrange(pooled.numpy(), "row cam token d -> row (cam token) d")

    pooled_inputs = repr([*inputs, backbone.network.selection])
    return SparseRows(cached_column(pool_episode, pooled_inputs, lengths, f"{label}, pooled"), held_rows)


def _inputs_of_tokens(model: Model, backbone: FrozenEncoder, table: Table, key: str) -> Sequence[object]:
    """List all that an image column's tokens depend on."""
    camera = next(observation for observation in model.spec.observations if observation.key == key)
    pipeline = model.preprocessor.images[key]
    image_settings = model.preprocessor.image_settings
    inputs = ["tokens", backbone.network.fingerprint, table.digests[key], camera, image_settings.size, pipeline.shape]
    if image_settings.top_down_view:
        state_digest = table.digests[str(model.spec.state_key)]
        inputs += [list(image_settings.top_down_view), state_digest, model.spec.state_layout]
    if table.window_stride > 1:
        inputs.append(table.window_stride)
    return inputs


def _encoded_rows(table: Table, episode: int) -> NDArray:
    return table.first_rows[episode] + np.arange(0, table.lengths[episode], table.window_stride)


def _blocks_of_rows(table: Table, episode: int) -> Iterator[NDArray]:
    rows = _encoded_rows(table, episode)
    for start in range(0, len(rows), _FRAMES_AT_ONCE):
        yield rows[start : start + _FRAMES_AT_ONCE]


def _encode_episode(
    model: Model,
    backbone: FrozenEncoder,
    table: Table,
    key: str,
    reflect: Reflection | None,
    in_bf16: bool,
    episode: int,
) -> Iterator[NDArray]:
    """Yield blocks of (row, cam, token, d)."""
    device = next(model.parameters()).device
    columns = [key, model.spec.state_key] if model.spec.state_key else [key]
    for rows in _blocks_of_rows(table, episode):
        frames = {}
        for name in columns:
            values = table.columns[name][rows]
            values = np.ascontiguousarray(reflect(name, values)) if reflect else values
            frames[name] = torch.from_numpy(values).to(device)[:, None]
        images = model.preprocessor.sensor(key, frames[key], model.preprocessor.anchor(frames))
        tokens = backbone.network.every_token(rearrange(images, "row 1 cam c h w -> (row cam) c h w"), in_bf16)
        yield rearrange(tokens.cpu().numpy(), "(row cam) token d -> row cam token d", row=len(rows))
