"""From raw frames to what an image encoder reads: resized, cropped and, in training, jittered in colour."""

import logging
import math
from collections.abc import Sequence

import torch
from einops import rearrange, repeat
from torch import Tensor
from torch.nn.functional import interpolate

from pfp.core.errors import PfpError
from pfp.core.spec import Observation
from pfp.data.frame_storage import size_with_shorter_side
from pfp.processing.color_jitter import jitter
from pfp.processing.image_settings import ImageSettings
from pfp.tensors.constants import constant
from pfp.tensors.devices import antialiasing_for
from pfp.tensors.noise import uniform

log = logging.getLogger(__name__)

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_SPREAD = (0.229, 0.224, 0.225)

_SMALL_CROP_SHARE = 0.5  # A crop that keeps less of the view's area gets a warning.
_CROP_DRAWS = 2  # Its top and its left.
_JITTER_DRAWS = 4
_VERTICAL = 0
_HORIZONTAL = 1


def standardize(images: Tensor, mean: Sequence[float], spread: Sequence[float]) -> Tensor:
    """Compute (images - mean) / spread for each channel of (..., 3, h, w) images."""
    channel_mean = rearrange(constant(mean, images), "c -> c 1 1")
    channel_spread = rearrange(constant(spread, images), "c -> c 1 1")
    return (images - channel_mean) / channel_spread


class ImagePipeline:
    """The resize, crop and colour jitter of one image column.

    The frames of one sample and one camera form a clip, and share a crop and a jitter.

    Attributes:
        shape: (cam, 3, h, w) of one processed frame.
    """

    def __init__(self, observation: Observation, settings: ImageSettings) -> None:
        self._key = observation.key
        self._settings = settings
        *camera_axes, height, width, _ = observation.shape
        self._cameras = math.prod(camera_axes)

        self._resized_size = size_with_shorter_side(height, width, settings.size)
        self._crop_size = [_crop_side(side, settings.crop) for side in self._resized_size]
        self._spare_pixels = [side - kept for side, kept in zip(self._resized_size, self._crop_size, strict=True)]
        self._check_crop()
        self.shape = (self._cameras, 3, *self._crop_size)

    def _check_crop(self) -> None:
        crop = self._settings.crop
        if min(self._spare_pixels) < 0:
            raise PfpError(f"model.images.crop={crop} is larger than {self._key!r}, of {self._resized_size} pixels.")
        kept_share = math.prod(self._crop_size) / math.prod(self._resized_size)
        if kept_share < _SMALL_CROP_SHARE:
            log.warning(
                "model.images.crop=%s keeps only %.0f%% of the view of %r. To shrink it, set model.images.size.",
                crop,
                100 * kept_share,
                self._key,
            )

    def __call__(self, frames: Tensor, rng_keys: Tensor | None = None, agent: Tensor | None = None) -> Tensor:
        """Process a batch of frames.

        Args:
            frames: uint8 (b, t, ..., h, w, 3), with any axes of cameras in the middle. They have the recorded size,
                or have been shrunk already.
            rng_keys: (b,), for a random crop and jitter. Without them the crop is central, and the colours stay.
            agent: (b, 2 or more), the agent's newest position. Only `top_down_view` needs it.

        Returns:
            (b, t, cam, 3, h, w) from 0 to 1.
        """
        frames = frames.reshape(*frames.shape[:2], self._cameras, *frames.shape[-3:])
        clips = self._resize(rearrange(frames, "b t cam h w c -> (b cam) t h w c"))
        draws = None if rng_keys is None else self._draw(rng_keys)
        clips = self._crop(clips, draws, agent).float().div_(255)
        if draws is not None and any(self._settings.jitters):
            signed_draws = 2 * draws[:, _CROP_DRAWS:] - 1
            clips = jitter(clips, signed_draws * constant(self._settings.jitters, draws))
        return rearrange(clips, "(b cam) t h w c -> b t cam c h w", cam=self._cameras)

    def _draw(self, rng_keys: Tensor) -> Tensor:
        """Draw each clip's uniform numbers: first the crop's, then the jitter's."""
        draws = uniform(rng_keys, f"image {self._key}", (self._cameras, _CROP_DRAWS + _JITTER_DRAWS))
        return rearrange(draws, "b cam draw -> (b cam) draw")

    def _resize(self, clips: Tensor) -> Tensor:
        if clips.shape[2:4] == self._resized_size:
            return clips
        images = rearrange(clips, "clip t h w c -> (clip t) c h w").float()
        with antialiasing_for(images.device):
            resized = interpolate(images, self._resized_size, mode="bilinear", antialias=True)
        return rearrange(resized, "(clip t) c h w -> clip t h w c", t=clips.shape[1])

    def _crop(self, clips: Tensor, draws: Tensor | None, agent: Tensor | None) -> Tensor:
        """Crop (clip, t, h, w, 3) images. Where a crop passes the image's edge, the edge repeats."""
        is_random = draws is not None and any(self._spare_pixels)
        if is_random or self._settings.top_down_view is not None:
            rows = self._kept_pixels(_VERTICAL, draws, agent, clips.device)
            columns = self._kept_pixels(_HORIZONTAL, draws, agent, clips.device)
            return _gather_crops(clips, rows, columns)
        height, width = self._crop_size
        top = self._spare_pixels[_VERTICAL] // 2
        left = self._spare_pixels[_HORIZONTAL] // 2
        return clips[:, :, top : top + height, left : left + width]

    def _kept_pixels(self, axis: int, draws: Tensor | None, agent: Tensor | None, device: torch.device) -> Tensor:
        """Choose the rows or the columns that each clip's crop keeps, as (clip, crop side) indices."""
        side = self._resized_size[axis]
        spare = self._spare_pixels[axis]
        start = spare // 2 if draws is None else (draws[:, axis, None] * (spare + 1)).long()
        view = self._settings.top_down_view
        if view is not None and agent is not None:
            pixels_from_centre = ((_place_in_view(agent, view, axis) - 0.5) * side).round().long()
            start = start + repeat(pixels_from_centre, "b -> (b cam) 1", cam=self._cameras)
        return (start + torch.arange(self._crop_size[axis], device=device)).clamp(0, side - 1)


def _crop_side(side: int, crop: float) -> int:
    is_in_pixels = crop > 1
    return int(crop) if is_in_pixels else math.ceil(side * crop)


def _place_in_view(agent: Tensor, view: Sequence[float], axis: int) -> Tensor:
    """Locate (b, 2 or more) positions along an image axis, as (b,): 0 at the top or left edge, and 1 at the other."""
    left, top, right, bottom = view
    if axis == _VERTICAL:
        return (agent[:, 1] - top) / (bottom - top)
    return (agent[:, 0] - left) / (right - left)


def _gather_crops(clips: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Keep each clip's `rows` (clip, crop h) and `columns` (clip, crop w) of (clip, t, h, w, 3) images.

    It picks whole rows, and then bytes within them, which is several times faster than indexing pixels.
    """
    n_clips, n_frames, height = clips.shape[:3]
    all_rows = rearrange(clips, "clip t h w c -> (clip t h) (w c)")
    top_rows = torch.arange(n_clips * n_frames, device=clips.device) * height
    row_indices = rearrange(top_rows, "(clip t) -> clip t 1", t=n_frames) + rows[:, None]
    kept_rows = all_rows.index_select(0, row_indices.flatten())
    kept_rows = rearrange(kept_rows, "(clip row) byte -> clip row byte", clip=n_clips)

    byte_indices = 3 * columns[..., None] + torch.arange(3, device=clips.device)
    byte_indices = repeat(byte_indices, "clip w c -> clip row (w c)", row=kept_rows.shape[1])
    return rearrange(kept_rows.gather(2, byte_indices), "clip (t h) (w c) -> clip t h w c", t=n_frames, c=3)
