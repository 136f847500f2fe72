"""Reading all of a camera's frames once, with an episode on each core.

It uses threads, since the codecs, the resizing and the hashing all release the GIL. Unlike processes, they need no
main guard in a user's script, and cannot outlive a kill.
"""

import copy
import math
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue

from numpy.typing import NDArray
from tqdm import tqdm

from pfp.core.processes import usable_cores
from pfp.core.spec import Observation
from pfp.data.cache import digest_of
from pfp.data.episodes import Episodes
from pfp.data.kinds.base import Reader
from pfp.data.kinds.image import image_reader

KeepBlock = Callable[[int, int, NDArray], None]  # Takes an episode, a step in it, and the frames from that step on.

_LONG_READ_BYTES = 2**28  # Decoding fewer takes about as long as opening the dataset again for each thread.
_MAX_THREADS = 16  # Each holds a decoder and a block of frames, so this bounds the memory.


def is_long_read(camera: Observation, n_steps: int) -> bool:
    """Tell whether decoding this many steps of a camera is worth threads, and worth announcing."""
    return n_steps * math.prod(camera.shape) >= _LONG_READ_BYTES


def count_threads(episodes: Episodes, camera: Observation, numbers: Sequence[int]) -> int:
    """Choose how many of the episodes with these numbers are decoded at once."""
    if not is_long_read(camera, int(episodes.lengths[numbers].sum())):
        return 1
    # One rank builds an entry while the others wait for it, so it takes their cores too.
    cores = usable_cores() * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(cores, len(numbers), _MAX_THREADS)


def decode_episodes(
    episodes: Episodes, camera: Observation, numbers: Sequence[int], action: str, keep: KeepBlock | None = None
) -> Generator[str, None, None]:
    """Read the episodes at these positions, each from start to end, and yield the digests of their recorded frames.

    The digests come in the order of `numbers`. Close the iterator to stop the threads.

    Args:
        action: The progress bar's first word.
        keep: Is given every block of frames, from any thread, before its episode's digest is yielded.
    """
    n_threads = count_threads(episodes, camera, numbers)
    readers: SimpleQueue[Reader] = SimpleQueue()
    for thread in range(n_threads):
        # A dataset remembers open files and its place in them, so threads cannot share one.
        readers.put(image_reader(copy.deepcopy(episodes) if thread else episodes, camera.key))
    has_ended = threading.Event()
    progress = tqdm(
        desc=f"{action} {camera.key}",
        total=int(episodes.lengths[numbers].sum()),
        unit="step",
        delay=1,
        mininterval=1,
        smoothing=0,
    )

    def blocks_of(episode: int, read: Reader) -> Iterator[NDArray]:
        for start, stop in episodes.blocks(camera.key, episode):
            if has_ended.is_set():
                raise CancelledError
            frames = read(episode, start, stop)
            if keep is not None:
                keep(episode, start, frames)
            with progress.get_lock():
                progress.update(len(frames))
            yield frames

    def decode(episode: int) -> str:
        read = readers.get()
        try:
            return digest_of(blocks_of(episode, read))
        finally:
            readers.put(read)

    with progress, ThreadPoolExecutor(n_threads) as threads:
        try:
            yield from threads.map(decode, numbers) if n_threads > 1 else map(decode, numbers)
        finally:
            has_ended.set()
