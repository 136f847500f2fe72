"""Joining the ranks' shares of a batch, for a loss that depends on all of it."""

from typing import Any

import torch
from torch import Tensor, distributed


class _SumOverRanks(torch.autograd.Function):
    """Torch's differentiable all_reduce is deprecated, and its successor is private."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return sum_over_ranks(gradient)


def sum_over_ranks(values: Tensor) -> Tensor:
    """Add up every rank's `values`, with gradients to each. Each rank must call it."""
    return _SumOverRanks.apply(values)


def rows_of_all_ranks(rows: Tensor) -> tuple[Tensor, slice]:
    """Join every rank's (n, ...) rows, and say where this rank's lie among them. Each rank must call it.

    Gradients flow back to the rank that holds a row. If every rank's loss has the same term of the joined rows, then
    the ranks' mean gradient is that of one process with the whole batch.
    """
    if not distributed.is_initialized() or distributed.get_world_size() == 1:
        return rows, slice(None)
    counts = torch.zeros(distributed.get_world_size(), dtype=torch.long, device=rows.device)
    counts[distributed.get_rank()] = len(rows)
    distributed.all_reduce(counts)
    before = int(counts[: distributed.get_rank()].sum())
    after = int(counts.sum()) - before - len(rows)

    # A sum of padded copies, because gathering needs equal shares, and validation's last batch has none.
    padded = torch.cat([rows.new_zeros(before, *rows.shape[1:]), rows, rows.new_zeros(after, *rows.shape[1:])])
    return sum_over_ranks(padded), slice(before, before + len(rows))
