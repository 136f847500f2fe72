"""From raw frames to what an image encoder reads: resized, cropped and, in training, jittered in colour."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import interpolate

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Observation
from pfp.tensors.devices import antialiasing_for
from pfp.tensors.noise import uniform

log = logging.getLogger(__name__)

IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LUMA = (0.299, 0.587, 0.114)
_SMALL_SHARE = 0.5  # Of the view. A crop that keeps less is warned of.


@dataclass(frozen=True)
class ImageSettings:
    """The `model.images.*` keys. `size` is the shorter side after resizing. `crop` is the share of each side that is
    kept, or a side in pixels. Each jitter is the most by which a factor differs from 1; `hue` is in turns.

    `top_down_view` holds the agent's x and y at the left, top, right and bottom edge of a camera that looks straight
    down. The crop is then centred on the agent, which does for images what `relative` does for clouds.
    """

    size: int | None = None
    crop: float = 0.875
    top_down_view: Sequence[float] | None = None
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0

    @classmethod
    def parse(cls, config: Mapping[str, Any] | None) -> "ImageSettings":
        for key in config or {}:
            require_choice("A key of model.images", key, [field.name for field in fields(cls)])
        return cls(**{key: value for key, value in (config or {}).items() if value is not None})

    def __post_init__(self) -> None:
        if self.size is not None:
            require_count("model.images.size", self.size, minimum=8)
        if not (isinstance(self.crop, int | float) and (0 < self.crop <= 1 or (self.crop >= 8 and self.crop % 1 == 0))):
            raise PfpError(f"model.images.crop must be a share up to 1, or at least 8 pixels, but is {self.crop!r}.")
        view = self.top_down_view
        if view is not None and not (np.shape(view) == (4,) and view[0] != view[2] and view[1] != view[3]):
            raise PfpError(f"model.images.top_down_view must be [left x, top y, right x, bottom y], but is {view!r}.")
        for name, most in (("brightness", 1), ("contrast", 1), ("saturation", 1), ("hue", 0.5)):
            if not (isinstance(value := getattr(self, name), int | float) and 0 <= value <= most):
                raise PfpError(f"model.images.{name} must be from 0 to {most}, but is {value!r}.")

    @property
    def varying(self) -> list[str]:
        """The settings by which one frame comes out differently at random."""
        names = ("brightness", "contrast", "saturation", "hue")
        return [*["crop"] * (self.crop != 1), *(name for name in names if getattr(self, name))]

    @property
    def jitters(self) -> tuple[float, float, float, float]:
        return self.brightness, self.contrast, self.saturation, self.hue


class ImagePipeline:
    """For one column. A sample's frames of one camera share a crop and a jitter. Without keys, the crop is central."""

    def __init__(self, observation: Observation, settings: ImageSettings) -> None:
        self._key, self._settings = observation.key, settings
        *views, height, width, _ = observation.shape
        scale = (settings.size or min(height, width)) / min(height, width)
        self._resized = round(height * scale), round(width * scale)
        self._crop = [
            int(settings.crop) if settings.crop > 1 else math.ceil(side * settings.crop) for side in self._resized
        ]
        if max(self._crop[axis] - self._resized[axis] for axis in (0, 1)) > 0:
            raise PfpError(
                f"model.images.crop={settings.crop} is larger than {self._key!r}, of {self._resized} pixels."
            )
        self.shape = math.prod(views), 3, *self._crop  # Of one frame: cameras, channels, height, width.
        if (share := math.prod(self._crop) / math.prod(self._resized)) < _SMALL_SHARE:
            log.warning(
                "model.images.crop=%s keeps only %.0f%% of the view of %r. To shrink it, set model.images.size.",
                *(settings.crop, 100 * share, self._key),
            )

    def __call__(self, frames: Tensor, keys: Tensor | None = None, agent: Tensor | None = None) -> Tensor:
        """uint8 (B, T, ..., height, width, 3) to floats from 0 to 1, (B, T, *shape). `keys` are (B,), and `agent` is
        the newest position (B, 2 or more)."""
        cameras = self.shape[0]
        images = rearrange(
            frames.reshape(*frames.shape[:2], cameras, *frames.shape[-3:]), "b t v h w c -> (b v) t h w c"
        )
        if images.shape[2:4] != self._resized:
            flat = rearrange(images, "n t h w c -> (n t) c h w").float()
            with antialiasing_for(flat.device):
                resized = interpolate(flat, self._resized, mode="bilinear", antialias=True)
            images = rearrange(resized, "(n t) c h w -> n t h w c", t=frames.shape[1])
        draws = None if keys is None else uniform(keys, f"image {self._key}", (cameras, 6)).flatten(0, 1)
        images = self._cropped(images, draws, agent).float().div_(255)
        if draws is not None and any(self._settings.jitters):
            images = jitter(images, (2 * draws[:, 2:] - 1) * draws.new_tensor(self._settings.jitters))
        return rearrange(images, "(b v) t h w c -> b t v c h w", v=cameras)

    def _cropped(self, images: Tensor, draws: Tensor | None, agent: Tensor | None) -> Tensor:
        """(N, T, height, width, 3), at the places that (N, 2 or more) `draws` choose. Past an edge, it repeats."""
        view, spare = self._settings.top_down_view, [self._resized[axis] - self._crop[axis] for axis in (0, 1)]
        if view is None and (draws is None or not any(spare)):
            return images[:, :, spare[0] // 2 :, spare[1] // 2 :][:, :, : self._crop[0], : self._crop[1]]
        lines = []
        for axis, side in enumerate(self._resized):
            first = spare[axis] // 2 if draws is None else (draws[:, axis, None] * (spare[axis] + 1)).long()
            if view is not None and agent is not None:
                share = (agent[:, 1 - axis, None] - view[1 - axis]) / (view[3 - axis] - view[1 - axis])
                first = first + ((share - 0.5) * side).round().long().repeat_interleave(self.shape[0], dim=0)
            lines.append((first + torch.arange(self._crop[axis], device=images.device)).clamp(0, side - 1))
        # Whole rows, then bytes within them: several times faster than indexing pixels.
        samples, frames = torch.arange(images.shape[0], device=images.device), images.shape[1]
        firsts = (samples[:, None] * frames + torch.arange(frames, device=images.device)) * self._resized[0]
        rows = images.reshape(-1, 3 * self._resized[1]).index_select(
            0, (firsts[..., None] + lines[0][:, None]).flatten()
        )
        rows = rows.unflatten(0, (-1, frames * self._crop[0]))
        within = (3 * lines[1][..., None] + torch.arange(3, device=images.device)).flatten(1)
        return rows.gather(2, within[:, None].expand(-1, rows.shape[1], -1)).reshape(-1, frames, *self._crop, 3)


def jitter(images: Tensor, changes: Tensor) -> Tensor:
    """(N, T, height, width, 3) from 0 to 1, under (N, 4) changes of brightness, contrast, saturation and hue."""
    brightness, contrast, saturation, hue = changes[:, None, None, None, None].unbind(dim=-1)

    def grey(values: Tensor) -> Tensor:
        return (values * values.new_tensor(_LUMA)).sum(dim=-1, keepdim=True)

    images = (images * (1 + brightness)).clamp(0, 1)
    images = torch.lerp(grey(images).mean(dim=(2, 3), keepdim=True), images, 1 + contrast).clamp(0, 1)
    images = torch.lerp(grey(images), images, 1 + saturation).clamp(0, 1)
    # A turn about the grey axis. It agrees with HSV's at each third of a turn, at a fraction of the cost.
    cos, sin, mean = (2 * math.pi * hue).cos(), (2 * math.pi * hue).sin(), images.mean(dim=-1, keepdim=True)
    return (mean + cos * (images - mean) + sin / math.sqrt(3) * (images.roll(1, -1) - images.roll(-1, -1))).clamp(0, 1)
