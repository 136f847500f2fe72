"""A frozen backbone's tokens of the episodes that a run reads, encoded once by all ranks together.

The cache holds all of a frame's tokens. The class token, the mean and any grid are then taken from those, so a run that
chooses another of them encodes nothing again.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np
import torch
from composer.utils import dist
from einops import rearrange
from numpy.typing import NDArray

from pfp.data.cache import ComputeEpisode, require_free_space
from pfp.data.episode_cache import EpisodeEntry, cached_episodes
from pfp.data.sampling.windows import Windows
from pfp.data.table import Rows, Table
from pfp.data.token_rows import ShardedRows, TokenRows
from pfp.models.model import Model
from pfp.nets.backbones.frozen import FrozenEncoder
from pfp.nets.frozen_network import SUMMARY_TOKENS

_FRAMES_AT_ONCE = 32
_MOST_FRAMES_AT_ONCE_ON_CUDA = 256
_TOKEN_VALUES_AT_ONCE_ON_CUDA = 2**25  # A transformer's activations are about 50 bytes for each, so 2 GB.
# Each shard is a column of the cache, which one rank encodes. An episode's shard depends on its number alone, so any
# choice of episodes on any number of ranks finds it.
_EPISODES_IN_A_RUN = 8
_SHARDS = 16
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

    def entry(self, episodes: Sequence[int], variant: object) -> EpisodeEntry:
        """Return the cache's column of these episodes' tokens. It is named by all that they depend on."""
        model = self.model
        table = self.table
        camera = next(observation for observation in model.spec.observations if observation.key == self.key)
        camera = camera.as_recorded if camera.exact else camera
        settings = model.preprocessor.image_settings
        recipe = ["tokens", variant, self.backbone.network.fingerprint, camera, settings.size, table.window_stride]
        recipe += [model.preprocessor.images[self.key].shape, self.backbone.caches_in_bf16(self.device)]
        recipe.append(bool(self.reflect))
        keys = [self.key]
        if settings.top_down_view:
            recipe += [list(settings.top_down_view), model.spec.state_layout]
            keys.append(str(model.spec.state_key))
        digests = [[table.digests[key][episode] for key in keys] for episode in episodes]
        return EpisodeEntry(repr(recipe), digests, np.array([len(self.rows_of(episode)) for episode in episodes]))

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
    every_token = cache(partial(_encoded_shards, encoder, episodes))
    network = encoder.backbone.network
    if network.keeps_every_patch:
        return TokenRows(every_token(), skipped=SUMMARY_TOKENS)

    def pool_episode(place: int) -> Iterator[NDArray]:
        rows = encoder.rows_of(episodes[place])
        for start in range(0, len(rows), _FRAMES_AT_ONCE):
            pooled = network.select(torch.from_numpy(every_token()[rows[start : start + _FRAMES_AT_ONCE]]))
            yield rearrange(pooled.numpy(), "row cam token d -> row (cam token) d")

    entry = encoder.entry(episodes, ("pooled", network.selection))
    if entry.missing(entry.held()):  # Else the far larger shards are not even checked.
        every_token()  # By all ranks together, before one of them takes the lock on the pooled tokens.
    return _as_column(encoder, [cached_episodes(pool_episode, entry, f"{encoder.label}, pooled", _SWITCH)], [episodes])


def _encoded_shards(encoder: TokenEncoder, episodes: list[int]) -> ShardedRows:
    """Each rank begins at a shard of its own and goes round, so it finds the others' done, or waits for their locks."""
    by_shard = defaultdict(list)
    for episode in episodes:
        by_shard[encoder.table.number_of(episode) // _EPISODES_IN_A_RUN % _SHARDS].append(episode)
    groups = list(by_shard.values())
    entries = [encoder.entry(group, ("shard", shard)) for shard, group in by_shard.items()]
    missing_rows = sum(entry.lengths[entry.missing(entry.held())].sum() for entry in entries)
    require_free_space(missing_rows * encoder.values_in_a_row * np.dtype(np.float16).itemsize, encoder.label, _SWITCH)

    # A machine's ranks spread over all shards, since the machines may not share their cache.
    count = len(entries)
    nodes = dist.get_world_size() // dist.get_local_world_size()
    first = count * (dist.get_local_rank() * nodes + dist.get_node_rank()) // dist.get_world_size()
    shards = {}
    for part in [*range(first, count), *range(first)]:
        label = encoder.label + (f", part {part + 1} of {count}" if count > 1 else "")
        shards[part] = cached_episodes(_episode_tokens(encoder, groups[part]), entries[part], label, _SWITCH)
    return _as_column(encoder, [shards[part] for part in range(count)], groups)


def _episode_tokens(encoder: TokenEncoder, episodes: list[int]) -> ComputeEpisode:
    """No block spans two episodes, so an episode's tokens are the same whichever others are encoded with it."""
    size = encoder.rows_at_once

    @lru_cache(maxsize=1)  # The cache asks twice for its first block.
    def block_at(place: int, start: int) -> NDArray:
        return encoder.encode(encoder.rows_of(episodes[place])[start : start + size])

    return lambda place: (block_at(place, start) for start in range(0, len(encoder.rows_of(episodes[place])), size))


def _as_column(encoder: TokenEncoder, shards: Sequence[Rows], groups: Sequence[Sequence[int]]) -> ShardedRows:
    held_rows = [np.concatenate([encoder.rows_of(episode) for episode in group]) for group in groups]
    return ShardedRows(shards, held_rows, int(encoder.table.lengths.sum()))
