"""Using a CPU's cores for whole pieces of work, and not within each operation.

Torch's own threads wait for each other after every operation, by spinning. When another job takes one of their cores,
a network of small operations then runs many times slower than on one thread.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Workers:
    """`map` is like the built-in one, and works on `count` items at once. Grad mode does not reach its threads."""

    count: int = 1
    map: Callable[..., Iterator[Any]] = map


@contextmanager
def workers_for(device: torch.device) -> Iterator[Workers]:
    """On a CPU, run each operation in this block on one thread, and yield as many workers as torch had threads."""
    threads = torch.get_num_threads()
    if device.type != "cpu" or threads == 1:
        yield Workers()
        return
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads) as pool:
            yield Workers(threads, pool.map)
    finally:
        torch.set_num_threads(threads)
