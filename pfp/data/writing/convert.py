"""Copying episodes into a zarr replay buffer, a block of steps at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.core.errors import PfpError
from pfp.data.episodes import Episodes
from pfp.data.writing.writer import ZarrWriter


def to_zarr(episodes: Episodes, columns: Sequence[str], path: Path) -> None:
    """Write `columns` to a new replay buffer at `path`, with every value as it is stored and every attribute."""
    with ZarrWriter.create(path, copied_metadata(episodes)).buffering() as writer:
        for episode in with_progress(episodes):
            for name in columns:
                for start, stop in episodes.blocks(name, episode):
                    block = episodes.read(name, episode, start, stop)
                    require_lossless(episodes, name, episode, block, episodes.columns[name].dtype)
                    writer.append(name, decode_text(block))
            writer.end_episode(int(episodes.lengths[episode]))

    attributes = [episodes.episode_metadata(episode) for episode in range(len(episodes))]
    if any(attributes):
        writer.describe_episodes(attributes)


def with_progress(episodes: Episodes) -> Iterable[int]:
    return tqdm(range(len(episodes)), desc="Converting", unit="episode", delay=1)


def copied_metadata(episodes: Episodes) -> dict[str, Any]:
    """Return the dataset's metadata, without pfp's notes on the source file itself."""
    return {key: value for key, value in episodes.metadata.items() if not key.startswith("pfp_")}


def decode_text(block: NDArray) -> NDArray:
    """Turn text into Python strings, which both formats can hold at any length. Numbers pass unchanged."""
    if block.dtype.kind in "fiub":
        return block
    texts = [element.decode() if isinstance(element, bytes) else element for element in block.ravel().tolist()]
    for text in texts:
        if not isinstance(text, str):
            raise PfpError(f"A column holds {text!r:.60}, which is neither a number nor text. Leave it out with keep=.")
    return np.array(texts, dtype=object).reshape(block.shape)


def read_without_blank_end(episodes: Episodes, episode: int, start: int, stop: int) -> NDArray:
    """Read actions, with the one before it in place of an episode's last action if that is NaN."""
    actions = episodes.read("action", episode, start, stop)
    length = episodes.lengths[episode]
    if stop == length and length > 1 and np.isnan(actions[-1]).all():
        actions[-1] = episodes.read("action", episode, stop - 2, stop - 1)[0]
    return actions


def require_lossless(episodes: Episodes, name: str, episode: int, block: NDArray, dtype: np.dtype) -> None:
    """Refuse fractions in a column that began with whole numbers, since a copy gives the whole column one type."""
    if dtype.kind in "iub" and block.dtype != dtype and not np.array_equal(block, np.nan_to_num(block).astype(dtype)):
        raise episodes.fault(name, episode, f"holds {block.dtype} values that the first episode's {dtype} cannot hold")
