"""Dropout, and attention with it, whose masks a CPU draws quickly. With torch's, they are a sixth of ACT's step."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

_LEVELS = 2**16  # Of one draw, so the probability is rounded to a multiple of 1 / 65,536.
_DRAWS_IN_A_WORD = 4


def _draws_with_numpy(values: Tensor) -> bool:
    return values.device.type == "cpu" and not torch.compiler.is_compiling()


class Dropout(nn.Dropout):
    """`nn.Dropout`, by `drop`."""

    def forward(self, values: Tensor) -> Tensor:
        return drop(values, self.p, self.training)


def drop(values: Tensor, probability: float, training: bool) -> Tensor:
    """torch's `dropout`, with other masks. They follow from torch's global generator too."""
    if not (training and 0 < probability < 1 and _draws_with_numpy(values)):
        return nn.functional.dropout(values, probability, training)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    words = generator.random_raw(math.ceil(values.numel() / _DRAWS_IN_A_WORD))
    draws = words.view(np.uint16)[: values.numel()].reshape(values.shape)
    dropped_levels = int(probability * _LEVELS)
    is_kept = torch.from_numpy(np.asarray(draws >= dropped_levels).view(np.uint8))
    return values * is_kept.to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped_levels))


def attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None, dropout: Dropout) -> Tensor:
    """Compute attention of (b, head, token, d) tensors, with `dropout` on its weights.

    `visible` broadcasts to (b, head, query, key), and must leave each query a key.
    """
    probability = dropout.p if dropout.training else 0.0
    if not (probability and _draws_with_numpy(queries)):
        return scaled_dot_product_attention(queries, keys, values, visible, probability)
    scores = (queries / math.sqrt(queries.shape[-1])) @ keys.mT
    if visible is not None:
        scores = scores.masked_fill(~visible, -math.inf)
    return dropout(scores.softmax(dim=-1)) @ values
