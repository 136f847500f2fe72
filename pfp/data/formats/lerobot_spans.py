"""The videos of LeRobot v3, in which `meta/episodes` gives each episode a span of a file that it shares with others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.data.episodes import RecordingError
from pfp.data.formats.frame_timing import RowTimes, frame_period, frames_of_rows, is_regular
from pfp.data.formats.lerobot_meta import DatasetInfo
from pfp.data.numbering import as_ranges

# All in frames.
_MARGIN = 0.45  # How far before an episode's stated start its first frame may lie.
_MAX_OVERLAP = 1.5  # Converters round the end of an episode's video, some of them upwards.
_ROUNDING = 0.1
_MAX_STRAY_FRAMES = 3  # More frames after the last episode are those of one that was deleted.


class ShiftedFramesError(RecordingError):
    """A file has lost or gained frames, so that any of the episodes with these `numbers` may show another's."""

    def __init__(self, problem: str, numbers: Sequence[int]) -> None:
        super().__init__(problem)
        self.numbers = numbers


@dataclass(frozen=True, order=True)
class _Span:
    """Where the episode `number`, of `length` rows, lies in its file, in seconds. An unknown `end` is infinite."""

    begin: float
    end: float
    number: int
    length: int


class VideoSpans:
    """The spans of all of a dataset's episodes, chosen or not, since each says something about its neighbours.

    Args:
        trusts_meta: Whether to take the spans as they are in a file whose length does not fit them.
    """

    def __init__(self, info: DatasetInfo, entries: Sequence[Mapping[str, Any]], trusts_meta: bool) -> None:
        self._info = info
        self._trusts_meta = trusts_meta
        self._spans_in: dict[Path, list[_Span]] = defaultdict(list)
        self._overlapped: dict[tuple[str, int], int] = {}  # By a camera and an episode, an earlier one with its frames.
        self._ending_on_a_frame: set[str] = set()  # The cameras whose spans all end at the time of their last frame.
        for column in info.video_columns:
            stated = [entry for entry in entries if entry.get(f"videos/{column}/from_timestamp") is not None]
            files = [info.locate(column, entry) for entry in stated]
            spans = [_span_of(column, entry) for entry in stated]
            for span, file in sorted(zip(spans, files, strict=True)):
                self._spans_in[file].append(span)
            for file in set(files):
                self._note_overlaps(column, self._spans_in[file])
            if len(spans) > 1 and all(self._lasts(span, span.length - 1) for span in spans):
                self._ending_on_a_frame.add(column)

    def _note_overlaps(self, column: str, spans: Sequence[_Span]) -> None:
        taken_until = -np.inf
        taken_by = -1
        for span in spans:
            if span.end == np.inf:
                continue
            if span.begin < taken_until - _MAX_OVERLAP / self._info.fps:
                self._overlapped[column, max(span.number, taken_by)] = min(span.number, taken_by)
            if span.end > taken_until:
                taken_until = span.end
                taken_by = span.number

    def _lasts(self, span: _Span, frames: int) -> bool:
        return abs((span.end - span.begin) * self._info.fps - frames) <= _MARGIN

    def frames_of_rows(self, column: str, entry: Mapping[str, Any], rows: RowTimes, times: NDArray) -> NDArray:
        """Find the (row,) position of each row's frame in a file whose frames are shown at (frame,) `times` from 0."""
        span = _span_of(column, entry)
        if (column, span.number) in self._overlapped:
            raise RecordingError(
                f"is given the frames of episode {self._overlapped[column, span.number]} by meta/episodes, so its "
                "file_index or its from_timestamp there is stale"
            )
        spans = self._spans_in[self._info.locate(column, entry)]
        if not self._trusts_meta:
            self._require_expected_length(spans, times)

        margin = _MARGIN * frame_period(times, rows.fps)
        rows = replace(rows, seconds=span.begin + rows.seconds)
        first, stop = np.searchsorted(times, [span.begin - margin, span.end - margin])
        try:
            return first + frames_of_rows(rows, times[first:stop])
        except RecordingError:
            # LeRobot ends a span one period after its last frame. Some converters end it on that frame.
            is_frame_at_end = stop < len(times) and times[stop] <= span.end + margin
            is_anothers = any(span.begin < other.begin <= span.end + margin for other in spans)
            if not is_frame_at_end or is_anothers or not (stop == len(times) - 1 or column in self._ending_on_a_frame):
                raise
        return first + frames_of_rows(rows, times[first : stop + 1])

    def _require_expected_length(self, spans: Sequence[_Span], times: NDArray) -> None:
        """Refuse a shared file that was encoded again with a frame more or less, which shifts all later episodes.

        Such a file has evenly spaced frames. In any other, each frame has kept its time.
        """
        fps = self._info.fps
        if len(spans) < 2 or not is_regular(times, 1 / fps):
            return
        last = spans[-1]
        expected = round(last.begin * fps) + last.length
        are_end_to_end = all(abs(later.begin - earlier.end) * fps <= _ROUNDING for earlier, later in pairwise(spans))
        if are_end_to_end and last.end < np.inf and not self._lasts(spans[0], spans[0].length):
            expected = max(expected, int(last.end * fps + _ROUNDING))  # These episodes have frames without a row.
        has_one_a_row = all(self._lasts(span, span.length) for span in spans)
        surplus = len(times) - expected
        if surplus < 0 or (are_end_to_end and has_one_a_row and 0 < surplus <= _MAX_STRAY_FRAMES):
            numbers = [span.number for span in spans]
            raise ShiftedFramesError(
                f"shares a video of {len(times)} frames, for which meta/episodes lists {expected}. It is unknown where "
                f"frames were {'lost' if surplus < 0 else 'added'}, so any of the episodes {as_ranges(numbers)} may be "
                "shifted",
                numbers,
            )


def _span_of(column: str, entry: Mapping[str, Any]) -> _Span:
    begin = entry[f"videos/{column}/from_timestamp"] or 0.0
    end = entry.get(f"videos/{column}/to_timestamp") or np.inf
    return _Span(begin, end, entry["episode_index"], entry["length"])
