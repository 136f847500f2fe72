"""The columns that a model uses, checked and ready to be gathered by row."""

import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pfp.data.cache import CachedColumn, cached_column, digest_of
from pfp.data.episodes import Episodes
from pfp.errors import PfpError
from pfp.geometry.clouds import pack_valid
from pfp.spec import Spec


@dataclass
class Table:
    """All episodes' rows end to end, by column. `digests` identify each episode's values, wherever they are stored."""

    columns: dict[str, NDArray | CachedColumn]
    lengths: NDArray[np.int64]
    digests: list[str]


def load_table(episodes: Episodes, spec: Spec) -> Table:
    """Vectors are held in memory, and clouds in the cache."""
    spec.check_observations({name: column.shape for name, column in episodes.columns.items()}, str(episodes.path))
    action_shape = episodes.require(spec.action_key).shape
    if np.prod(action_shape) != spec.action_size:
        raise PfpError(
            f"{episodes.path}: {spec.action_key!r} has shape {action_shape}, expected ({spec.action_size},)."
        )

    columns: dict[str, NDArray | CachedColumn] = {}
    digests = []
    clouds = [observation.key for observation in spec.of_kind("cloud")]
    for key in dict.fromkeys([spec.action_key, *spec.keys]):
        if key in clouds:
            compute, fingerprint = partial(read_clouds, episodes, key), f"cloud {key} {episodes.stamp(key)}"
            columns[key] = cached = cached_column(compute, fingerprint, episodes.lengths.tolist(), key)
            digests.append(cached.digests)
        else:
            values = [read_vectors(episodes, key, episode) for episode in range(len(episodes))]
            columns[key] = np.concatenate(values)
            digests.append([digest_of(value) for value in values])
    joined = [hashlib.sha256("".join(parts).encode()).hexdigest() for parts in zip(*digests, strict=True)]
    return Table(columns, episodes.lengths, joined)


def read_vectors(episodes: Episodes, key: str, episode: int) -> NDArray[np.float32]:
    values = episodes.read(key, episode).astype(np.float32)
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not finite.all():
        raise episodes.fault(key, episode, f"has NaN or infinite values, first at step {np.argmin(finite)}")
    return values


def read_clouds(episodes: Episodes, key: str, episode: int) -> NDArray[np.float32]:
    clouds = pack_valid(episodes.read(key, episode)[..., :3])
    empty = np.isnan(clouds[:, 0, 0])
    if empty.any():
        raise episodes.fault(key, episode, f"has no point but padding at step {np.argmax(empty)}")
    return clouds
