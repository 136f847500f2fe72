"""What is wrong with camera frames, by themselves or beside the simulator's."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

_MAX_PIXEL_ERROR = 3.0  # Mean absolute, of 255. Video compression stays below it.
_MAX_BRIGHTNESS_CHANGE = 0.03
_MENDS: dict[str, Callable[[NDArray], NDArray]] = {
    "flipped upside down": lambda frames: frames[..., ::-1, :, :],
    "flipped left to right": lambda frames: frames[..., ::-1, :],
    "flipped both ways": lambda frames: frames[..., ::-1, ::-1, :],
}


def camera_faults(frames: Mapping[str, NDArray], episode: int, source: str) -> Iterator[str]:
    """One step's (..., height, width, 3) frames, by camera, that are blank or the same as another camera's."""
    for camera, frame in frames.items():
        if np.ptp(frame, axis=(-3, -2)).max() == 0:
            yield f"Episode {episode}: {source} gives a blank frame for the camera {camera!r}."
    for first, second in combinations(frames, 2):
        if np.array_equal(frames[first], frames[second]):
            yield f"Episode {episode}: {source} gives the same frame for the cameras {first!r} and {second!r}."


def image_mismatch(recorded: NDArray, simulated: NDArray) -> str | None:
    """How (N, height, width, 3) uint8 frames differ from the simulator's of the same states, if they do."""
    if recorded.shape != simulated.shape:
        return f"have shape {recorded.shape[1:]}, and the simulator's {simulated.shape[1:]}"
    frames, truth, names = recorded.astype(np.float32), simulated.astype(np.float32), []
    brightness = frames.mean() / max(truth.mean(), 1e-6)
    if abs(brightness - 1) > _MAX_BRIGHTNESS_CHANGE:
        names.append(f"{'darker' if brightness < 1 else 'brighter'} ({brightness:.0%} of the simulator's brightness)")
        frames /= max(brightness, 1e-6)

    def error(candidate: NDArray) -> float:
        return float(np.square(candidate - truth).mean())

    flips = {"": lambda frames: frames, **_MENDS}
    candidates = {(flip, bgr): mend(frames)[..., :: -1 if bgr else 1] for flip, mend in flips.items() for bgr in (0, 1)}
    flip, bgr = min(candidates, key=lambda name: error(candidates[name]))
    if error(candidates[flip, bgr]) < 0.7 * error(frames):
        names += filter(None, [flip, "BGR, not RGB" if bgr else ""])
    if names:
        return "are " + " and ".join(names)
    difference = np.abs(frames - truth).mean()
    return (
        f"differ from the simulator's by {difference:.1f} of 255 on average" if difference > _MAX_PIXEL_ERROR else None
    )


def image_lag(recorded: NDArray, simulated: NDArray) -> int:
    """By how many steps, -1, 0 or 1, an episode's (steps, height, width, 3) frames trail the simulator's."""
    if recorded.shape != simulated.shape or len(recorded) < 3:
        return 0
    inner = recorded[1:-1].astype(np.float32)
    errors = {lag: np.square(inner - np.roll(simulated, lag, axis=0)[1:-1]).mean() for lag in (0, -1, 1)}
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < 0.5 * errors[0] else 0
