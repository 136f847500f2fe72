"""Composer's object for a torch device."""

from typing import Any

import torch
from composer.devices import Device, DeviceCPU, DeviceGPU, DeviceMPS
from torch import Tensor


class _GPU(DeviceGPU):
    """Composer's own constructor sets TF32 for the whole process, for good. `MixedPrecision` sets it for each step."""

    def __init__(self, device: torch.device) -> None:
        self._gpu = device
        torch.cuda.set_device(device)

    def module_to_device(self, module: Any) -> Any:
        return module.to(self._gpu)

    def tensor_to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._gpu, non_blocking=True)


def composer_device_for(device: torch.device) -> Device:
    if device.type == "cuda":
        return _GPU(device)
    return DeviceMPS() if device.type == "mps" else DeviceCPU()
