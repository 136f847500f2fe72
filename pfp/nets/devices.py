"""Choosing the device that `device=` names."""

import os

import torch

from pfp.errors import PfpError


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
