"""Where a replay buffer keeps the cameras that a Recorder stored as video, and how a step becomes a video's frame."""

import math
from collections.abc import Mapping
from typing import Any

from einops import rearrange
from numpy.typing import NDArray

VIDEOS = "pfp_videos"  # This attribute gives the shape of a step of each column that is stored as video.
VIDEO_FOLDER = "videos"


def video_shapes(attributes: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the shape of one step of each video column, from the attributes of the store's root."""
    return {name: tuple(shape) for name, shape in attributes.get(VIDEOS, {}).items()}


def video_key(column: str, episode: int) -> str:
    return f"{VIDEO_FOLDER}/{column}/episode_{episode:06d}.mp4"


def positions_key(column: str) -> str:
    """Name the array that gives each step the position of its frame in its episode's video.

    That is the step itself, unless the camera repeated a frame. A lossy codec would give the repeat other values, and
    so hide a frozen camera.
    """
    return f"{VIDEO_FOLDER}/{column}/positions"


def has_rgb_axis(shape: tuple[int, ...]) -> bool:
    """Tell whether a step is (..., h, w, 3) or (..., 3, h, w). An alpha channel would be lost in a video."""
    return len(shape) > 2 and shape[-1] != 4 and 3 in (shape[-1], shape[-3])


def frame_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the height and width of the video frame that `as_frame` makes of a step of this shape."""
    width = shape[-2] if shape[-1] == 3 else shape[-1]
    return math.prod(shape) // (3 * width), width


def as_frame(step: NDArray) -> NDArray:
    """Turn (..., h, w, 3) or (..., 3, h, w) images into one (height, w, 3) frame, with each camera below the last."""
    return rearrange(step, "... h w c -> (... h) w c" if step.shape[-1] == 3 else "... c h w -> (... h) w c")


def as_steps(frames: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Undo `as_frame` for (step, height, w, 3) `frames`, and return (step, *shape)."""
    if shape[-1] != 3:
        frames = rearrange(frames, "step (cam h) w c -> step cam c h w", h=shape[-2])
    return frames.reshape(len(frames), *shape)
