"""A second device for machines that have none, so that a tensor in the wrong place fails a test anywhere.

It passes for Apple's MPS, the strictest of the real ones. Its tensors live on the CPU, and it keeps a list of their
storages. It says nothing of kernels, rounding, memory or speed.
"""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from pfp.tensors import cuda_graphs, devices

_DEVICE = torch.device("mps")
# A real device lets these take a tensor from each side too.
_ACROSS_DEVICES = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "_parse_to")
_INDEXING = ("__getitem__", "__setitem__")
# These need a tensor's values on the host, or to know how many results there are.
_READING_BACK = ("item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "nonzero", "unique")
_waits: list[str] = []  # Each `file:line` at which a real device would have been waited for.


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [] if value.is_meta else [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for item in value for tensor in _tensors_in(item)] if isinstance(value, list | tuple) else []


def _note_wait() -> None:
    inside = (str(Path(torch.__file__).parent), __file__)
    caller = next(frame for frame in reversed(traceback.extract_stack()) if not frame.filename.startswith(inside))
    if caller.filename != devices.__file__:  # Its detour for what MPS lacks is not taken on CUDA.
        _waits.append(f"{caller.filename}:{caller.lineno}")


class _PretendDevice(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._storages = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in _ACROSS_DEVICES:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "type_as"):
            return self._moved(name, args, kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            return self._created(func, args, kwargs)
        if not any(map(self._holds, _tensors_in([args, kwargs]))):
            return func(*args, **kwargs)
        self._refuse_what_a_device_would(name, args, kwargs)
        if name in (*_READING_BACK, "new_tensor") or (name in _INDEXING and self._waits_for_index(name, args[1])):
            _note_wait()
        return self._place(func(*args, **kwargs))

    def _waits_for_index(self, name: str, index: Any) -> bool:
        """A list or a CPU's tensor has to be copied over, and a mask has to be counted."""
        for piece in index if isinstance(index, tuple) else [index]:
            if isinstance(piece, list) or (isinstance(piece, Tensor) and not self._holds(piece)):
                return True
            if isinstance(piece, Tensor) and name == "__getitem__" and (piece.dtype == torch.bool or piece.ndim == 0):
                return True
        return False

    def _holds(self, tensor: Tensor) -> bool:
        return not tensor.is_meta and tensor.untyped_storage() in self._storages

    def _place(self, result: Any) -> Any:
        for tensor in _tensors_in(result):
            if tensor.dtype == torch.float64:
                raise TypeError("The second device has no float64.")
            self._storages[tensor.untyped_storage()] = None
        return result

    def _attribute(self, getter: Any, tensor: Tensor) -> Any:
        if not self._holds(tensor):
            return getter(tensor)
        answers = {"device": _DEVICE, "is_mps": True, "is_cpu": False}
        name = getattr(getter.__self__, "__name__", "")
        return answers[name] if name in answers else self._place(getter(tensor))  # Autograd's gradients come this way.

    def _moved(self, name: str, args: Any, kwargs: Any) -> Tensor:
        tensor, *rest = args
        options = [*rest, *kwargs.values()]
        goes_there = name != "cpu" and self._holds(tensor)
        dtype = tensor.dtype
        for option in options:
            if isinstance(option, Tensor):
                goes_there = self._holds(option)
                dtype = option.dtype
            elif isinstance(option, torch.dtype):
                dtype = option
            elif isinstance(option, str | torch.device):
                if torch.device(option).type == "meta":
                    return tensor.to(*rest, **kwargs)
                goes_there = torch.device(option).type == "mps"
        if goes_there != self._holds(tensor) and not kwargs.get("non_blocking"):
            _note_wait()
        result = tensor.to(
            dtype=dtype,
            copy=kwargs.get("copy", False) or goes_there != self._holds(tensor),
            memory_format=kwargs.get("memory_format", torch.preserve_format),
        )
        return self._place(result) if goes_there else result

    def _created(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        goes_there = torch.device(kwargs["device"]).type == "mps"
        result = func(*args, **{**kwargs, "device": "cpu"})
        if goes_there and func in (torch.tensor, torch.as_tensor, torch.asarray) and not self._holds(result):
            _note_wait()
        if func in (torch.as_tensor, torch.asarray) and self._holds(result) != goes_there:
            result = result.clone()  # It may be the argument itself.
        return self._place(result) if goes_there else result

    def _refuse_what_a_device_would(self, name: str, args: Any, kwargs: Any) -> None:
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the second device cannot become a NumPy array. Call .cpu() first.")
        if name == "interpolate" and kwargs.get("antialias"):
            raise NotImplementedError("The second device has no antialiased resizing.")
        operands = [args[0], *args[2:]] if name in _INDEXING and self._holds(args[0]) else [args, kwargs]
        if any(tensor.ndim > 0 and not self._holds(tensor) for tensor in _tensors_in(operands)):
            raise RuntimeError(f"{name} was given tensors on the CPU and on the second device.")


@contextmanager
def pretend_device() -> Iterator[str]:
    """A block in which `device=mps` exists. Yields that name."""
    with ExitStack() as stack:
        for question in ("is_available", "is_built"):
            stack.enter_context(mock.patch.object(torch.backends.mps, question, lambda: True))
        # It draws from the CPU's generator.
        stack.enter_context(mock.patch.object(torch.mps, "manual_seed", lambda seed: None))
        stack.enter_context(mock.patch.object(torch.mps, "get_rng_state", lambda device=None: torch.zeros(0)))
        stack.enter_context(mock.patch.object(torch.mps, "set_rng_state", lambda state, device=None: None))
        stack.enter_context(_PretendDevice())
        yield "mps"


@contextmanager
def second_device() -> Iterator[str]:
    """Yields the name of the real device that PFP_TEST_DEVICE chooses (auto, cuda or mps), or else a pretend one's."""
    if name := os.environ.get("PFP_TEST_DEVICE"):
        device = devices.resolve_device(name)
        if device.type == "cpu":
            pytest.skip("no CUDA or MPS device")
        yield device.type
    else:
        with pretend_device() as name:
            yield name


@contextmanager
def finding_waits(device: str) -> Iterator[list[str]]:
    """Yield a list that afterwards holds each `file:line` at which the block has waited for `second_device`'s."""
    if device == "cuda":
        with cuda_graphs.finding_waits() as places:
            yield places
        return
    if os.environ.get("PFP_TEST_DEVICE"):
        pytest.skip("only CUDA says when it is waited for")
    places = []
    _waits.clear()
    yield places
    places += _waits
