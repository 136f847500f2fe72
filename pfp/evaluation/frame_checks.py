"""Finding what is wrong with camera frames, by themselves or beside the simulator's."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

_MAX_PIXEL_ERROR = 3.0  # Mean absolute, of 255. Video compression stays below it.
_MAX_BRIGHTNESS_CHANGE = 0.03
# A flip, a swap of channels or a lag counts as the cause if undoing it leaves less than this share of the error.
_ERROR_LEFT_BY_FLIP = 0.7
_ERROR_LEFT_BY_LAG = 0.5
_FLIPS: dict[str, Callable[[NDArray], NDArray]] = {
    "flipped upside down": lambda frames: frames[..., ::-1, :, :],
    "flipped left to right": lambda frames: frames[..., ::-1, :],
    "flipped both ways": lambda frames: frames[..., ::-1, ::-1, :],
}


def camera_faults(frames: Mapping[str, NDArray], episode: int, source: str) -> Iterator[str]:
    """Describe each frame of one step that is blank, or the same as another camera's.

    Args:
        frames: (..., h, w, 3) by camera.
        episode: The episode's number, for the message.
        source: Where the frames come from, such as "the dataset".
    """
    for camera, frame in frames.items():
        if np.ptp(frame, axis=(-3, -2)).max() == 0:
            yield f"Episode {episode}: {source} gives a blank frame for the camera {camera!r}."
    for camera, other_camera in combinations(frames, 2):
        if np.array_equal(frames[camera], frames[other_camera]):
            yield f"Episode {episode}: {source} gives the same frame for the cameras {camera!r} and {other_camera!r}."


def image_mismatch(recorded: NDArray, simulated: NDArray) -> str | None:
    """Say how recorded frames differ from the simulator's frames of the same states. Both are (b, h, w, 3) uint8.

    Returns:
        The end of a sentence that begins "The images", or None if they agree.
    """
    if recorded.shape != simulated.shape:
        return f"have shape {recorded.shape[1:]}, and the simulator's {simulated.shape[1:]}"
    frames = recorded.astype(np.float32)
    reference = simulated.astype(np.float32)

    causes = []
    brightness = frames.mean() / max(reference.mean(), 1e-6)
    if abs(brightness - 1) > _MAX_BRIGHTNESS_CHANGE:
        direction = "darker" if brightness < 1 else "brighter"
        causes.append(f"{direction} ({brightness:.0%} of the simulator's brightness)")
        frames /= max(brightness, 1e-6)
    causes += _flips_and_swaps(frames, reference)
    if causes:
        return "are " + " and ".join(causes)

    difference = np.abs(frames - reference).mean()
    if difference > _MAX_PIXEL_ERROR:
        return f"differ from the simulator's by {difference:.1f} of 255 on average"
    return None


def _flips_and_swaps(frames: NDArray, reference: NDArray) -> tuple[str, ...]:
    """Name the flip and the swap of colour channels that explain the difference from `reference`, if any do."""
    flipped: dict[tuple[str, ...], NDArray] = {(): frames}
    flipped |= {(name,): flip(frames) for name, flip in _FLIPS.items()}
    errors = {}
    for causes, candidate in flipped.items():
        errors[causes] = _mean_squared_error(candidate, reference)
        errors[(*causes, "BGR, not RGB")] = _mean_squared_error(candidate[..., ::-1], reference)
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < _ERROR_LEFT_BY_FLIP * errors[()] else ()


def image_lag(recorded: NDArray, simulated: NDArray) -> int:
    """Return by how many steps (-1, 0 or 1) an episode's (step, h, w, 3) frames trail the simulator's."""
    if recorded.shape != simulated.shape or len(recorded) < 3:
        return 0
    inner_frames = recorded[1:-1].astype(np.float32)
    errors = {lag: _mean_squared_error(inner_frames, np.roll(simulated, lag, axis=0)[1:-1]) for lag in (0, -1, 1)}
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < _ERROR_LEFT_BY_LAG * errors[0] else 0


def _mean_squared_error(frames: NDArray, reference: NDArray) -> float:
    return float(np.square(frames - reference).mean())
