"""What PyTorch's tracing exporter lacks for pfp's policies."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

OPSET = 18  # The first whose Resize can antialias.


def _antialiased(mode: str, graph: Any, images: Any, size: Any, *_: Any) -> Any:
    absent = graph.op("prim::Constant")
    absent.setType(torch._C.OptionalType.ofTensor())
    options = {"antialias_i": 1, "axes_i": [2, 3], "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
    return graph.op("Resize", images, absent, absent, size, mode_s=mode, **options)


_OPERATORS = {
    "aten::_upsample_bilinear2d_aa": partial(_antialiased, "linear"),
    "aten::_upsample_bicubic2d_aa": partial(_antialiased, "cubic"),
}


def _unflatten(values: Tensor, dim: int, sizes: Sequence[Any]) -> Tensor:
    dim %= values.ndim
    return values.reshape(*values.shape[:dim], *sizes, *values.shape[dim + 1 :])


def _movedim(values: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(values.ndim))
    order.insert(destination % values.ndim, order.pop(source))
    return values.permute(order)


# The exporter lacks these, or fixes the batch size in them, or gets their negative axes wrong.
_REWRITTEN: dict[Any, Callable[..., Tensor]] = {
    Tensor.unflatten: _unflatten,
    Tensor.movedim: _movedim,
    Tensor.mT.__get__: lambda values: values.transpose(-1, -2),  # type: ignore[attr-defined]
    torch.hypot: lambda first, second: (first**2 + second**2).sqrt(),
    torch.deg2rad: lambda angles: angles * (math.pi / 180),
    torch.rad2deg: lambda angles: angles * (180 / math.pi),
}


class Rewriting(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REWRITTEN.get(func, func)(*args, **(kwargs or {}))


@contextmanager
def exportable() -> Iterator[None]:
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # Its fused kernel has no counterpart.
    for name, symbolic in _OPERATORS.items():
        torch.onnx.register_custom_op_symbolic(name, symbolic, OPSET)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
        for name in _OPERATORS:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)
