"""PyTorch's tracing exporter, with what it lacks for pfp's policies."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode

from pfp.core.errors import PfpError

OPSET = 18  # exported_guard.py gives reductions their axes as an input, as this one does.

_KERNELS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def _interpolate(images: Tensor, size: Any = None, **options: Any) -> Tensor:
    """Write an antialiased `interpolate` of (b, c, h, w) images as two products with constant matrices.

    ONNX's Resize can antialias too, but TensorRT ignores or refuses that attribute.
    """
    if not options.get("antialias"):
        return interpolate(images, size, **options)
    if size is None or options.get("align_corners"):
        raise PfpError("An antialiased `interpolate` can be exported only with `size`, and without `align_corners`.")
    height, width = size if isinstance(size, Sequence) else (size, size)
    rows = _resampling_matrix(int(images.shape[-2]), int(height), options["mode"])
    columns = _resampling_matrix(int(images.shape[-1]), int(width), options["mode"])
    return images.new_tensor(rows) @ (images @ images.new_tensor(columns.T))


def _resampling_matrix(pixels: int, resized: int, mode: str) -> NDArray[np.float32]:
    """Return the (resized, pixels) weights of one axis. PyTorch's antialiasing is Pillow's."""
    identity = Image.fromarray(np.eye(pixels, dtype=np.float32))
    return np.array(identity.resize((pixels, resized), _KERNELS[mode]))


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
    interpolate: _interpolate,
    Tensor.unflatten: _unflatten,
    Tensor.movedim: _movedim,
    Tensor.mT.__get__: lambda tensor: tensor.transpose(-1, -2),  # type: ignore[attr-defined]
    torch.hypot: lambda x, y: (x**2 + y**2).sqrt(),
    torch.expm1: lambda x: x.exp() - 1,
    torch.deg2rad: lambda angles: angles * (math.pi / 180),
    torch.rad2deg: lambda angles: angles * (180 / math.pi),
}


class ExportableFunctions(TorchFunctionMode):
    """A context in which the functions that the exporter gets wrong are replaced by equivalent ones."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        function = _REPLACEMENTS.get(func, func)
        return function(*args, **(kwargs or {}))


@contextmanager
def _plain_attention() -> Iterator[None]:
    """Keep attention to the operators that the exporter has."""
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # Its fused kernel has no counterpart in ONNX.
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


class _Exportable(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> Tensor:
        with ExportableFunctions():
            return self.module(*inputs)


def trace(module: nn.Module, inputs: Mapping[str, Tensor], output_name: str) -> onnx.ModelProto:
    """Turn a module into a graph whose inputs have a first axis of any size. The caller must check it."""
    buffer = io.BytesIO()
    # The tracer warns of every size that becomes a constant. Only running the graph tells whether one matters.
    with _plain_attention(), warnings.catch_warnings(action="ignore"):
        try:
            torch.onnx.export(
                _Exportable(module).eval(),
                tuple(inputs.values()),
                buffer,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=[output_name],
                dynamic_axes={name: {0: "batch"} for name in [*inputs, output_name]},
                opset_version=OPSET,
                dynamo=False,  # The tracing exporter, for which this module is written.
            )
        except torch.onnx.errors.OnnxExporterError as error:
            raise PfpError(f"This policy cannot be written as ONNX: {str(error).splitlines()[0]}") from error
    return onnx.load_from_string(buffer.getvalue())
