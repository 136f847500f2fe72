"""Which frame of a video was recorded with each row of a table.

Recorders write times in one of two ways. Some store one frame for each row, and then either side's times may be
nominal ones that no clock gave. Others let the camera run by itself, and then only the times connect the two.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.data.episodes import RecordingError

# All in frame periods.
_MAX_OFFSET = 0.45  # Of a row from a frame that is clearly its frame.
_MAX_OFFSET_SPREAD = 0.6  # Jitter stays within it. Offsets that spread further come from clocks that drift apart.
_MAX_WAIT = 0.75  # Of a row for the nearest frame of a camera that runs by itself. More means that one was dropped.
_ROUNDING = 0.01

_CONTAINER_TICK = 1.1e-3  # s. Matroska rounds times to milliseconds.
_NTSC_RATIO = 1.002  # 29.97 frames a second are a real camera's, and never 30 mislabelled.


@dataclass(frozen=True)
class RowTimes:
    """When the rows of one episode were recorded.

    Attributes:
        seconds: (row,) since the start of the episode's video.
        fps: The rows a second that the dataset declares.
        counters: (row,) a count of the recorded rows, which skips those that were cut unless it was made anew.
    """

    seconds: NDArray[np.float64]
    fps: float
    counters: NDArray | None = None


def frames_of_rows(rows: RowTimes, frame_seconds: NDArray) -> NDArray[np.int64]:
    """Return the (row,) position of each row's frame, or raise a `RecordingError` that says why there is none.

    Args:
        frame_seconds: (frame,) rising, the times of the episode's frames since the start of its video.
    """
    n_rows = len(rows.seconds)
    n_frames = len(frame_seconds)
    period = frame_period(frame_seconds, rows.fps)
    if n_frames == n_rows and not _has_dropped_frames(rows, frame_seconds, period):
        return np.arange(n_rows)
    if n_frames == 0:
        raise RecordingError(f"has video for 0 of its {n_rows} steps")
    if not np.isfinite(rows.seconds).all() or (np.diff(rows.seconds) <= 0).any():
        raise RecordingError(f"has {n_frames} frames for {n_rows} rows, and timestamps that do not rise")

    nearest = _nearest(frame_seconds, rows.seconds, period)
    offsets = (rows.seconds - frame_seconds[nearest]) / period
    is_clear = np.abs(offsets).max() <= _MAX_OFFSET and np.ptp(offsets) <= _MAX_OFFSET_SPREAD
    is_nominal = _is_regular(frame_seconds, 1 / rows.fps)
    if is_clear and (np.diff(nearest) > 0).all():
        is_exact = np.abs(offsets).max() <= _ROUNDING + _CONTAINER_TICK / period
        is_one_a_row = is_nominal or not is_exact
        if is_one_a_row and _counters_disagree(rows.counters, nearest):
            raise RecordingError(
                f"has {n_frames} frames for {n_rows} rows, whose timestamp and frame_index point to different frames"
            )
        return nearest

    _require_frame_near_each_row(rows, frame_seconds, offsets, period)
    if is_nominal or not _runs_by_itself(rows, frame_seconds, period):
        raise RecordingError(
            f"has {n_frames} frames over {np.ptp(frame_seconds):.2f} s for {n_rows} rows whose timestamps span "
            f"{np.ptp(rows.seconds):.2f} s and fall between the frames, so it is unknown which frame is a row's"
        )
    return nearest


def frame_period(frame_seconds: NDArray, fps: float) -> float:
    """Return the usual seconds between two frames. A single frame is taken to last `1 / fps`."""
    return float(np.median(np.diff(frame_seconds))) if len(frame_seconds) > 1 else 1 / fps


def row_rate(seconds: NDArray) -> float | None:
    """Measure the rows a second from their (row,) timestamps, leaving out gaps. Return None if they do not rise."""
    intervals = np.diff(seconds)
    if len(intervals) == 0 or not (intervals > 0).all():
        return None
    usual = intervals[intervals <= 1.5 * np.quantile(intervals, 0.5, method="lower")]
    return float(1 / usual.mean())


def _nearest(candidates: NDArray, seconds: NDArray, period: float) -> NDArray[np.int64]:
    """Find the nearest of the rising `candidates` to each time. A tie goes to the earlier, which was there to see."""
    midpoints = (candidates[:-1] + candidates[1:]) / 2
    return np.searchsorted(midpoints + _ROUNDING * period, seconds)


def _is_regular(seconds: NDArray, period: float) -> bool:
    grid = seconds[0] + period * np.arange(len(seconds))
    return bool(np.abs(seconds - grid).max() <= _CONTAINER_TICK)


def _has_dropped_frames(rows: RowTimes, frame_seconds: NDArray, period: float) -> bool:
    """Tell whether the frames keep the rows' clock but skip a row, so that equal counts are a coincidence."""
    has_gap = (np.diff(frame_seconds) > (1 + _MAX_WAIT) * period).any()
    if not has_gap or not (np.diff(rows.seconds) > 0).all():
        return False
    during_rows = frame_seconds[frame_seconds <= rows.seconds[-1] + _MAX_OFFSET * period]
    row_of_frame = _nearest(rows.seconds, during_rows, period)
    keeps_clock = (np.abs(rows.seconds[row_of_frame] - during_rows) <= _MAX_OFFSET_SPREAD / 2 * period).all()
    skips_a_row = (np.diff(row_of_frame) > 1).any()
    return bool(keeps_clock and skips_a_row)


def _counters_disagree(counters: NDArray | None, frames: NDArray) -> bool:
    """Tell whether the rows' counters skip, and otherwise than their frames do."""
    if counters is None:
        return False
    skips = np.diff(counters)
    return bool((skips > 1).any() and (skips != np.diff(frames)).any())


def _require_frame_near_each_row(rows: RowTimes, frame_seconds: NDArray, offsets: NDArray, period: float) -> None:
    is_after_end = rows.seconds >= frame_seconds[-1] + (1 - _ROUNDING) * period - _CONTAINER_TICK
    if is_after_end.any():
        raise RecordingError(
            f"has video for {(~is_after_end).sum()} of its {len(offsets)} steps: its {len(frame_seconds)} frames end "
            f"at {frame_seconds[-1]:.3f} s, and its timestamps at {rows.seconds[-1]:.3f} s"
        )
    lacks_frame = (np.abs(offsets) > _MAX_WAIT) & (rows.seconds < frame_seconds[-1])
    if lacks_frame.any():
        step = int(np.argmax(lacks_frame))
        raise RecordingError(
            f"has no frame for step {step}, at the timestamp {rows.seconds[step]:.3f} s: the camera dropped it, and "
            f"the nearest is {abs(offsets[step]) * period:.3f} s away"
        )


def _runs_by_itself(rows: RowTimes, frame_seconds: NDArray, period: float) -> bool:
    """Tell whether a camera with its own rate explains the frames better than one frame a row with wrong times."""
    unused_by_count = len(frame_seconds) - len(rows.seconds)
    if unused_by_count < 0:
        return True
    mean_period = np.ptp(frame_seconds) / max(1, len(frame_seconds) - 1)
    if 1 < mean_period * rows.fps <= _NTSC_RATIO:
        return True
    is_outside = (frame_seconds < rows.seconds[0] - period) | (frame_seconds > rows.seconds[-1] + period)
    has_cut_rows = (np.diff(rows.seconds) > (1 + _MAX_WAIT) / (row_rate(rows.seconds) or rows.fps)).any()
    is_much_faster = mean_period * (row_rate(rows.seconds) or rows.fps) < _MAX_WAIT
    return bool(is_much_faster or not (is_outside.any() or has_cut_rows))
