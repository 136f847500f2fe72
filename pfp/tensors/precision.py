"""Keeping float32 where half precision or TF32 would change a result: geometry, distances, metrics and acting."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_DEVICE_TYPES = ("cpu", "cuda", "mps")


@contextmanager
def without_autocast() -> Iterator[None]:
    """Switch autocast off in a block or a decorated function, so that operations keep their inputs' type."""
    with ExitStack() as stack:
        for device_type in _DEVICE_TYPES:
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@contextmanager
def exact_float32() -> Iterator[None]:
    """Switch off autocast and the TF32 that cuDNN's convolutions use by default, so that a GPU acts as a CPU does."""
    tf32_was_allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        with without_autocast():
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = tf32_was_allowed


def has_bf16(device: torch.device) -> bool:
    """Tell whether the device computes in bf16 with instructions of its own."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def cpu_gains_from_bf16() -> bool:
    """Tell whether this CPU trains a large network faster in bf16 than in float32."""
    if torch.cpu._is_amx_tile_supported():
        # The gain on these Xeons is their matrix units', which the system may deny to a process.
        return torch.cpu._init_amx()
    return torch.cpu._is_avx512_bf16_supported()
