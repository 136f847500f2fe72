"""A backbone for point clouds and images together."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.nets.backbones.base import Backbone


class MixedEncoder(Backbone):
    """A cloud backbone and an image backbone, whose features are joined. The vectors go through the cloud backbone.

    Args:
        cloud_backbone, image_backbone: Each builds its backbone from a spec and a vector size.
    """

    reads = ("vector", "cloud", "image")

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        cloud_backbone: Callable[..., Backbone],
        image_backbone: Callable[..., Backbone],
    ) -> None:
        super().__init__()
        cloud_spec = _without_kind(spec, "image")
        image_spec = _without_kind(spec, "cloud")
        self.clouds = cloud_backbone(cloud_spec, vector_size)
        self.images = image_backbone(image_spec, 0)
        self.clouds.require_readable(cloud_spec)
        self.images.require_readable(image_spec)
        if self.images.tokens:
            raise PfpError("A frozen backbone's tokens cannot be mixed with clouds. Observe one or the other.")
        self.feature_size = self.clouds.feature_size + self.images.feature_size
        self.has_pretrained_weights = self.clouds.has_pretrained_weights or self.images.has_pretrained_weights

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        no_vectors = vectors[..., :0]
        return torch.cat([self.clouds(vectors, sensors), self.images(no_vectors, sensors)], dim=-1)

    def frame_wise_keys(self) -> Collection[str]:
        return [*self.clouds.frame_wise_keys(), *self.images.frame_wise_keys()]

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        backbone = self.clouds if key in self.clouds.frame_wise_keys() else self.images
        return backbone.encode_sensor(key, frames)

    def prepare(self) -> None:
        self.clouds.prepare()
        self.images.prepare()

    def fit(self, samples: Iterable[Mapping[str, Tensor]]) -> None:
        self.images.fit(samples)


def _without_kind(spec: Spec, kind: str) -> Spec:
    kept = tuple(observation for observation in spec.observations if observation.kind != kind)
    return replace(spec, observations=kept)
