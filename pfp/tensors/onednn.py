"""Matrix products by oneDNN, which on AMD's processors takes half the time of MKL, torch's default in fp32."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# Smaller products gain less than the call costs.
_LEAST_MULTIPLICATIONS = 2**20
_LEAST_MULTIPLICATIONS_WITH_GRADIENTS = 2**23


@cache
def is_faster() -> bool:
    """MKL uses AVX-512 only on Intel's processors, and oneDNN on any that has it."""
    is_offered = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    processors = Path("/proc/cpuinfo")
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_offered and has_avx512 and processors.exists() and "AuthenticAMD" in processors.read_text()


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias` for float32 matrices on the CPU, without gradients."""
    if not (is_faster() and left.numel() * right.shape[1] >= _LEAST_MULTIPLICATIONS):
        return left @ right if bias is None else torch.addmm(bias, left, right)
    # The operator that torch.compile emits. The public to_mkldnn() loses half of the gain in copies.
    # It reads a matrix or its transpose in place, and takes a slow path for any other strides.
    weight = right.T if right.is_contiguous() else right.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return product(rows, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        gradient = gradient.contiguous()
        of_weight = None
        if for_weight:  # In the weight's own order in memory, which spares a transposing copy.
            of_weight = linear(gradient.T, rows.T) if weight.is_contiguous() else linear(rows.T, gradient.T).T
        return linear(gradient, weight.T) if for_rows else None, of_weight, gradient.sum(0) if for_bias else None


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's `linear`, with each large product of both passes by `product`."""
    multiplications = inputs.numel() * len(weight)
    needs_gradients = torch.is_grad_enabled()
    least = _LEAST_MULTIPLICATIONS_WITH_GRADIENTS if needs_gradients else _LEAST_MULTIPLICATIONS
    if multiplications < least or not in_float32_on_cpu(inputs, weight):
        return nn.functional.linear(inputs, weight, bias)
    rows = inputs.reshape(-1, inputs.shape[-1])
    outputs = _Linear.apply(rows, weight, bias) if needs_gradients else product(rows, weight.T, bias)
    return outputs.view(*inputs.shape[:-1], -1)


def in_float32_on_cpu(inputs: Tensor, weight: Tensor) -> bool:
    return inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
