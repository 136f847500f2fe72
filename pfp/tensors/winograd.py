"""3 x 3 convolutions of small maps by Winograd's minimal filtering (Lavin and Gray, 2016), as cuDNN does on a GPU.

A tile of outputs is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A, which takes a third to a fifth of the multiplications. Here each
transform is one matrix product over a whole map, which is cheap only while that has far fewer cells than channels.
"""

import math
from functools import cache

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from pfp.tensors.onednn import linear

KERNEL = 3
# By a tile's side, where its polynomials are evaluated, besides infinity. With the largest, which is NNPACK's, rounding
# errors are below 1e-5 of the outputs' norm.
_POINTS = {3: (0, 1, -1, 2), 4: (0, 1, -1, 2, -0.5), 6: (0, 1, -1, 2, -0.5, 0.5, -2)}
# What else a step spends, in multiplications that take as long. They are fitted to timings of a ResNet's layers.
_COST_OF_A_TRANSFORMED_VALUE = 230
_COST_OF_A_TRANSFORMED_WEIGHT = 300
_COST_OF_A_POINTS_CALLS = 6_000_000
_LARGEST_SHARE_OF_THE_DIRECT_COST = 0.8
_PASSES = 3  # Forward, and backward for the inputs and for the weights.

Tile = tuple[int, int]


@cache
def fastest_tile(shape: tuple[int, ...], out_channels: int) -> Tile | None:
    """Return the tile that trains fastest on (b, c, h, w) maps, or None if none clearly beats a direct convolution."""
    batch, channels, height, width = shape
    pairs = channels * out_channels

    def cost(tile: Tile) -> int:
        points = math.prod(side + KERNEL - 1 for side in tile)
        tiles = batch * math.ceil(height / tile[0]) * math.ceil(width / tile[1])
        transforms = (channels + out_channels) * (_PASSES * height * width + _COST_OF_A_TRANSFORMED_VALUE)
        once = pairs * _COST_OF_A_TRANSFORMED_WEIGHT + _COST_OF_A_POINTS_CALLS
        return points * (tiles * (_PASSES * pairs + transforms) + once)

    best = min(((rows, columns) for rows in _POINTS for columns in _POINTS), key=cost)
    direct_cost = _PASSES * KERNEL**2 * batch * height * width * pairs
    return best if cost(best) < _LARGEST_SHARE_OF_THE_DIRECT_COST * direct_cost else None


def convolve(maps: Tensor, weight: Tensor, tile: Tile) -> Tensor:
    """Return `conv2d(maps, weight, padding=1)` for float32 (b, c, h, w) maps on the CPU. Its channels lie last."""
    batch, channels, height, width = maps.shape
    of_inputs, of_weights, of_outputs = _transforms(height, width, tile)
    points = len(of_weights)
    cells = rearrange(maps, "b c h w -> (h w) (b c)").contiguous()
    inputs = linear(of_inputs, cells.T).view(points, -1, channels)
    taps = rearrange(weight, "o c h w -> (h w) (o c)").contiguous()
    weights = linear(of_weights, taps.T).view(points, -1, channels)
    products = torch.stack([linear(*at_point) for at_point in zip(inputs, weights, strict=True)])
    outputs = linear(of_outputs, products.view(len(of_inputs), -1).T)
    outputs = rearrange(outputs, "(h w) (b c) -> b c h w", h=height, b=batch)
    return outputs.contiguous(memory_format=torch.channels_last)


@cache
@torch.inference_mode(False)  # What is cached may be needed for a gradient later.
def _transforms(height: int, width: int, tile: Tile) -> tuple[Tensor, ...]:
    """Return Bᵀ ⊗ Bᵀ as (point * tile, cell), G ⊗ G as (point, tap) and Aᵀ ⊗ Aᵀ as (cell, point * tile)."""
    of_inputs, of_weights, of_outputs = (
        rearrange(np.einsum("pti,quj->pqtuij", rows, columns), "p q t u i j -> (p q t u) (i j)")
        for rows, columns in zip(_transforms_along(height, tile[0]), _transforms_along(width, tile[1]), strict=True)
    )
    return tuple(torch.from_numpy(each.astype(np.float32, order="C")) for each in (of_inputs, of_weights, of_outputs.T))


def _transforms_along(length: int, side: int) -> tuple[NDArray, NDArray, NDArray]:
    """Return Bᵀ, G and A by the Toom-Cook construction, each as (point, tile, position), with zero padding."""
    span = side + KERNEL - 1

    def evaluation(coefficients: int) -> NDArray:
        return np.vstack([np.vander(_POINTS[side], coefficients, increasing=True), np.eye(coefficients)[-1]])

    def at_each_tile(matrix: NDArray, first: int) -> NDArray:
        places = [np.eye(matrix.shape[1], length, start + first) for start in range(0, length, side)]
        return np.stack([matrix @ place for place in places], axis=1)

    interpolation = np.linalg.inv(evaluation(span))
    return at_each_tile(interpolation.T, -1), evaluation(KERNEL)[:, None], at_each_tile(evaluation(side), 0)
