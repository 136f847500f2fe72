"""A backbone for several kinds of sensor together."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.nets.backbones.base import Backbone, labels_of
from pfp.nets.labels import FeatureLabels, Labels, TensorLabels


class MixedEncoder(Backbone):
    """A backbone for each kind of sensor, whose features are joined. The vectors go through the first of them.

    They are its children `clouds`, `images` and `depths`, in that order.

    Args:
        cloud_backbone, image_backbone, depth_backbone: Each builds its backbone from a spec and a vector size.
    """

    reads = ("vector", "cloud", "image", "depth")

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        cloud_backbone: Callable[..., Backbone] | None = None,
        image_backbone: Callable[..., Backbone] | None = None,
        depth_backbone: Callable[..., Backbone] | None = None,
    ) -> None:
        super().__init__()
        builders = {"cloud": cloud_backbone, "image": image_backbone, "depth": depth_backbone}
        for sensor in spec.sensors:
            if builders.get(sensor.kind) is None:
                raise PfpError(
                    f"backbone=mixed has no part for the {sensor.kind} {sensor.key!r}. Name one kind's backbone, and "
                    "the other kinds get their small ones, as with backbone=pointnet."
                )
        self._parts: list[Backbone] = []
        for kind, build in builders.items():
            if build is None:
                continue
            seen = tuple(observation for observation in spec.observations if observation.kind in ("vector", kind))
            part_spec = replace(spec, observations=seen)
            part = build(part_spec, 0 if self._parts else vector_size)
            part.require_readable(part_spec)
            if part.tokens:
                raise PfpError("A frozen backbone's tokens cannot be mixed with clouds or depths. Observe one kind.")
            self.add_module(f"{kind}s", part)
            self._parts.append(part)
        self.feature_size = sum(part.feature_size for part in self._parts)
        self.has_pretrained_weights = any(part.has_pretrained_weights for part in self._parts)

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        first, *others = self._parts
        return torch.cat([first(vectors, sensors), *(part(vectors[..., :0], sensors) for part in others)], dim=-1)

    def frame_wise_keys(self) -> Collection[str]:
        return [key for part in self._parts for key in part.frame_wise_keys()]

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        return next(part for part in self._parts if key in part.frame_wise_keys()).encode_sensor(key, frames)

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        first, *others = self._parts
        features = [labels_of(first, labels, vectors), *(labels_of(part, labels, ()) for part in others)]
        return FeatureLabels([column for part in features for column in part.columns])

    def prepare(self) -> None:
        for part in self._parts:
            part.prepare()

    def locate_agent(self, places: Mapping[str, Tensor]) -> None:
        for part in self._parts:
            part.locate_agent(places)

    def fit(self, samples: Iterable[Mapping[str, Tensor]]) -> None:
        # The samples can be gone through only once, and only image backbones take statistics.
        images = getattr(self, "images", None)
        if images is not None:
            images.fit(samples)
