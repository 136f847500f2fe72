"""Whether each camera shows what its column showed in the demonstrations. It needs no torch.

Frames are compared as thumbnails, in a form that the brightness and the colour of the light hardly change. A fault is
named only if the frame is unlike the demonstrations', and undoing that fault makes it like them across much of the
picture. A moved object or a shadow changes a part, and is not undone so.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from pfp.core.description import CameraRecord
from pfp.core.errors import PfpError
from pfp.data.kinds.image import as_uint8, channels_last
from pfp.data.thumbnails import recorded_thumbnails, thumbnails

_DARK = 12.0  # Added to the levels before their logarithm, since the colour of a dark cell is mostly noise.
_LEAST_CONTRAST = 0.03  # Of the logarithm of the brightness. A plainer picture has no layout to compare.
# How far another light may shift a whole picture: in log(red / blue), and in log(green) against the other two.
_WHITE_BALANCE = np.array([0.7, 0.3])

# Distances. Between two layouts it is one minus their correlation.
_LEAST_UNLIKE = 0.2
_LEFT_BY_FAULT = 0.35  # Undoing a fault must leave less than this share of the distance.
_LEFT_AMONG_SCENES = 0.2  # Or than this, if the demonstrations are as far from each other.
_FIXED_VIEW = 0.25  # Within this distance of each other, the demonstrations all show one scene from one place.
_RELATED = 0.4
_UNRELATED = 0.85

_CLEARLY_NEARER = 0.25  # For one cell, in standard deviations of the picture's brightness.
_LEAST_SHARE = 0.25  # Of the cells, that must speak for a fault beyond those that speak against it.
_USUAL_VIEW = 0.15  # Of the recorded frames, of which up to half are first frames.
_MUCH_LIGHTER = 0.3  # For one cell, in the logarithm of its brightness.
_MOST_CELLS = 0.5

_LEFT_OF_TINT = 0.5  # Undoing BGR must leave less than this share of the colours' error.
_CLEAR_TINT = 0.1  # For one cell, in log(red / blue).
_LEAST_TINTED_SHARE = 0.08  # Of the cells. Fewer may be one object in a new colour.
_WIDELY_TINTED_SHARE = 0.35

_Undo = Callable[[NDArray], NDArray]
_TURNS: dict[str, _Undo] = {
    "is upside down, as if flipped": lambda image: image[::-1],
    "is upside down, as if turned": lambda image: image[::-1, ::-1],
    "is mirrored": lambda image: image[:, ::-1],
}


@dataclass(frozen=True)
class Mismatch:
    """A camera that does not show what its column did.

    Attributes:
        problem: It ends a sentence that begins with the column's name.
        has_cause: Whether a swap, a turn or the order of the colours explains it. Otherwise it may be a new scene.
    """

    column: str
    problem: str
    has_cause: bool = True


def require_matching_cameras(records: Mapping[str, CameraRecord], frames: Mapping[str, ArrayLike]) -> None:
    """Refuse cameras that clearly do not show what their columns showed in the demonstrations.

    Args:
        records: By column, as in a model's `description["recorded"]["cameras"]`.
        frames: By column, one raw frame in any form that a Controller takes. Columns without a record are ignored.
    """
    problems = [f"{mismatch.column!r} {mismatch.problem}" for mismatch in camera_mismatches(records, frames)]
    if problems:
        raise PfpError(
            f"The cameras do not show what they did in the demonstrations. {' '.join(problems)} If they are right, "
            "set guard=false."
        )


def camera_mismatches(records: Mapping[str, CameraRecord], frames: Mapping[str, ArrayLike]) -> Iterator[Mismatch]:
    """Yield what `require_matching_cameras` refuses."""
    cameras = {}
    seen: dict[tuple[str, int], NDArray] = {}
    for column, record in records.items():
        views = recorded_thumbnails(record).swapaxes(0, 1)
        for view, recorded in enumerate(views):
            name = f"view {view} of {column!r}" if len(views) > 1 else repr(column)
            cameras[column, view] = _Camera(name, recorded, np.array(record["episodes"]))
        if column in frames:
            frame = as_uint8(column, channels_last(np.asarray(frames[column])))
            seen |= {(column, view): thumbnail for view, thumbnail in enumerate(thumbnails(frame))}

    for (column, view), thumbnail in seen.items():
        if thumbnail.max() <= _DARK:  # A dead camera is the guard's to name.
            continue
        camera = cameras[column, view]
        others = [other for other in cameras.values() if other is not camera]
        where = f"(view {view}) " if (column, 1) in cameras else ""
        if cause := camera.cause_of(thumbnail, others):
            yield Mismatch(column, where + cause)
        elif camera.is_unrelated_to(thumbnail):
            problem = "shows something else than in every demonstration. Is it another camera, or has it been moved?"
            yield Mismatch(column, where + problem, has_cause=False)


class _Looks:
    """What (n, h, w, 3) thumbnails look like, in the cells that the (h, w) mask `is_picture` marks.

    Attributes:
        brightness: (n, cell) its logarithm, with a mean of 0.
        layout: The same with a variance of 1, unless the picture `is_plain`.
        cast: (n, 2) the mean colour, as `_WHITE_BALANCE` measures it.
        tints: (n, cell) log(red / blue), beside that.
    """

    def __init__(self, images: NDArray, is_picture: NDArray[np.bool_]) -> None:
        levels = images[:, is_picture] + _DARK
        brightness = np.log(levels.mean(axis=-1))
        self.brightness = brightness - brightness.mean(axis=1, keepdims=True)
        contrast = brightness.std(axis=1)
        self.is_plain = contrast < _LEAST_CONTRAST
        self.layout = self.brightness / np.maximum(contrast, _LEAST_CONTRAST)[:, None]
        colors = np.log(levels) @ np.array([[1, -0.5], [0, 1], [-1, -0.5]])
        self.cast = colors.mean(axis=1)
        self.tints = colors[..., 0] - self.cast[:, :1]

    def cast_shifts(self, other: "_Looks") -> NDArray:
        """Return (n, the other's n, 2): how far the mean colours are apart, beyond what a light can do."""
        return (np.abs(self.cast[:, None] - other.cast) - _WHITE_BALANCE).clip(min=0)

    def distances(self, other: "_Looks") -> NDArray:
        """Return (n, the other's n)."""
        return np.square(self.layout[:, None] - other.layout).mean(axis=-1) / 2 + self.cast_shifts(other).sum(axis=-1)


@dataclass(frozen=True)
class _Match:
    """How a thumbnail differs from the nearest recorded one.

    Attributes:
        similar_share: Of the recorded thumbnails, those that are like it.
        residuals: (h, w) in standard deviations of the picture's brightness.
        changed_share: Of the cells, those that are much lighter or darker.
        has_other_cast: Whether no light gives the one the other's colour.
    """

    distance: float
    similar_share: float
    residuals: NDArray
    changed_share: float
    has_other_cast: bool


class _Camera:
    """One camera's (frame, h, w, 3) thumbnails from the demonstrations, with the (frame,) episode of each."""

    def __init__(self, name: str, recorded: NDArray, episodes: NDArray) -> None:
        self.name = name
        self._recorded = recorded
        self._is_picture = _without_bars(recorded)
        self._looks = _Looks(recorded, self._is_picture)
        # A single demonstration can only be compared with itself.
        owners = episodes if len(set(episodes.tolist())) > 1 else np.arange(len(episodes))
        distances = np.where(owners[:, None] == owners, np.inf, self._looks.distances(self._looks))
        self._spread = float(distances.min(axis=1).max())  # How far a demonstration's frame can be from the others'.

    def _looks_of(self, thumbnail: NDArray) -> _Looks:
        return _Looks(thumbnail[None], self._is_picture)

    def match(self, thumbnail: NDArray) -> _Match:
        looks = self._looks_of(thumbnail)
        distances = looks.distances(self._looks)[0]
        nearest = distances.argmin()
        residuals = np.zeros(self._is_picture.shape)
        residuals[self._is_picture] = _from_median(looks.layout[0] - self._looks.layout[nearest])
        changes = _from_median(looks.brightness[0] - self._looks.brightness[nearest])
        has_other_cast = bool(looks.cast_shifts(self._looks)[0, nearest].sum() > _LEAST_UNLIKE)
        similar_share = float((distances < _LEAST_UNLIKE).mean())
        return _Match(distances[nearest], similar_share, residuals, (changes > _MUCH_LIGHTER).mean(), has_other_cast)

    def _match_if_bumped(self, thumbnail: NDArray) -> _Match:
        """Return the best match of the thumbnail, when it may be moved by a cell in any direction."""
        padded = np.pad(thumbnail, [(1, 1), (1, 1), (0, 0)], mode="edge")
        shifted = sliding_window_view(padded, thumbnail.shape).reshape(-1, *thumbnail.shape)
        return self.match(shifted[_Looks(shifted, self._is_picture).distances(self._looks).min(axis=1).argmin()])

    def cause_of(self, thumbnail: NDArray, others: list["_Camera"]) -> str | None:
        """Name the fault that clearly explains a thumbnail, if one does."""
        as_it_is = self.match(thumbnail)
        distance = self._match_if_bumped(thumbnail).distance
        left = {}
        if distance > _LEAST_UNLIKE:
            most_left = distance * (_LEFT_BY_FAULT if distance > self._spread else _LEFT_AMONG_SCENES)
            causes: dict[str, tuple[_Camera, _Undo]] = {f"{turn}.": (self, undo) for turn, undo in _TURNS.items()}
            for other in others:
                if not self._resembles(other):
                    causes[f"shows what {other.name} did. Are the two cameras swapped?"] = (other, np.asarray)
            for cause, (camera, undo) in causes.items():
                undone = camera.match(undo(thumbnail))
                gains = (as_it_is.residuals - undo(undone.residuals))[self._is_picture & camera._is_picture]
                is_wide = _vote(gains, _CLEARLY_NEARER) > _LEAST_SHARE
                is_undone = undone.distance < most_left and camera._is_usual(undone)
                if is_undone and (is_wide or as_it_is.has_other_cast):
                    left[cause] = undone.distance
        if self._is_bgr(thumbnail):
            cause = "has red and blue swapped. Give it as RGB, and not in OpenCV's BGR."
            left[cause] = self.match(thumbnail[..., ::-1]).distance
        return min(left, key=left.__getitem__, default=None)

    def _is_usual(self, match: _Match) -> bool:
        """A moving camera must match a view that it often has, since a wrist that rolls sees rare ones upside down."""
        if self._spread > _FIXED_VIEW:
            return match.similar_share > _USUAL_VIEW
        return match.distance < max(_LEAST_UNLIKE, self._spread)

    def _resembles(self, other: "_Camera") -> bool:
        distances = _Looks(other._recorded, self._is_picture).distances(self._looks).min(axis=1)
        return bool(np.median(distances) < _LEAST_UNLIKE)

    def _is_bgr(self, thumbnail: NDArray) -> bool:
        if self.match(thumbnail[..., ::-1]).distance > _RELATED:
            return False
        in_place = self._share_explained_by_bgr(thumbnail, np.asarray)
        # A red and a blue object may trade places. So unless much is explained, the colours must differ in any order.
        in_any_order = self._share_explained_by_bgr(thumbnail, np.sort)
        return in_place > _WIDELY_TINTED_SHARE or min(in_place, in_any_order) > _LEAST_TINTED_SHARE

    def _share_explained_by_bgr(self, thumbnail: NDArray, arrange: Callable[[NDArray], NDArray]) -> float:
        as_it_is, undone = (self._tint_errors(image, arrange) for image in (thumbnail, thumbnail[..., ::-1]))
        return _vote(as_it_is - undone, _CLEAR_TINT) if undone.mean() < _LEFT_OF_TINT * as_it_is.mean() else 0

    def _tint_errors(self, thumbnail: NDArray, arrange: Callable[[NDArray], NDArray]) -> NDArray:
        """Return each cell's error in log(red / blue), against the recorded frame whose colours are nearest."""
        looks = self._looks_of(thumbnail)
        errors = np.abs(arrange(looks.tints) - arrange(self._looks.tints)) + looks.cast_shifts(self._looks)[0, :, :1]
        return errors[errors.mean(axis=1).argmin()]

    def is_unrelated_to(self, thumbnail: NDArray) -> bool:
        """Tell whether a camera that always showed one scene shows none of it."""
        if self._spread > _FIXED_VIEW or self._looks.is_plain.any() or self._looks_of(thumbnail).is_plain[0]:
            return False
        nearest = self._match_if_bumped(thumbnail)
        return nearest.distance > _UNRELATED and (nearest.changed_share > _MOST_CELLS or nearest.has_other_cast)


def _without_bars(recorded: NDArray) -> NDArray[np.bool_]:
    """Mark the (h, w) cells that lie within any black bars, which would make all pictures look alike."""
    is_lit = recorded.max(axis=(0, 3)) > _DARK
    inside = []
    for has_light in (is_lit.any(axis=1), is_lit.any(axis=0)):
        bar = min(has_light.argmax(), has_light[::-1].argmax())
        margin = min(bar + 1, len(has_light) // 3) if bar else 0  # The next cell holds the bar's edge.
        inside.append(np.pad(np.ones(len(has_light) - 2 * margin, bool), margin))
    return np.outer(*inside)


def _from_median(differences: NDArray) -> NDArray:
    return np.abs(differences - np.median(differences))


def _vote(gains: NDArray, clearly: float) -> float:
    """Return the share of the cells that clearly gain, less that of those that clearly lose."""
    return float((gains > clearly).mean() - (gains < -clearly).mean())
