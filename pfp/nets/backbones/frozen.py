"""The tokens of a frozen vision network, as in Patch Policy."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.nets.backbones.base import Backbone, count_cameras, required_images
from pfp.nets.frozen_network import FrozenNetwork, identify
from pfp.nets.labels import FeatureLabels, Labels, TensorLabels, numbered
from pfp.nets.token_compression import TokenCompression
from pfp.tensors.precision import has_bf16


class FrozenEncoder(Backbone):
    """A pretrained network that is never trained. A frame is each camera's tokens, then one for any vectors.

    Args:
        source: A Hugging Face repository or a folder.
        revision: The revision that the user asked for. `identity` holds the commit that it resolved to.
        tokens: Which of an image's tokens to keep: `patch`, `cls` or `mean`.
        resolution: The side that images are resized to, in pixels.
        cache: Whether training computes each frame's tokens once, and then reads them from the cache.
        identity: What `pfp.nets.frozen_network.identify` says of the source. It is filled in when a run starts.
        clip: How many frames a video network reads to encode one: that frame and those before it.
        grid: Average the patch tokens down to this many a side.
        standardize, components: See `TokenCompression`. Keeping only some components standardises too.
        cache_precision: `fp32`, `bf16`, or `auto` for bf16 where the hardware has it. Acting always takes float32.
        pixel_range: The values that black and white are given as. None standardises images as the source says.
    """

    reads = ("vector", "image")
    identify = staticmethod(identify)
    inherited_settings = ("pixel_range",)
    default_crop = 1.0  # Cached tokens are of one view of each frame.

    def __init__(
        self,
        spec: Spec,
        vector_size: int,
        *,
        source: str,
        revision: str | None,
        tokens: str,
        resolution: int,
        cache: bool,
        identity: Mapping[str, Any],
        clip: int | None = None,
        grid: int | None = None,
        standardize: bool = False,
        components: int | None = None,
        cache_precision: str = "fp32",
        pixel_range: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        images = required_images(spec)
        self._keys = [image.key for image in images]
        self.caches_features = cache
        self.network = FrozenNetwork(source, identity, tokens, resolution, grid, pixel_range)
        require_choice("backbone.cache_precision", cache_precision, ("fp32", "bf16", "auto"))
        self._cache_precision = cache_precision

        if clip is not None:
            _require_clip(clip, identity["architecture"].get("tubelet_size"), cache)
        self._clip_length = clip or 1
        self.reads_clips = clip is not None

        tokens_per_image, token_size = self.network.shape
        image_tokens = count_cameras(images) * tokens_per_image
        self.tokens = image_tokens + (1 if vector_size else 0)
        self.feature_size = components or token_size
        is_compressed = standardize or components is not None
        self.compression = TokenCompression((image_tokens, token_size), components) if is_compressed else None
        self.state = nn.Linear(vector_size, self.feature_size) if vector_size else None

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        tokens = self._image_tokens(sensors)
        if self.compression is not None:
            tokens = self.compression(tokens).float()
        if self.state is None:
            return tokens
        return torch.cat([tokens, rearrange(self.state(vectors).float(), "b t d -> b t 1 d")], dim=2)

    def _image_tokens(self, sensors: Mapping[str, Tensor]) -> Tensor:
        tokens = [self.sensor_features(sensors, key).float() for key in self._keys]
        return tokens[0] if len(tokens) == 1 else torch.cat(tokens, dim=2)

    def fit(self, samples: Iterable[Mapping[str, Tensor]]) -> None:
        if self.compression is not None:
            self.compression.fit(self._image_tokens(sensors)[:, -1] for sensors in samples)

    def label_tensors(self, labels: TensorLabels, vectors: Labels) -> FeatureLabels:
        labels.belongs_to(self, type(self).__name__)
        labels.inputs(self.state, vectors)
        count, _ = self.network.shape
        tokens = [token for camera, _ in labels.cameras() for token in numbered((camera, count), count)]
        if self.compression is not None:
            labels.along(self.compression, "mean", 0, tokens)
        columns = numbered(type(self).__name__, self.feature_size)
        return FeatureLabels(columns, [*tokens, "vectors"] if vectors else tokens)

    def caches_in_bf16(self, device: torch.device) -> bool:
        if self._cache_precision == "auto":
            return has_bf16(device)
        return self._cache_precision == "bf16"

    def frame_wise_keys(self) -> Collection[str]:
        return () if self.reads_clips else self._keys

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        """Encode (b, t, cam, 3, h, w) images as (b, t, cam * token, d) tokens, in half precision."""
        if self.reads_clips:
            pixels = rearrange(self._clips(frames), "b t clip cam c h w -> (b t cam) clip c h w")
        else:
            pixels = rearrange(frames, "b t cam c h w -> (b t cam) c h w")
        tokens = self.network(pixels)
        return rearrange(tokens, "(b t cam) token d -> b t (cam token) d", t=frames.shape[1], cam=frames.shape[2])

    def _clips(self, frames: Tensor) -> Tensor:
        """Gather the clip that ends at each of (b, t, ...) frames, as (b, t, clip, ...)."""
        last_steps = torch.arange(frames.shape[1], device=frames.device)
        offsets = torch.arange(1 - self._clip_length, 1, device=frames.device)
        steps = (last_steps[:, None] + offsets).clamp(min=0)  # Before the window, its first frame repeats.
        return frames[:, steps]


def _require_clip(clip: int, tubelet_size: int | None, cache: bool) -> None:
    require_count("backbone.clip", clip)
    if cache or not tubelet_size or clip % tubelet_size:
        raise PfpError(f"backbone.clip={clip} needs backbone.cache=false, and a video network whose tubelets fill it.")
