"""Linear layers by oneDNN, which on AMD's processors takes half the time of MKL, torch's default in fp32."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


@contextmanager
def onednn_linears(modules: Iterable[nn.Module]) -> Iterator[None]:
    """In this block, the plain linear layers among `modules` use oneDNN on an x86 CPU, if they need no gradient."""
    is_offered = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    layers = [module for module in modules if is_offered and type(module) is nn.Linear and module.weight.is_cpu]
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    if torch.is_grad_enabled() or not (inputs.dtype == layer.weight.dtype == torch.float32 and inputs.numel()):
        return linear(inputs, layer.weight, layer.bias)
    # The operator that torch.compile emits. The public to_mkldnn() loses half of the gain in copies.
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")
