"""Giving one module other methods for a while, with no change to its class, its tensors' names or its checkpoints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def standing_in(module: nn.Module, **methods: Callable) -> Iterator[None]:
    attributes = vars(module)
    replaced = {name: attributes[name] for name in methods if name in attributes}
    attributes.update(methods)
    try:
        yield
    finally:
        for name in methods:
            del attributes[name]
        attributes.update(replaced)
