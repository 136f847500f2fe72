"""Choosing the device that `device=` names, and working round what one lacks."""

import errno
import os
import socket
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from typing import Any

import torch
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode

from pfp.core.errors import PfpError


def resolve_device(name: str | torch.device) -> torch.device:
    """Find the device that `name` means, and refuse one that this machine lacks.

    `auto` is CUDA, or else MPS, or else the CPU. A plain `cuda` is this rank's GPU: that of its local rank, or the
    only one that it sees, as under Slurm's `--gpus-per-task=1`.
    """
    name = str(name)
    if name == "auto":
        name = _best_device_type()
    if name == "cpu":  # There is no need to ask the GPU's driver.
        return torch.device(name)
    if name == "cuda":
        index = 0 if torch.cuda.device_count() == 1 else os.environ.get("LOCAL_RANK", 0)
        name = f"cuda:{index}"
    available = _available_devices()
    if name not in available:
        raise PfpError(f"device={name} is not available. This machine has: {', '.join(available)}.")
    return torch.device(name)


def require_own_gpu(device: torch.device) -> None:
    """Refuse a rank whose only visible GPU another rank of its run has taken.

    Each calls that GPU `cuda:0`, so only its UUID tells. NCCL would find out later, and not say what to change.
    """
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if device.type != "cuda" or local_ranks == 1 or torch.cuda.device_count() > 1:
        return
    uuid = torch.cuda.get_device_properties(device).uuid
    try:
        _claim(f"pfp-{os.environ.get('MASTER_PORT')}-{uuid}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise PfpError(
            f"This machine runs {local_ranks} ranks, and two of them see only the same GPU, {uuid}. Start one rank "
            "for each GPU, or set device=cpu."
        ) from None


@cache
def _claim(name: str) -> socket.socket:
    """Hold a name in Linux's abstract socket namespace until the process ends. Unlike a lock, it leaves no file."""
    with ExitStack() as on_failure:
        claim = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        claim.bind(f"\0{name}")
        on_failure.pop_all()
    return claim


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
