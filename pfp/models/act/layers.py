"""DETR's post-norm layers, in which positions are added to the queries and keys of every attention."""

import math
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.nets.dropout import Dropout, attend

_MAX_PERIOD = 10_000


@dataclass(frozen=True)
class LayerSizes:
    width: int
    heads: int
    mlp_size: int
    dropout: float


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    return layer


class Attention(nn.Module):
    """Multi-head attention, with its residual connection and the norm after it."""

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self._sizes = sizes
        self.queries = _linear(sizes.width, sizes.width)
        self.keys = _linear(sizes.width, sizes.width)
        self.values = _linear(sizes.width, sizes.width)
        self.output = _linear(sizes.width, sizes.width)
        self.dropout = Dropout(sizes.dropout)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        memory: Tensor,
        memory_positions: Tensor,
        key_mask: Tensor | None = None,
    ) -> Tensor:
        """Update (b or 1, token, width) `tokens` from a (b, cell, width) `memory`, where `key_mask` is true."""
        queries = self._split_heads(self.queries(tokens + positions)).expand(memory.shape[0], -1, -1, -1)
        keys = self._split_heads(self.keys(memory + memory_positions))
        values = self._split_heads(self.values(memory))
        mask = None if key_mask is None else rearrange(key_mask, "b cell -> b 1 1 cell")
        attended = attend(queries, keys, values, mask, self.dropout)
        attended = self.output(rearrange(attended, "b head token d -> b token (head d)"))
        return self.norm(tokens + self.dropout(attended))

    def _split_heads(self, features: Tensor) -> Tensor:
        return rearrange(features, "b token (head d) -> b head token d", head=self._sizes.heads)


class FeedForward(nn.Module):
    """The MLP of a layer, with its residual connection and the norm after it."""

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self.widen = _linear(sizes.width, sizes.mlp_size)
        self.narrow = _linear(sizes.mlp_size, sizes.width)
        self.dropout = Dropout(sizes.dropout)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.dropout(self.widen(tokens).relu())
        return self.norm(tokens + self.dropout(self.narrow(hidden)))


class Encoder(nn.Module):
    """A transformer encoder, with full self-attention."""

    def __init__(self, sizes: LayerSizes, layers: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(Attention(sizes) for _ in range(layers))
        self.mlps = nn.ModuleList(FeedForward(sizes) for _ in range(layers))

    def forward(
        self, tokens: Tensor, positions: Tensor, key_mask: Tensor | None = None, read: int | None = None
    ) -> Tensor:
        """Update (b, token, width) tokens. With `read`, the last layer computes only the first so many."""
        for attention, mlp in zip(self.attentions, self.mlps, strict=True):
            kept = slice(read if attention is self.attentions[-1] else None)
            tokens = mlp(attention(tokens[:, kept], positions[kept], tokens, positions, key_mask))
        return tokens


class Decoder(nn.Module):
    """A transformer decoder with a query for each step of a chunk, which cross-attends to the encoder's tokens.

    The paper's queries start as zeros, so their first self-attention gives all of them one constant vector. Here that
    vector is the parameter `start`.
    """

    def __init__(self, sizes: LayerSizes, layers: int, horizon: int) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.zeros(sizes.width))
        self.positions = nn.Parameter(torch.randn(horizon, sizes.width))
        self.self_attentions = nn.ModuleList(Attention(sizes) for _ in range(layers - 1))
        self.attentions = nn.ModuleList(Attention(sizes) for _ in range(layers))
        self.mlps = nn.ModuleList(FeedForward(sizes) for _ in range(layers))
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, memory: Tensor, memory_positions: Tensor) -> Tensor:
        """Turn (b, token, width) into (b, horizon, width)."""
        queries = rearrange(self.start, "d -> 1 1 d")
        for layer, (attention, mlp) in enumerate(zip(self.attentions, self.mlps, strict=True)):
            if layer > 0:
                queries = self.self_attentions[layer - 1](queries, self.positions, queries, self.positions)
            queries = mlp(attention(queries, rearrange(self.positions, "step d -> 1 step d"), memory, memory_positions))
        return self.norm(queries)


def sinusoids(coordinates: Tensor, width: int) -> Tensor:
    """Embed (n,) coordinates as (n, width): a sine and a cosine in turn, at frequencies that fall from 1."""
    frequencies = _MAX_PERIOD ** -(torch.arange(0, width, 2) / width)
    phases = coordinates[:, None] * frequencies
    return rearrange([phases.sin(), phases.cos()], "wave n frequency -> n (frequency wave)")


def grid_sinusoids(rows: int, columns: int, width: int) -> Tensor:
    """Embed a feature map's cells as (rows * columns, width): the row and then the column, each scaled to 2π."""
    coordinates = torch.cartesian_prod(torch.arange(1, rows + 1) / rows, torch.arange(1, columns + 1) / columns)
    return torch.cat([sinusoids(2 * math.pi * axis, width // 2) for axis in coordinates.unbind(dim=1)], dim=1)
