"""Keeping float32 where half precision or TF32 would change a result: geometry, distances, metrics and acting."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_DEVICE_TYPES = ("cpu", "cuda", "mps")


@contextmanager
def without_autocast() -> Iterator[None]:
    """Operations keep their inputs' type in this block, or in the function that it decorates."""
    with ExitStack() as stack:
        for device_type in _DEVICE_TYPES:
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@contextmanager
def exact_float32() -> Iterator[None]:
    """Also without the TF32 that cuDNN's convolutions use by default, so that a GPU acts as a CPU does."""
    was_allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        with without_autocast():
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = was_allowed
