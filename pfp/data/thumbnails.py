"""Thumbnails of what each camera showed in the demonstrations, which a bundle keeps."""

import base64
from collections.abc import Sequence

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.description import CameraRecord

SIDE = 12
_KEPT_FRAMES = 36  # Of each camera. Half are first frames.
_SAMPLED_SIDE = 120  # A larger frame is first thinned to about this many pixels a side.
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # Its multiples spread evenly over an episode, however many are taken.


def thumbnails(frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Average an (..., h, w, 3) frame down to (view, SIDE, SIDE, 3), with a view for each camera that shares it."""
    stride = max(1, min(frame.shape[-3:-1]) // _SAMPLED_SIDE)
    views = rearrange(frame[..., ::stride, ::stride, :], "... h w c -> (...) c h w").astype(np.float32)
    height, width = views.shape[-2:]
    means = _cell_weights(height) @ views @ _cell_weights(width).T
    return np.rint(rearrange(means, "view c h w -> view h w c")).astype(np.uint8)


def _cell_weights(pixels: int) -> NDArray[np.float32]:
    """Return (SIDE, pixels): the share that each pixel has in each cell."""
    edges = np.linspace(0, pixels, SIDE + 1, dtype=np.float32)[:, None]
    covered = (edges - np.arange(pixels, dtype=np.float32)).clip(0, 1)
    return np.diff(covered, axis=0) * np.float32(SIDE / pixels)


def kept_steps(lengths: Sequence[int]) -> list[tuple[int, int]]:
    """Choose the (episode, step) of the frames to keep, from episodes of these lengths."""
    places = []
    for number, episode in enumerate(np.linspace(0, len(lengths), _KEPT_FRAMES, endpoint=False).astype(int).tolist()):
        progress = 0 if number % 2 == 0 else number * _GOLDEN_RATIO % 1
        places.append((episode, int(progress * lengths[episode])))
    return list(dict.fromkeys(places))


def camera_record(frames: Sequence[NDArray[np.uint8]], episodes: Sequence[int]) -> CameraRecord:
    """Describe a camera by some of its (..., h, w, 3) frames, and the episode of each."""
    pixels = np.stack([thumbnails(frame) for frame in frames])
    return {"episodes": list(episodes), "thumbnails": base64.b64encode(pixels.tobytes()).decode()}


def recorded_thumbnails(record: CameraRecord) -> NDArray[np.uint8]:
    """Return a record's (frame, view, SIDE, SIDE, 3) thumbnails."""
    pixels = np.frombuffer(base64.b64decode(record["thumbnails"]), np.uint8)
    return pixels.reshape(len(record["episodes"]), -1, SIDE, SIDE, 3)
