"""The tokens of a frozen vision network, as in Patch Policy."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Spec
from pfp.nets.backbones.base import Backbone
from pfp.nets.frozen import FrozenNetwork


class FrozenEncoder(Backbone):
    """A frame is every camera's tokens, and then one for the vectors if there are any.

    `identity` is filled in when a run starts. With `cache`, training reads the tokens from the cache. With `clip`,
    a video network reads that many frames, which end at the one in question.
    """

    reads = ("vector", "image")

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        source: str,
        revision: str | None,
        tokens: str,
        resolution: int,
        cache: bool,
        identity: Mapping[str, Any],
        clip: int | None = None,
    ) -> None:
        super().__init__()
        images = spec.of_kind("image")
        if not images:
            raise PfpError(f"This backbone needs images, and none of {list(spec.keys)} holds any. Set obs_mode=rgb.")
        self._keys, self.cache = [image.key for image in images], cache
        self.network = FrozenNetwork(source, identity, tokens, resolution)
        self._clip, self.reads_clips = clip or 1, clip is not None
        if clip is not None:
            require_count("backbone.clip", clip)
            tubelet = identity["architecture"].get("tubelet_size")
            if cache or not tubelet or clip % tubelet:
                raise PfpError(
                    f"backbone.clip={clip} needs backbone.cache=false, and a video network whose tubelets fill it."
                )
        count, self.feature_size = self.network.shape
        self.tokens = sum(image.shape[0] for image in images) * count + bool(vector_size)
        self.state = nn.Linear(vector_size, self.feature_size) if vector_size else None

    def frame_wise_keys(self) -> Collection[str]:
        return () if self.reads_clips else self._keys

    def encode_sensor(self, key: str, images: Tensor) -> Tensor:
        """(..., cameras, 3, height, width) to half-precision (..., cameras * tokens, D)."""
        flat = images.flatten(0, -4)
        if self.reads_clips:  # Of (B, T, ...). Before the window, its first frame repeats.
            steps = torch.arange(images.shape[1], device=images.device)[:, None] + torch.arange(
                1 - self._clip, 1, device=images.device
            )
            flat = images[:, steps.clamp(min=0)].transpose(2, 3).flatten(0, 2)
        return self.network(flat).reshape(*images.shape[:-4], -1, self.feature_size)

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        """To (B, T, tokens, D)."""
        pieces = [self.sensor_features(sensors, key) for key in self._keys]
        state = [self.state(vectors)[:, :, None]] if self.state else []
        return torch.cat([piece.float() for piece in [*pieces, *state]], dim=2)
