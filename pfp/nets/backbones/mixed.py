"""Clouds and images together."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.nets.backbones.base import Backbone


class MixedEncoder(Backbone):
    """Joins the features of two backbones. The vectors go through the first."""

    reads = ("vector", "cloud", "image")

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        cloud_backbone: Callable[..., Backbone],
        image_backbone: Callable[..., Backbone],
    ) -> None:
        super().__init__()

        def without(kind: str) -> Spec:
            return replace(spec, observations=tuple(item for item in spec.observations if item.kind != kind))

        self.clouds, self.images = cloud_backbone(without("image"), vector_size), image_backbone(without("cloud"), 0)
        self.clouds.require_readable(without("image"))
        self.images.require_readable(without("cloud"))
        if self.images.tokens:
            raise PfpError("A frozen backbone's tokens cannot be mixed with clouds. Observe one or the other.")
        self.feature_size = self.clouds.feature_size + self.images.feature_size

    def prepare(self) -> None:
        self.clouds.prepare()
        self.images.prepare()

    def frame_wise_keys(self) -> Collection[str]:
        return [*self.clouds.frame_wise_keys(), *self.images.frame_wise_keys()]

    def encode_sensor(self, key: str, values: Tensor) -> Tensor:
        return (self.clouds if key in self.clouds.frame_wise_keys() else self.images).encode_sensor(key, values)

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([self.clouds(vectors, sensors), self.images(vectors[..., :0], sensors)], dim=-1)
