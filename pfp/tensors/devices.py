"""Choosing the device that `device=` names, and working round what one lacks."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode

from pfp.core.errors import PfpError


def resolve_device(name: str | torch.device) -> torch.device:
    """Find the device that `name` means, and refuse one that this machine lacks.

    `auto` is CUDA, or else MPS, or else the CPU. A plain `cuda` is this rank's GPU.
    """
    name = str(name)
    if name == "auto":
        name = _best_device_type()
    if name == "cpu":  # There is no need to ask the GPU's driver.
        return torch.device(name)
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    available = _available_devices()
    if name not in available:
        raise PfpError(f"device={name} is not available. This machine has: {', '.join(available)}.")
    return torch.device(name)


def _best_device_type() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def _available_devices() -> list[str]:
    names = ["cpu"]
    names += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        names.append("mps")
    return names


def antialiasing_for(device: torch.device) -> AbstractContextManager:
    """Open a block in which antialiased resizing works, inside libraries too. torch 2.7 lacks some of it on MPS."""
    return _AntialiasingOnCpu() if device.type == "mps" else nullcontext()


class _AntialiasingOnCpu(TorchFunctionMode):
    """A mode that runs each antialiased `interpolate` of an MPS tensor on the CPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is interpolate and kwargs.get("antialias") and args[0].device.type == "mps":
            images, *other_args = args
            return func(images.cpu(), *other_args, **kwargs).to(images.device)
        return func(*args, **kwargs)
