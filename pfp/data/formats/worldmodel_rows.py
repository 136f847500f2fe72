"""What stable-worldmodel's layouts share: each column has a row for each step, and an episode is a span of rows."""

import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pfp.core.errors import PfpError
from pfp.data.episodes import Column, Episodes, RecordingError, explain_failure
from pfp.data.formats import DEPTH_MODES
from pfp.data.formats.video import VideoFile, frame_times, read_frames_at

INDEX_ARRAYS = ("ep_len", "ep_offset")


class RowEpisodes(Episodes):
    """The base of the readers of stable-worldmodel's layouts."""

    format_name = "stable-worldmodel"

    def _cut_into_episodes(self, lengths: NDArray, first_rows: NDArray, numbers: Sequence[int] | None = None) -> None:
        """Keep the chosen ones of the stored (episode,) spans. Without `numbers`, they count from 0."""
        if lengths.ndim != 1 or first_rows.shape != lengths.shape:
            raise PfpError(f"{self.path} has {lengths.size} ep_len but {first_rows.size} ep_offset.")
        chosen = self._choose(range(len(lengths)) if numbers is None else numbers)
        self.lengths = lengths[chosen].astype(np.int64)
        self._first_rows = first_rows[chosen].astype(np.int64)
        self.metadata["last_action_is_padding"] = True  # No action leaves the last frame, so it may be NaN.

    def _rows_of(self, episode: int, start: int, stop: int, stored_rows: int) -> slice:
        """Return where an episode's steps lie in a column of `stored_rows` rows."""
        first_row = int(self._first_rows[episode])
        end_row = first_row + int(self.lengths[episode])
        if first_row < 0:
            raise RecordingError(f"has the ep_offset {first_row}")
        if end_row > stored_rows:
            raise RecordingError(f"ends at row {end_row}, but has {stored_rows} rows")
        return slice(first_row + start, first_row + stop)

    def _add_column(self, name: str, describe: Callable[[], Column] | None = None) -> None:
        """Offer a column, or note why it is unreadable. By default, its first step tells its shape and dtype."""
        if not len(self) or self.lengths[0] < 1:  # The dataset will be refused.
            return
        try:
            self.columns[name] = describe() if describe else _column_of(self._read(name, 0, start=0, stop=1))
        except PfpError as error:
            self.unreadable[name] = str(error).removeprefix(f"{self.path}: column {name!r} of ").rstrip(".")
        except Exception as error:  # Each codec has its own errors for a damaged file.
            self.unreadable[name] = explain_failure(error, self.files(name, 0))

    def _read_video(self, video: VideoFile, episode: int, start: int, stop: int) -> NDArray:
        """The video's frame rate is only a setting of its writer, and so is not taken for the control rate."""
        n_frames = len(frame_times(video))
        if n_frames != self.lengths[episode]:
            advice = self.advice_to_exclude([self.numbers[episode]])
            raise RecordingError(f"has {n_frames} frames for {self.lengths[episode]} steps. {advice}")
        return read_frames_at(video, range(start, stop))

    def _read_images(self, column: str, episode: int, start: int, images: Iterable[Path | bytes | None]) -> NDArray:
        """Decode the image files of the steps from `start` on, as (step, h, w, 3), or (step, h, w, 1) if grey."""
        frames = []
        for step, source in enumerate(images, start):
            try:
                frames.append(_decode(source))
                if column in self.columns and frames[-1].shape != self.columns[column].shape:
                    raise RecordingError(f"has shape {frames[-1].shape}, expected {self.columns[column].shape}")
            except Exception as error:
                reason = explain_failure(error, [source] if isinstance(source, Path) else self.files(column, episode))
                number = self.numbers[episode]
                raise PfpError(
                    f"{self.path}: column {column!r} of episode {number} cannot be read at step {step}: {reason}. "
                    f"{self.advice_to_exclude([number])}."
                ) from error
        return np.stack(frames)


def _column_of(steps: NDArray) -> Column:
    return Column(steps.shape[1:], steps.dtype)


def _decode(source: Path | bytes | None) -> NDArray:
    if source is None:
        raise RecordingError("holds no image there")
    with Image.open(source if isinstance(source, Path) else io.BytesIO(source)) as image:
        has_one_channel = image.mode in ("L", *DEPTH_MODES)
        return np.asarray(image)[..., None] if has_one_channel else np.asarray(image.convert("RGB"))
