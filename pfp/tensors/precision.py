"""Keeping float32 where half precision or TF32 would change a result: geometry, distances, metrics and acting."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from pfp.tensors import tf32


@contextmanager
def without_autocast() -> Iterator[None]:
    """Switch autocast off in a block or a decorated function, so that operations keep their inputs' type."""
    with _autocast_off("cpu"), _autocast_off("cuda"), _autocast_off("mps"):  # torch.compile cannot trace an ExitStack.
        yield


def _autocast_off(device_type: str) -> AbstractContextManager:
    return torch.autocast(device_type, enabled=False) if torch.is_autocast_enabled(device_type) else nullcontext()


@contextmanager
def exact_float32() -> Iterator[None]:
    """Switch off autocast and the TF32 that cuDNN's convolutions use by default, so that a GPU acts as a CPU does."""
    with tf32.IN_CONVOLUTIONS.held(False), without_autocast():
        yield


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
