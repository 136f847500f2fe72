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
_MAX_INTERVAL = 1.5  # Between two frames, or two rows, with none missing between them.
_ROUNDING = 0.01

_CONTAINER_TICK = 1.1e-3  # s. Matroska rounds times to milliseconds.
_NTSC_RATIO = 1.002  # 29.97 frames a second are a real camera's, and never 30 mislabelled.


@dataclass(frozen=True)
class RowTimes:
    """When the rows of one episode were recorded.

    Attributes:
        seconds: (row,) on the clock of the video's frames.
        fps: The rows a second that the dataset declares.
        counters: (row,) a count of the recorded rows, which skips those that were cut unless it was made anew.
    """

    seconds: NDArray[np.float64]
    fps: float
    counters: NDArray | None = None


def frames_of_rows(rows: RowTimes, frame_seconds: NDArray) -> NDArray[np.int64]:
    """Return the (row,) position of each row's frame, or raise a `RecordingError` that says why there is none.

    Args:
        frame_seconds: (frame,) rising, the times of the episode's frames.
    """
    n_rows = len(rows.seconds)
    n_frames = len(frame_seconds)
    period = frame_period(frame_seconds, rows.fps)
    if n_frames == n_rows and not _has_dropped_frames(rows, frame_seconds, period):
        return np.arange(n_rows)
    if n_frames == n_rows + 1 and is_regular(frame_seconds, 1 / rows.fps) and _are_uncut(rows, frame_seconds[0]):
        return np.arange(n_rows)  # The last frame shows what the last action did.
    if n_frames == 0:
        raise RecordingError(f"has video for 0 of its {n_rows} steps")
    if not np.isfinite(rows.seconds).all() or (np.diff(rows.seconds) <= 0).any():
        raise RecordingError(f"has {n_frames} frames for {n_rows} rows, and timestamps that do not rise")

    nearest = _nearest(frame_seconds, rows.seconds)
    offsets = (rows.seconds - frame_seconds[nearest]) / period
    is_nominal = is_regular(frame_seconds, 1 / rows.fps)
    if _is_clear_match(nearest, offsets):
        is_exact = np.abs(offsets).max() <= _ROUNDING + _CONTAINER_TICK / period
        is_one_a_row = is_nominal or not is_exact
        if is_one_a_row and _counters_disagree(rows.counters, _frame_counters(frame_seconds, period)[nearest]):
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
    usual = intervals[intervals <= _MAX_INTERVAL * np.quantile(intervals, 0.5, method="lower")]
    return float(1 / usual.mean())


def _nearest(frame_seconds: NDArray, seconds: NDArray) -> NDArray[np.int64]:
    """Find the nearest frame to each time."""
    # Rounding decides where a row lies midway, and stored runs' fingerprints hold its choices. Keep this arithmetic.
    midpoints = frame_seconds[:-1] + 0.5 / np.round(1 / np.diff(frame_seconds), 6)
    return np.searchsorted(midpoints, seconds, side="right")


def is_regular(seconds: NDArray, period: float) -> bool:
    grid = seconds[0] + period * np.arange(len(seconds))
    return bool(np.abs(seconds - grid).max() <= _CONTAINER_TICK)


def _are_uncut(rows: RowTimes, start: float) -> bool:
    """Tell whether the rows begin with the video, at `start` seconds, and skip nothing."""
    intervals = np.diff(rows.seconds)
    has_gap = (intervals > _MAX_INTERVAL / (row_rate(rows.seconds) or rows.fps)).any()
    skips = rows.counters is not None and (np.diff(rows.counters) > 1).any()
    return bool(abs(rows.seconds[0] - start) * rows.fps <= _MAX_OFFSET and not has_gap and not skips)


def _has_dropped_frames(rows: RowTimes, frame_seconds: NDArray, period: float) -> bool:
    """Tell whether the frames have a gap where the rows have none, so that equal counts may be a coincidence."""
    frame_intervals = np.diff(frame_seconds)
    row_intervals = np.diff(rows.seconds)
    is_gap = frame_intervals > _MAX_INTERVAL * period
    rows_go_on = frame_intervals - row_intervals > (_MAX_INTERVAL - 1) * period
    return bool((is_gap & rows_go_on).any() and (row_intervals > 0).all())


def _is_clear_match(nearest: NDArray, offsets: NDArray) -> bool:
    """Tell whether each row lies close to a frame of its own, by `offsets` in periods, on a clock that keeps pace."""
    advances = np.diff(nearest)
    if np.abs(offsets).max() > _MAX_OFFSET or np.ptp(offsets) > _MAX_OFFSET_SPREAD or (advances < 1).any():
        return False
    # Clocks that drift apart look aligned again after each whole period, but the offsets then creep from row to row.
    creep = np.diff(offsets)[advances == 1]
    if len(creep) < 2:
        return True
    is_steady = abs(creep.mean()) > 2 * creep.std() / np.sqrt(len(creep))
    return not (is_steady and abs(creep.mean()) * nearest[-1] > _MAX_OFFSET_SPREAD)


def _frame_counters(frame_seconds: NDArray, period: float) -> NDArray:
    """Count the frames as the camera did, with those that it dropped."""
    return np.cumsum(np.maximum(1, np.rint(np.diff(frame_seconds, prepend=frame_seconds[0]) / period)))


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
    intervals = np.diff(frame_seconds, prepend=frame_seconds[0], append=frame_seconds[-1])
    is_in_gap = intervals[np.searchsorted(frame_seconds, rows.seconds)] > _MAX_INTERVAL * period
    longest_wait = np.where(is_in_gap, _MAX_OFFSET, _MAX_WAIT)
    lacks_frame = (np.abs(offsets) > longest_wait) & (rows.seconds < frame_seconds[-1])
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
    row_period = 1 / (row_rate(rows.seconds) or rows.fps)
    has_cut_rows = (np.diff(rows.seconds) > _MAX_INTERVAL * row_period).any()
    is_much_faster = row_period > _MAX_INTERVAL * mean_period
    return bool(is_much_faster or not (is_outside.any() or has_cut_rows))
