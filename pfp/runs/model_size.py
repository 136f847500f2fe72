"""Refusing a model that is too large, before its weights fill the memory."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any_only, tree_map_only

from pfp.core import limits
from pfp.core.errors import PfpError
from pfp.core.memory import usable_megabytes

_SMALL_MODEL = 2**26  # Values. A constructor that allocates fewer runs only once.
_SMALL_TENSOR = 2**14  # Values. In a dry run these stay real, since a constructor may read them, as it does a schedule.
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)


class _TooLarge(PfpError):
    pass


class _NotSmall(BaseException):
    """No `Exception`, which a constructor might catch."""


def build_within_limits(build: Callable[[], nn.Module]) -> Any:
    """Return `build()`. A large model is first built without storage, to count it. Its random draws stay the same."""
    rng_state = torch.get_rng_state()
    with suppress(_NotSmall), _WhileSmall(), _counting():
        return build()

    with warnings.catch_warnings(action="ignore"), _DryRun() as dry_run, _counting() as count:
        try:
            build()
        except _TooLarge:
            raise
        except Exception:  # It needs its weights' values, or has a fault that it will now raise again.
            pass
    _require_memory(count.total, min(count.n_bytes, dry_run.spared_bytes))
    torch.set_rng_state(rng_state)
    with _counting():
        return build()


def _values_allocated_by(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> int:
    """Count the values that a call would newly put in this machine's memory."""
    if function is Tensor.clone:  # As in a deep copy of a layer.
        return args[0].numel() if args[0].is_cpu else 0
    if function not in _FACTORIES or torch.device(kwargs.get("device") or torch.get_default_device()).type != "cpu":
        return 0
    size = kwargs.get("size", args[0] if args and isinstance(args[0], Sequence) else args)
    return math.prod(size)


class _WhileSmall(TorchFunctionMode):
    """Raises `_NotSmall` in place of the allocation that would pass `_SMALL_MODEL`."""

    allocated = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.allocated += _values_allocated_by(func, args, kwargs or {})
        if self.allocated > _SMALL_MODEL:
            raise _NotSmall
        return func(*args, **(kwargs or {}))


class _DryRun(TorchFunctionMode):
    """Makes large tensors, and all that is computed from them, on the meta device: with a shape and no storage."""

    spared_bytes = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if tree_any_only(Tensor, lambda tensor: tensor.is_meta, (args, kwargs)):
            args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
        if _values_allocated_by(func, args, kwargs) <= _SMALL_TENSOR:
            return func(*args, **kwargs)
        tensor = args[0].to("meta") if func is Tensor.clone else func(*args, **{**kwargs, "device": "meta"})
        self.spared_bytes += tensor.nbytes
        return tensor


class _Count:
    """The parameters that have been registered. A tied one counts once, and one that was replaced no longer."""

    def __init__(self) -> None:
        self.total = 0
        self.n_bytes = 0
        self._by_id: dict[int, Tensor] = {}

    def add_parameter(self, module: nn.Module, name: str, parameter: Tensor) -> None:
        replaced = self._by_id.pop(id(module._parameters.get(name)), None)
        if replaced is not None:
            self.total -= replaced.numel()
            self.n_bytes -= replaced.nbytes
        self._add(parameter)

    def add_module(self, module: nn.Module, name: str, submodule: nn.Module | None) -> None:
        """A deep copy registers no parameter."""
        for parameter in submodule.parameters() if submodule is not None else ():
            self._add(parameter)

    def _add(self, parameter: Tensor) -> None:
        if id(parameter) in self._by_id or nn.parameter.is_lazy(parameter):
            return
        self._by_id[id(parameter)] = parameter
        self.total += parameter.numel()
        self.n_bytes += parameter.nbytes
        if parameter.numel() > limits.PARAMETERS_A_TENSOR or self.total > limits.PARAMETERS:
            raise _TooLarge(
                f"The model is past pfp's limit of {limits.PARAMETERS:,} parameters, or {limits.PARAMETERS_A_TENSOR:,} "
                f"in one tensor: it has at least {self.total:,}, and {parameter.numel():,}. Lower its widths or layers."
            )


@contextmanager
def _counting() -> Iterator[_Count]:
    count = _Count()
    with (
        register_module_parameter_registration_hook(count.add_parameter),
        register_module_module_registration_hook(count.add_module),
    ):
        yield count


def _require_memory(n_parameters: int, n_bytes: int) -> None:
    memory = usable_megabytes() * 2**20
    if n_bytes > memory:
        raise PfpError(
            f"The model's {n_parameters:,} parameters alone take {n_bytes / 1e9:.1f} GB, and this process has "
            f"{memory / 1e9:.1f} GB of memory. Lower its widths or layers, or use a larger machine."
        )
