"""The settings under `model.images`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from pfp.core.errors import PfpError, require_choice, require_count

_MIN_SIDE = 8  # In pixels.
_MAX_JITTERS = {"brightness": 1, "contrast": 1, "saturation": 1, "hue": 0.5}


@dataclass(frozen=True)
class ImageSettings:
    """How images are resized, cropped and jittered.

    Attributes:
        size: The shorter side after resizing, in pixels. None keeps the recorded size.
        crop: Up to 1, the share of each side that is kept. Above 1, the side of a square in pixels.
        top_down_view: For a camera that looks straight down, the agent's x at the left edge, y at the top, x at the
            right and y at the bottom. The crop is then centred on the agent, which does for images what
            `model.relative` does for clouds.
        brightness, contrast, saturation: The most by which each one's random factor differs from 1.
        hue: The largest random shift of hue, in turns.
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
        """Build the settings from a config, in which a null stands for the default."""
        config = config or {}
        known_keys = [field.name for field in fields(cls)]
        for key in config:
            require_choice("A key of model.images", key, known_keys)
        return cls(**{key: setting for key, setting in config.items() if setting is not None})

    def __post_init__(self) -> None:
        if self.size is not None:
            require_count("model.images.size", self.size, minimum=_MIN_SIDE)
        if not _is_valid_crop(self.crop):
            raise PfpError(
                f"model.images.crop must be a share up to 1, or at least {_MIN_SIDE} pixels, but is {self.crop!r}."
            )
        view = self.top_down_view
        if view is not None and not _is_valid_view(view):
            raise PfpError(f"model.images.top_down_view must be [left x, top y, right x, bottom y], but is {view!r}.")
        for name, maximum in _MAX_JITTERS.items():
            strength = getattr(self, name)
            if not (isinstance(strength, int | float) and 0 <= strength <= maximum):
                raise PfpError(f"model.images.{name} must be from 0 to {maximum}, but is {strength!r}.")

    @property
    def random_settings(self) -> list[str]:
        """The names of the settings that make one frame come out differently at random."""
        jitter_names = [name for name in _MAX_JITTERS if getattr(self, name)]
        return jitter_names if self.crop == 1 else ["crop", *jitter_names]

    @property
    def jitters(self) -> tuple[float, float, float, float]:
        """The strengths of the colour jitter, in the order that `jitter` takes them."""
        return self.brightness, self.contrast, self.saturation, self.hue


def _is_valid_crop(crop: object) -> bool:
    if not isinstance(crop, int | float):
        return False
    is_share = 0 < crop <= 1
    is_pixels = crop >= _MIN_SIDE and crop % 1 == 0
    return is_share or is_pixels


def _is_valid_view(view: Sequence[float]) -> bool:
    if np.shape(view) != (4,):
        return False
    left, top, right, bottom = view
    return left != right and top != bottom
