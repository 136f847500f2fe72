"""A ResNet-18 whose last feature map becomes tokens, as in ACT (Zhao et al., 2023)."""

import math
from collections import OrderedDict
from collections.abc import Collection, Mapping
from functools import partial

import torch
from einops import rearrange
from torch import Tensor, nn
from torchvision.models import resnet18

from pfp.core.errors import require_count
from pfp.core.spec import Spec
from pfp.nets.backbones import resnet
from pfp.nets.backbones.base import Backbone, required_images
from pfp.nets.labels import FeatureLabels, Labels, TensorLabels, numbered
from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD, standardize


class FeatureMapEncoder(Backbone):
    """One network for all cameras. A frame is a token for each cell of each camera's map, then one for any vectors.

    Args:
        size: The features of a token.
        norm, pretrained, stages: As for `ResNetEncoder`.
    """

    reads = ("vector", "image")

    def __init__(self, spec: Spec, vector_size: int, size: int, norm: str, pretrained: str | None, stages: int) -> None:
        super().__init__()
        require_count("backbone.size", size)
        resnet.check_settings(norm, pretrained, stages, frozen_stages=0)
        images = required_images(spec)
        self._keys = [image.key for image in images]
        self._pretrained = pretrained
        self.has_pretrained_weights = pretrained is not None

        layers = list(resnet18(norm_layer=partial(resnet.norm_layer, norm)).named_children())
        self.trunk = nn.Sequential(OrderedDict(layers[: resnet.STEM_LAYERS + stages]))
        resnet.pool_before_relu(self.trunk, "relu", "maxpool")
        self.trunk.to(memory_format=torch.channels_last)  # As the images arrive, and as a CPU convolves fastest.
        self.projection = nn.Linear(resnet.STAGE_CHANNELS[stages - 1], size)
        self.state = nn.Linear(vector_size, size) if vector_size else None

        self.grids = tuple(resnet.map_size(image.shape[2:], stages) for image in images for _ in range(image.shape[0]))
        self.feature_size = size
        self.tokens = sum(math.prod(grid) for grid in self.grids) + (1 if vector_size else 0)

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        tokens = [self.sensor_features(sensors, key) for key in self._keys]
        if self.state is not None:
            tokens.append(rearrange(self.state(vectors), "b t d -> b t 1 d"))
        return torch.cat(tokens, dim=2)

    def frame_wise_keys(self) -> Collection[str]:
        return self._keys

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        """Encode (b, t, cam, 3, h, w) images as (b, t, cam * cell, d) tokens."""
        images = rearrange(frames, "b t cam c h w -> (b t cam) c h w")
        maps = self.trunk(standardize(images, IMAGENET_MEAN, IMAGENET_SPREAD))
        cells = rearrange(maps, "(b t cam) d h w -> b t (cam h w) d", t=frames.shape[1], cam=frames.shape[2])
        return self.projection(cells)

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        labels.belongs_to(self, type(self).__name__)
        labels.inputs(self.state, vectors)
        tokens = [
            cell
            for (camera, _), grid in zip(labels.cameras(), self.grids, strict=True)
            for cell in numbered((camera, grid), math.prod(grid))
        ]
        columns = numbered(type(self).__name__, self.feature_size)
        return FeatureLabels(columns, [*tokens, "vectors"] if vectors else tokens)

    def prepare(self) -> None:
        if self._pretrained is not None:
            resnet.load_pretrained(self._pretrained, [self.trunk])
