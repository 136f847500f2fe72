"""What backbones share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import ClassVar

import torch
from robomimic.utils.tensor_utils import time_distributed
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Observation, Spec
from pfp.data.sampling.windows import ENCODED_PREFIX

_NORMS: dict[str, Callable[[int], nn.Module]] = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": nn.BatchNorm1d}


class Backbone(nn.Module):
    """Built from the spec and the size of its joined vectors. `reads` are the kinds of observation that it takes.

    In that spec, an image has the shape in which it arrives here: (cameras, 3, height, width).
    """

    reads: ClassVar[tuple[str, ...]] = ("vector",)
    feature_size: int
    tokens: int | None = None  # If set, a frame is this many tokens: (B, T, tokens, feature_size).
    has_class_token = False  # Before each camera's patch tokens.
    reads_clips = False  # Whether a frame's features depend on the frames before it, though on none after.

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        """To (B, T, feature_size), from normalised vectors (B, T, D) and, by key, normalised clouds (B, T, P, 3 or 6)
        and images (B, T, cameras, 3, height, width) from 0 to 1."""
        raise NotImplementedError

    def frame_wise_keys(self) -> Collection[str]:
        """The sensors of which `encode_sensor` takes each frame by itself, so that a controller may keep the result."""
        return ()

    def encode_sensor(self, key: str, values: Tensor) -> Tensor:
        """One of `forward`'s sensors to its features, (B, T, ...)."""
        raise NotImplementedError

    def sensor_features(self, sensors: Mapping[str, Tensor], key: str) -> Tensor:
        return (
            sensors[ENCODED_PREFIX + key] if ENCODED_PREFIX + key in sensors else self.encode_sensor(key, sensors[key])
        )

    def prepare(self) -> None:
        """Take any pretrained weights. It is called for a new run only, so a bundle loads without them."""

    def require_readable(self, spec: Spec) -> None:
        for item in spec.observations:
            if item.kind not in self.reads:
                raise PfpError(f"This backbone cannot read the {item.kind} {item.key!r}. Change backbone or obs_mode.")


class StateEncoder(Backbone):
    """Passes the vectors on as they are."""

    def __init__(self, spec: Spec, vector_size: int) -> None:
        super().__init__()
        self.feature_size = vector_size

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        return vectors


class CloudEncoder(Backbone):
    """A network for each cloud, from (B, P, 3 or 6) to (B, `size`), whose outputs are joined with the vectors."""

    reads = ("vector", "cloud")

    def __init__(self, spec: Spec, vector_size: int, make_net: Callable[[Observation], nn.Module], size: int) -> None:
        super().__init__()
        clouds = spec.of_kind("cloud")
        if not clouds:
            raise PfpError(f"This backbone needs a point cloud, and none of {list(spec.keys)} is one.")
        self._keys, self.nets = [cloud.key for cloud in clouds], nn.ModuleList(map(make_net, clouds))
        self.feature_size = vector_size + len(clouds) * size

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([vectors, *(self.sensor_features(sensors, key) for key in self._keys)], dim=-1)

    def frame_wise_keys(self) -> Collection[str]:
        return self._keys

    def encode_sensor(self, key: str, values: Tensor) -> Tensor:
        return time_distributed(values, self.nets[self._keys.index(key)])


def norm_layer(name: str, width: int) -> nn.Module:
    """For (N, width) rows."""
    require_choice("backbone.norm", name, _NORMS)
    return _NORMS[name](width)


def require_widths(setting: str, widths: Sequence[int], least: int = 1) -> None:
    if not isinstance(widths, list | tuple) or len(widths) < least:
        raise PfpError(f"{setting} must be a list of at least {least} widths, but is {widths!r}.")
    for width in widths:
        require_count(f"Each of {setting}", width)
