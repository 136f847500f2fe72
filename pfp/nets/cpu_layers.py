"""Faster ways for a CPU to compute torch's own layers in float32, in any network.

The results are torch's up to rounding, except that dropout draws other masks.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from pfp.nets.dropout import drop
from pfp.tensors import onednn, winograd
from pfp.tensors.stand_ins import standing_in

_WIDEST_UNFOLDED_MAP = 6
_LEAST_UNFOLDED_VALUES = 2**18  # With fewer, reordering the weights costs more than is saved.


def layers_to_speed_up(modules: Iterable[nn.Module]) -> list[nn.Module]:
    return [module for module in modules if _faster_forward(module)]


@contextmanager
def faster_on_cpu(modules: Iterable[nn.Module]) -> Iterator[None]:
    """In this block, those of `modules` that have a faster way take it."""
    with ExitStack() as entered:
        for module in modules:
            if forward := _faster_forward(module):
                entered.enter_context(standing_in(module, forward=partial(forward, module)))
        yield


def _faster_forward(module: nn.Module) -> Callable[..., Any] | None:
    if "forward" in vars(module):  # It is not the class's, as in a subclass.
        return None
    if type(module) is nn.Linear and onednn.is_faster():
        return _linear
    if type(module) is nn.MultiheadAttention and _is_plain_attention(module):
        return _attention
    if type(module) is nn.Conv2d and _is_plain_3x3(module):
        return _convolution
    if type(module) is nn.Dropout and not module.inplace:
        return _dropout
    return _frozen_norm if type(module) is FrozenBatchNorm2d else None


def _dropout(layer: nn.Dropout, input: Tensor) -> Tensor:
    return drop(input, layer.p, layer.training)


def _frozen_norm(layer: FrozenBatchNorm2d, x: Tensor) -> Tensor:
    """torchvision's takes two passes over the maps."""
    scale = layer.weight * (layer.running_var + layer.eps).rsqrt()
    shift = layer.bias - layer.running_mean * scale
    return torch.addcmul(shift[:, None, None], x, scale[:, None, None])


def _is_plain_3x3(layer: nn.Conv2d) -> bool:
    has_plain_window = layer.kernel_size == (3, 3) and layer.padding == layer.dilation == (1, 1)
    return has_plain_window and layer.groups == 1 and layer.padding_mode == "zeros" and layer.bias is None


def _convolution(layer: nn.Conv2d, input: Tensor) -> Tensor:
    if input.dim() == 4 and onednn.in_float32_on_cpu(input, layer.weight):
        if layer.stride == (1, 1) and (tile := winograd.fastest_tile(input.shape, layer.out_channels)):
            return winograd.convolve(input, layer.weight, tile)
        is_small = input.shape[-1] <= _WIDEST_UNFOLDED_MAP and input.numel() >= _LEAST_UNFOLDED_VALUES
        if layer.stride == (2, 2) and is_small:
            return _convolve_unfolded(input, layer.weight)
    return nn.Conv2d.forward(layer, input)


def _convolve_unfolded(maps: Tensor, weight: Tensor) -> Tensor:
    """Convolve with a stride of 2 as one matrix product. oneDNN's kernel runs along rows, and is slow on short ones."""
    padded = nn.functional.pad(rearrange(maps, "b c h w -> b h w c"), (0, 0, 1, 1, 1, 1))
    cells = torch.arange(padded.shape[1] * padded.shape[2]).view(padded.shape[1:3])
    windows = cells.unfold(0, 3, 2).unfold(1, 3, 2)
    patches = padded.flatten(1, 2).index_select(1, windows.flatten()).view(len(maps), *windows.shape[:2], -1)
    outputs = onednn.linear(patches, rearrange(weight, "o c h w -> o (h w c)"))
    return rearrange(outputs, "b h w o -> b o h w")


def _linear(layer: nn.Linear, input: Tensor) -> Tensor:
    return onednn.linear(input, layer.weight, layer.bias)


def _is_plain_attention(layer: nn.MultiheadAttention) -> bool:
    has_one_projection = layer.in_proj_weight is not None and layer.in_proj_bias is not None
    return has_one_projection and layer.bias_k is None and not (layer.add_zero_attn or layer.batch_first)


def _attention(
    layer: nn.MultiheadAttention,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    *other_arguments: Any,
    **other_keywords: Any,
) -> tuple[Tensor, Tensor | None]:
    """Attend among (token, b, d) tensors. Torch projects inside one function, where no layer can be stood in for."""
    has_plain_mask = key_padding_mask is None or key_padding_mask.dtype == torch.bool
    if other_arguments or other_keywords or query.dim() != 3 or not has_plain_mask:
        return type(layer).forward(layer, query, key, value, key_padding_mask, *other_arguments, **other_keywords)

    projections = zip((query, key, value), layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3), strict=True)
    queries, keys, values = (
        rearrange(onednn.linear(*projection), "token b (head d) -> b head token d", head=layer.num_heads)
        for projection in projections
    )
    scores = (queries / math.sqrt(layer.head_dim)) @ keys.mT
    if key_padding_mask is not None:
        scores = scores + torch.where(key_padding_mask, -math.inf, 0.0).to(scores.dtype)[:, None, None]
    weights = drop(scores.softmax(dim=-1), layer.dropout, layer.training)
    mixed = rearrange(weights @ values, "b head token d -> token b (head d)")
    return onednn.linear(mixed, layer.out_proj.weight, layer.out_proj.bias), weights.mean(dim=1)
