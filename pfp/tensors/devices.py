"""Choosing the device that `device=` names, and working round what one lacks."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode

from pfp.core.errors import PfpError


def resolve_device(name: str | torch.device) -> torch.device:
    """`auto` is CUDA, then MPS, then the CPU. A plain `cuda` is this rank's GPU."""
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    available = ["cpu", *(f"cuda:{index}" for index in range(0 if name == "cpu" else torch.cuda.device_count()))]
    available += ["mps"] if torch.backends.mps.is_available() else []
    if name not in available:
        raise PfpError(f"device={name} is not available. This machine has: {', '.join(available)}.")
    return torch.device(name)


class _AntialiasingOnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is interpolate and kwargs.get("antialias") and args[0].device.type == "mps":
            return func(args[0].cpu(), *args[1:], **kwargs).to(args[0].device)
        return func(*args, **kwargs)


def antialiasing_for(device: torch.device) -> AbstractContextManager:
    """A block in which antialiased resizing works, a library's own included. torch 2.7 lacks some of it on MPS."""
    return _AntialiasingOnCpu() if device.type == "mps" else nullcontext()
