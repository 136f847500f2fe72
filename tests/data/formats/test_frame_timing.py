"""For any timing, gaps, container and codec, a row gets its own frame or a clear refusal."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest

import pfp
from pfp.data.episodes import RecordingError
from pfp.data.formats.frame_timing import RowTimes, frames_of_rows
from tests.recordings import TOP, Take, numbers_on, write_lerobot

FPS = 30
CAUSE = re.compile("timestamp|has video for")
QUIET_X265 = "log-level=none:pools=none:frame-threads=1"
ENCODINGS = [
    ("mp4", "libx264", {"g": "2", "preset": "ultrafast"}),
    ("mp4", "libx264", {"x264-params": "open-gop=1:keyint=7:bframes=3:b-adapt=0:scenecut=0"}),
    ("mp4", "libx265", {"preset": "ultrafast", "x265-params": f"keyint=9:{QUIET_X265}"}),
    ("mp4", "mpeg4", {"bf": "2", "g": "6", "qmax": "3"}),
    ("mp4", "libsvtav1", {"g": "2", "preset": "12", "svtav1-params": "lp=1"}),
    ("mov", "libx264", {"g": "250"}),
    ("mkv", "libx264", {"g": "5", "bf": "2"}),
    ("mkv", "ffv1", {}),
    ("webm", "libvpx-vp9", {"g": "8", "deadline": "realtime"}),
    ("ts", "libx264", {"g": "6", "bf": "2"}),
]


@dataclass
class Recording:
    """What was stored, the number on each row's true frame (-1 if it is lost), and whether the files show which."""

    take: Take
    truth: np.ndarray
    is_plain: bool


def draw_kept_rows(rng, count):
    kept = np.arange(count)
    cut = rng.choice(["none", "none", "front", "back", "middle", "scattered"])
    size = rng.integers(1, count // 3)
    if cut == "scattered":
        return np.delete(kept, rng.choice(count, size // 2 + 1, replace=False))
    start = {"none": count, "front": 0, "back": count - size, "middle": count // 3}[cut]
    return np.delete(kept, np.s_[start : start + size])


def draw_one_frame_a_row(rng, count):
    """A loop that runs as fast as it can, and stores a frame and a row each time, with true or nominal times."""
    rate = rng.choice([30, 30, 29, 27, 25])
    intervals = np.full(count, 1 / rate)
    habit = rng.choice(["steady", "steady", "jitters", "slows"])
    if habit == "slows":
        intervals[count // 2 :] *= 1.25
    true_times = np.cumsum(intervals) - intervals[0]
    if habit == "jitters":
        true_times[1:] += rng.uniform(-0.2, 0.2, count - 1) / rate
    clocks = [true_times, np.arange(count) / FPS]
    row_clock, frame_clock = rng.integers(2, size=2)

    kept = draw_kept_rows(rng, count)
    shown = np.arange(count)
    is_whole = len(kept) == count
    same_clock = row_clock == frame_clock or (rate == FPS and habit != "slows")
    if rng.random() < 0.2 and frame_clock == 0 and same_clock:
        shown = np.delete(shown, rng.integers(1, count - 1))
    counters = np.arange(len(kept)) if rng.random() < 0.5 else kept
    take = Take(0, kept, clocks[row_clock][kept], counters, shown, clocks[frame_clock][shown])
    truth = np.where(np.isin(kept, shown), kept, -1)
    is_plain = (same_clock or is_whole) and (truth >= 0).all()
    return Recording(take, truth, is_plain)


def draw_free_camera(rng, count):
    """A camera with a rate of its own. A row's frame is the nearest."""
    rate = rng.choice([14, 20, 26, 50, 60])  # No row lies midway between two of their frames.
    kept = draw_kept_rows(rng, count)
    frame_times = np.arange(np.ceil(count / FPS * rate)) / rate
    truth = np.abs(frame_times - kept[:, None] / FPS).argmin(axis=1)
    take = Take(0, kept, frames=np.arange(len(frame_times)), frame_times=frame_times)
    return Recording(take, truth, is_plain=len(kept) == count)


def draw_recording(rng, longest):
    draw = draw_free_camera if rng.random() < 0.25 else draw_one_frame_a_row
    while True:
        recording = draw(rng, int(rng.integers(12, longest)))
        # As many frames as rows always mean one for each, unless the frames' times show a gap.
        is_coincidence = draw is draw_free_camera and len(recording.take.frames) == len(recording.take.steps)
        if not is_coincidence:
            return recording


def test_the_times_alone_give_a_row_its_frame_or_a_refusal():
    outcomes = Counter()
    for seed in range(1500):
        recording = draw_recording(np.random.default_rng(seed), longest=120)
        take = recording.take
        seconds = take.steps / FPS if take.timestamps is None else take.timestamps
        counters = take.steps if take.frame_index is None else take.frame_index
        try:
            positions = frames_of_rows(RowTimes(seconds, FPS, counters), take.frame_times)
        except RecordingError as error:
            assert not recording.is_plain and CAUSE.search(str(error)), (seed, error)
            outcomes["refused"] += 1
        else:
            assert take.frames[positions].tolist() == recording.truth.tolist(), seed
            outcomes["read"] += 1
    assert outcomes["read"] > 1000 and outcomes["refused"] > 50


@pytest.mark.parametrize("seed", range(40))
def test_a_row_gets_its_own_frame_from_any_file_or_a_refusal(tmp_path, seed, monkeypatch):
    monkeypatch.setenv("SVT_LOG", "0")
    rng = np.random.default_rng(seed)
    suffix, codec, options = ENCODINGS[seed % len(ENCODINGS)]
    recordings = [draw_recording(rng, longest=36) for _ in range(3)]
    first_frames = 80 * np.arange(3)
    takes = [
        replace(recording.take, number=number, frames=recording.take.frames + first_frames[number])
        for number, recording in enumerate(recordings)
    ]
    version = "v3.0" if seed // len(ENCODINGS) % 2 else "v2.1"
    path = write_lerobot(tmp_path, takes, [TOP], version, suffix=suffix, codec=codec, options=options)

    episodes = pfp.open_episodes(path)
    for number in rng.permutation(3):
        recording = recordings[number]
        try:
            whole = numbers_on(episodes.read(TOP, number))
        except pfp.PfpError as error:
            assert not recording.is_plain and CAUSE.search(str(error)), error
            assert f"exclude_episodes=[{number}]" in str(error)
            continue
        assert whole == (recording.truth + first_frames[number]).tolist()
        for start in rng.integers(len(whole), size=4):
            assert numbers_on(episodes.read(TOP, number, start, start + 2)) == whole[start : start + 2]
