"""Keeping float32 where half precision or TF32 would change a result: geometry, distances, metrics and acting."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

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


def avoid_strides_over_one_column(model: nn.Module) -> None:
    """On a CPU in bf16, torch gives a strided convolution garbage gradients if its input is one column wide.

    A short chunk in a U-Net or a small image in a ResNet ends so. With a stride of 1, that one output is the same.
    """

    def choose_stride(layer: Any, inputs: tuple[Tensor], stride: tuple[int, ...]) -> None:
        layer.stride = (*stride[:-1], 1) if inputs[0].shape[-1] == 1 else stride

    for layer in model.modules():
        if not isinstance(layer, nn.Conv1d | nn.Conv2d):
            continue
        if layer.stride[-1] > 1 and layer.padding[-1] == (layer.kernel_size[-1] - 1) / 2:
            layer.register_forward_pre_hook(partial(choose_stride, stride=layer.stride))
