"""A frozen backbone's tokens of the episodes that a run reads, encoded once by all ranks together.

The cache holds all of a frame's tokens. The class token, the mean and any grid are then taken from those, so a run that
chooses another of them encodes nothing again.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from composer.utils import dist
from einops import rearrange
from numpy.typing import NDArray

from pfp.data.cache import CachedColumn, cached_column, is_cached, require_free_space
from pfp.data.sampling.windows import Windows
from pfp.data.table import Rows, Table
from pfp.data.token_rows import ShardedRows, SparseRows, TokenRows
from pfp.models.model import Model
from pfp.nets.backbones.frozen import FrozenEncoder
from pfp.nets.frozen_network import SUMMARY_TOKENS

_FRAMES_AT_ONCE = 32
_MOST_FRAMES_AT_ONCE_ON_CUDA = 256
_TOKEN_VALUES_AT_ONCE_ON_CUDA = 2**25  # A transformer's activations are about 50 bytes for each, so 2 GB.
# Each shard is a column of the cache, which one rank encodes. Their number does not depend on that of the ranks.
_FRAMES_IN_A_SHARD = 4096
_MOST_SHARDS = 16
_SWITCH = "backbone.cache"

Reflection = Callable[[str, NDArray], NDArray]


@dataclass(frozen=True)
class TokenEncoder:
    """Encodes the image column `key` of a table or, with `reflect`, its mirror images."""

    model: Model
    backbone: FrozenEncoder
    table: Table
    key: str
    reflect: Reflection | None = None

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def label(self) -> str:
        source = self.model.description["model"]["backbone"]["source"]
        return f"{source} features of {'mirrored ' if self.reflect else ''}{self.key}"

    @property
    def values_in_a_row(self) -> int:
        cameras = self.model.preprocessor.images[self.key].shape[0]
        return cameras * math.prod(self.backbone.network.shape_of_every_token)

    @property
    def rows_at_once(self) -> int:
        if self.device.type != "cuda":
            return _FRAMES_AT_ONCE
        by_tokens = _TOKEN_VALUES_AT_ONCE_ON_CUDA // self.values_in_a_row
        return max(1, min(by_tokens, _MOST_FRAMES_AT_ONCE_ON_CUDA))

    def rows_of(self, episode: int) -> NDArray:
        table = self.table
        return table.first_rows[episode] + np.arange(0, table.lengths[episode], table.window_stride)

    def inputs(self, episodes: Sequence[int]) -> list[object]:
        """List all that these episodes' tokens depend on."""
        model = self.model
        table = self.table
        key = self.key
        camera = next(observation for observation in model.spec.observations if observation.key == key)
        settings = model.preprocessor.image_settings
        digests = [table.digests[key][episode] for episode in episodes]
        inputs = ["tokens", self.backbone.network.fingerprint, digests, camera, settings.size]
        inputs.append(model.preprocessor.images[key].shape)
        if settings.top_down_view:
            state_digests = [table.digests[str(model.spec.state_key)][episode] for episode in episodes]
            inputs += [list(settings.top_down_view), state_digests, model.spec.state_layout]
        if table.window_stride > 1:
            inputs.append(table.window_stride)
        return [*inputs, self.backbone.caches_in_bf16(self.device), bool(self.reflect)]

    def encode(self, rows: NDArray) -> NDArray:
        """Return (row, cam, token, d)."""
        preprocessor = self.model.preprocessor
        state_key = self.model.spec.state_key
        frames = {}
        for name in [self.key, state_key] if state_key else [self.key]:
            values = self.table.columns[name][rows]
            values = np.ascontiguousarray(self.reflect(name, values)) if self.reflect else values
            frames[name] = torch.from_numpy(values).to(self.device)[:, None]
        images = preprocessor.sensor(self.key, frames[self.key], preprocessor.anchor(frames))
        images = rearrange(images, "row 1 cam c h w -> (row cam) c h w")
        tokens = self.backbone.network.every_token(images, self.backbone.caches_in_bf16(self.device))
        return rearrange(tokens.cpu().numpy(), "(row cam) token d -> row cam token d", row=len(rows))


def cached_tokens(encoder: TokenEncoder, readers: Sequence[Windows]) -> Rows:
    """Return the tokens that the backbone keeps, for the episodes that any of `readers` holds a frame of."""
    read_rows = np.concatenate([windows.frame_rows for windows in readers])
    episodes = np.unique(np.searchsorted(encoder.table.first_rows, read_rows, side="right") - 1).tolist()
    episode_rows = [encoder.rows_of(episode) for episode in episodes]
    held_rows = np.concatenate(episode_rows)
    every_token = SparseRows(_encoded_shards(encoder, episodes, len(held_rows)), held_rows)
    network = encoder.backbone.network
    if network.keeps_every_patch:
        return TokenRows(every_token, skipped=SUMMARY_TOKENS)

    def pool_episode(number: int) -> Iterator[NDArray]:
        rows = episode_rows[number]
        for start in range(0, len(rows), _FRAMES_AT_ONCE):
            pooled = network.select(torch.from_numpy(every_token[rows[start : start + _FRAMES_AT_ONCE]]))
            yield rearrange(pooled.numpy(), "row cam token d -> row (cam token) d")

    fingerprint = repr([*encoder.inputs(episodes), network.selection])
    lengths = [len(rows) for rows in episode_rows]
    return SparseRows(cached_column(pool_episode, fingerprint, lengths, f"{encoder.label}, pooled", _SWITCH), held_rows)


def _encoded_shards(encoder: TokenEncoder, episodes: list[int], n_rows: int) -> ShardedRows:
    """Each rank begins at a shard of its own and goes round, so it finds the others' done, or waits for their locks."""
    count = min(math.ceil(n_rows / _FRAMES_IN_A_SHARD), _MOST_SHARDS, len(episodes))
    shards = [_Shard(encoder, group.tolist()) for group in np.array_split(episodes, count)]
    missing_rows = sum(sum(shard.lengths) for shard in shards if not is_cached(shard.fingerprint, shard.lengths))
    if missing_rows and count > 1:
        require_free_space(
            missing_rows * encoder.values_in_a_row * np.dtype(np.float16).itemsize, encoder.label, _SWITCH
        )

    # A machine's ranks spread over all shards, since the machines may not share their cache.
    nodes = dist.get_world_size() // dist.get_local_world_size()
    first = count * (dist.get_local_rank() * nodes + dist.get_node_rank()) // dist.get_world_size()
    columns = {}
    for number in [*range(first, count), *range(first)]:
        columns[number] = shards[number].column(f", part {number + 1} of {count}" if count > 1 else "")
    return ShardedRows([columns[number] for number in range(count)])


class _Shard:
    def __init__(self, encoder: TokenEncoder, episodes: list[int]) -> None:
        self._encoder = encoder
        episode_rows = [encoder.rows_of(episode) for episode in episodes]
        self._rows = np.concatenate(episode_rows)
        self.lengths = [len(rows) for rows in episode_rows]
        self.fingerprint = repr(encoder.inputs(episodes))

    def column(self, label_ending: str) -> CachedColumn:
        size = self._encoder.rows_at_once
        ends = np.cumsum(self.lengths)

        @lru_cache(maxsize=1)
        def block_at(start: int) -> NDArray:
            """A block runs on across episodes, since short ones would not fill a GPU."""
            return self._encoder.encode(self._rows[start : start + size])

        def encode_episode(number: int) -> Iterator[NDArray]:
            end = int(ends[number])
            first = end - self.lengths[number]
            for start in range(first - first % size, end, size):
                yield block_at(start)[max(0, first - start) : end - start]

        return cached_column(
            encode_episode, self.fingerprint, self.lengths, self._encoder.label + label_ending, _SWITCH
        )
