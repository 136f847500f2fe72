"""Colour jitter with a different change for each sample of a batch.

torchvision's jitter applies one change to a whole batch, and draws it from the global generator.
"""

import math

import torch
from einops import rearrange, reduce
from torch import Tensor

from pfp.tensors.constants import constant

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # Of red, green and blue.


def jitter(images: Tensor, changes: Tensor) -> Tensor:
    """Change the brightness, contrast, saturation and hue of images, in that order.

    Args:
        images: (b, t, h, w, 3) from 0 to 1.
        changes: (b, 4). The first three are a factor minus 1, and the hue's is in turns. Zeros change nothing.

    Returns:
        (b, t, h, w, 3) from 0 to 1.
    """
    brightness, contrast, saturation, hue = rearrange(changes, "b change -> change b 1 1 1 1")
    images = (images * (1 + brightness)).clamp(0, 1)
    mean_grey = reduce(_grey(images), "b t h w 1 -> b t 1 1 1", "mean")
    images = torch.lerp(mean_grey, images, 1 + contrast).clamp(0, 1)
    images = torch.lerp(_grey(images), images, 1 + saturation).clamp(0, 1)
    return _rotate_hue(images, 2 * math.pi * hue).clamp(0, 1)


def _grey(images: Tensor) -> Tensor:
    return (images * constant(_LUMA_WEIGHTS, images)).sum(dim=-1, keepdim=True)


def _rotate_hue(images: Tensor, radians: Tensor) -> Tensor:
    """Rotate colours about the grey axis (1, 1, 1), by Rodrigues' formula.

    This agrees with a shift of HSV's hue at each third of a turn, at a fraction of the cost.
    """
    on_axis = images.mean(dim=-1, keepdim=True)
    cross_product = images.roll(1, -1) - images.roll(-1, -1)
    return on_axis + radians.cos() * (images - on_axis) + radians.sin() / math.sqrt(3) * cross_product
