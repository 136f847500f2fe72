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


def _antialiased_resize(mode: str, graph: Any, images: Any, size: Any, *_: Any) -> Any:
    """Write an antialiased `interpolate` of (b, c, h, w) images as ONNX's Resize, with PyTorch's kernel."""
    absent = graph.op("prim::Constant")
    absent.setType(torch._C.OptionalType.ofTensor())
    options = {"antialias_i": 1, "axes_i": [2, 3], "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
    return graph.op("Resize", images, absent, absent, size, mode_s=mode, **options)


_MISSING_OPERATORS = {
    "aten::_upsample_bilinear2d_aa": partial(_antialiased_resize, "linear"),
    "aten::_upsample_bicubic2d_aa": partial(_antialiased_resize, "cubic"),
}


def _unflatten(tensor: Tensor, dim: int, sizes: Sequence[Any]) -> Tensor:
    dim %= tensor.ndim
    return tensor.reshape(*tensor.shape[:dim], *sizes, *tensor.shape[dim + 1 :])


def _movedim(tensor: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(tensor.ndim))
    moved_axis = order.pop(source)
    order.insert(destination % tensor.ndim, moved_axis)
    return tensor.permute(order)


# The exporter lacks these, or fixes the batch size in them, or gets their negative axes wrong.
_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    Tensor.unflatten: _unflatten,
    Tensor.movedim: _movedim,
    Tensor.mT.__get__: lambda tensor: tensor.transpose(-1, -2),  # type: ignore[attr-defined]
    torch.hypot: lambda x, y: (x**2 + y**2).sqrt(),
    torch.deg2rad: lambda angles: angles * (math.pi / 180),
    torch.rad2deg: lambda angles: angles * (180 / math.pi),
}


class ExportableFunctions(TorchFunctionMode):
    """A context in which the functions that the exporter gets wrong are replaced by equivalent ones."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        function = _REPLACEMENTS.get(func, func)
        return function(*args, **(kwargs or {}))


@contextmanager
def exportable_operators() -> Iterator[None]:
    """Teach the exporter the operators that it lacks, and keep attention to those that it has."""
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # Its fused kernel has no counterpart in ONNX.
    for name, symbolic in _MISSING_OPERATORS.items():
        torch.onnx.register_custom_op_symbolic(name, symbolic, OPSET)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        for name in _MISSING_OPERATORS:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)
