"""The form in which training keeps a camera's frames: shrunk to the model's size and, if there are many, as JPEG.

The form is chosen from the data alone and stored in the spec, so every rank, machine and later start has the same.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from einops import pack, unpack
from numpy.typing import NDArray
from PIL import Image

from pfp.core.spec import Observation, Spec
from pfp.data.episodes import Episodes
from pfp.data.formats.libraries import load_library

MAX_FRAME_BYTES = 40_000

# Frames stay raw up to this many bytes in all. JPEG saves less on small frames, and blurs more of what they show.
_MAX_RAW_BYTES = 10**9
_MAX_RAW_BYTES_OF_SMALL_FRAMES = 4 * 10**9
# JPEG's quality and chroma subsampling, from the most faithful to the smallest.
_JPEG_SETTINGS = ((95, "444"), (90, "444"), (90, "420"), (80, "420"), (65, "420"), (50, "420"), (30, "420"))


class _Source(Protocol):
    train: Episodes
    valid: Episodes | None


def size_with_shorter_side(height: int, width: int, shorter_side: int | None) -> tuple[int, int]:
    """Scale an image's height and width alike, so that the lesser is `shorter_side`. None leaves them."""
    scale = shorter_side / min(height, width) if shorter_side else 1
    return round(height * scale), round(width * scale)


def with_frame_storage(spec: Spec, sources: Sequence[_Source], shorter_side: int | None, compress: bool | None) -> Spec:
    """Choose `resized` and `compressed` for each of the spec's cameras.

    Args:
        sources: The datasets that will be trained and validated on.
        shorter_side: Of the images that the model reads. Frames are shrunk to it, and never enlarged.
        compress: Whether to store JPEG. None does so if the raw frames would be too many bytes.
    """
    cameras = {camera.key: _shrunk_camera(camera, shorter_side) for camera in spec.of_kind("image")}
    if compress is None:
        datasets = [episodes for source in sources for episodes in (source.train, source.valid) if episodes]
        # Episodes that are not chosen count too, or another choice could change the form, and be decoded again.
        steps_of = {episodes.path: round(episodes.lengths.mean() * episodes.stored_count) for episodes in datasets}
        n_steps = sum(steps_of.values())
        compress = _is_too_large_raw(list(cameras.values()), n_steps)
    cameras = {key: replace(camera, compressed=compress) for key, camera in cameras.items()}
    observations = tuple(cameras.get(observation.key, observation) for observation in spec.observations)
    return replace(spec, observations=observations)


def with_exact_frames(spec: Spec) -> Spec:
    """Mark as `exact` each camera that the cache shrinks or compresses."""
    altered = [camera for camera in spec.of_kind("image") if camera != camera.as_recorded]
    observations = (replace(column, exact=True) if column in altered else column for column in spec.observations)
    return replace(spec, observations=tuple(observations))


def _shrunk_camera(camera: Observation, shorter_side: int | None) -> Observation:
    height, width = camera.shape[-3:-1]
    if shorter_side is None or shorter_side >= min(height, width):
        return camera
    return replace(camera, resized=size_with_shorter_side(height, width, shorter_side))


def _is_too_large_raw(cameras: Sequence[Observation], n_steps: int) -> bool:
    raw_bytes = n_steps * sum(math.prod(camera.batch_shape) for camera in cameras)
    are_small = all(math.prod(camera.batch_shape[-3:]) <= MAX_FRAME_BYTES for camera in cameras)
    return raw_bytes > (_MAX_RAW_BYTES_OF_SMALL_FRAMES if are_small else _MAX_RAW_BYTES)


def shrink(frames: NDArray[np.uint8], camera: Observation) -> NDArray[np.uint8]:
    """Bring recorded (..., h, w, 3) frames to the camera's `resized` size, if it has one.

    Pillow's bilinear filter is the one with which a model resizes a robot's frames, so the two differ only by rounding.
    """
    if camera.resized is None:
        return frames
    height, width = camera.resized
    images, leading_shape = pack([frames], "* h w c")
    shrunk = np.array([Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR) for image in images])
    return unpack(shrunk, leading_shape, "* h w c")[0]


def require_jpeg_codec() -> Any:
    """Return the module that compresses frames, or refuse."""
    return load_library("imagecodecs", "Caching frames as JPEG", "start a new run with dataset.compress=false")


def to_jpegs(frames: NDArray[np.uint8]) -> list[bytes]:
    """Compress each image of (..., h, w, 3) frames at the best quality that fits in `MAX_FRAME_BYTES`, or the least."""
    images, _ = pack([frames], "* h w c")
    return [_to_jpeg(np.ascontiguousarray(image)) for image in images]


def _to_jpeg(image: NDArray[np.uint8]) -> bytes:
    for quality, subsampling in _JPEG_SETTINGS:
        jpeg = require_jpeg_codec().jpeg8_encode(image, level=quality, subsampling=subsampling)
        if len(jpeg) <= MAX_FRAME_BYTES:
            break
    return bytes(jpeg)


def from_jpegs(jpegs: Sequence[bytes], step_shape: Sequence[int]) -> NDArray[np.uint8]:
    """Undo `to_jpegs`, for (step, ...) frames of which one step has this shape."""
    images = np.empty((len(jpegs), *step_shape[-3:]), np.uint8)
    codec = require_jpeg_codec()
    for jpeg, image in zip(jpegs, images, strict=True):
        codec.jpeg8_decode(jpeg, out=image)
    return images.reshape(-1, *step_shape)


def as_stored(frames: NDArray[np.uint8], camera: Observation) -> NDArray[np.uint8]:
    """Turn recorded (step, ..., h, w, 3) frames into exactly what the cache would return for them."""
    shrunk = shrink(frames, camera)
    return from_jpegs(to_jpegs(shrunk), camera.batch_shape) if camera.compressed else shrunk
