"""Keeping the ranks of a data-parallel run in agreement."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from composer.devices import Device
from composer.utils import dist

from pfp.core.errors import PfpError

_Result = TypeVar("_Result")


def any_rank(flag: bool, device: Device) -> bool:
    if dist.get_world_size() == 1:
        return flag
    flags = device.tensor_to_device(torch.tensor([int(flag)]))
    dist.all_reduce(flags, reduce_operation="MAX")
    return bool(flags.item())


def on_rank_zero(function: Callable[[], _Result]) -> _Result:
    """Call `function` on rank 0 alone, and give every rank its result or its refusal."""
    outcome: list[Any] = [None]
    if dist.get_global_rank() == 0:
        try:
            outcome[0] = function()
        except PfpError as error:
            outcome[0] = error
    if dist.get_world_size() > 1:
        dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], PfpError):
        raise outcome[0]
    return outcome[0]
