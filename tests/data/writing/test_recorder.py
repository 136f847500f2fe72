"""`pfp.Recorder`: what it stores, and that no way of ending loses an episode."""

import errno
import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pytest
import zarr
from einops import rearrange

import pfp
from pfp.core.storage import read_json
from pfp.data.episodes import Column
from pfp.data.writing.recording import Recording
from pfp.data.writing.writer import ZarrWriter
from tests.commands import command, train
from tests.data.formats.test_formats import whole


def record(recorder, value, steps=3):
    for _ in range(steps):
        recorder.add({"state": [value, 0]}, np.float32([value]))


def test_a_recorder_keeps_finished_episodes_when_its_process_is_killed(tmp_path):
    program = """
import os, sys, pfp
recorder = pfp.Recorder(sys.argv[1], control_hz=15)
for value in (0, 0.5, 9):
    recorder.add({"state": [value, 0]}, [value])
    if value == 9:
        os.kill(os.getpid(), 9)
    recorder.end_episode()
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "a.zarr"]).returncode == -signal.SIGKILL
    with pfp.Recorder(tmp_path / "a.zarr") as recorder:
        record(recorder, 7)
        recorder.discard_episode()
        record(recorder, 2, steps=2)
    episodes = pfp.open_episodes(tmp_path / "a.zarr")
    assert (episodes.lengths.tolist(), whole(episodes, "state")[:, 0].tolist()) == ([1, 1, 2], [0, 0.5, 2, 2])
    assert episodes.metadata["control_hz"] == 15


def test_a_recorder_that_died_in_mid_write_loses_only_that_episode(tmp_path):
    with pfp.Recorder(tmp_path / "a.zarr") as recorder:
        record(recorder, 1)
    ZarrWriter(tmp_path / "a.zarr").append("state", np.full((5, 2), 9.0))
    zarr.open_array(tmp_path / "a.zarr/meta/episode_ends").resize((2,))
    assert whole(pfp.open_episodes(tmp_path / "a.zarr"), "state")[:, 0].tolist() == [1, 1, 1]
    with pfp.Recorder(tmp_path / "a.zarr") as recorder:
        record(recorder, 2, steps=1)
        with mock.patch.object(Path, "replace", side_effect=OSError("full")), pytest.raises(pfp.PfpError):
            recorder.end_episode()
    assert zarr.open_array(tmp_path / "a.zarr/data/state")[:, 0].tolist() == [1, 1, 1, 2]


def test_a_recorder_refuses_what_would_spoil_a_dataset(tmp_path, arm_data):
    with pytest.raises(pfp.PfpError, match="not written by a Recorder"):
        pfp.Recorder(arm_data)
    with pfp.Recorder(tmp_path / "a.zarr") as recorder:
        with pytest.raises(pfp.PfpError, match="Another Recorder"):
            pfp.Recorder(tmp_path / "a.zarr")
        record(recorder, 1)
        for observation, message in [
            ({"state": [1]}, "of shape"),
            ({"state": [1, np.nan]}, "NaN"),
            ({"joints": [1]}, "columns"),
            ({"../x": 1}, "plain name, of letters"),
            ({"state": ["a", "b"]}, "needs numbers"),
        ]:
            with pytest.raises(pfp.PfpError, match=message):
                recorder.add(observation, [0.0])
    assert pfp.open_episodes(tmp_path / "a.zarr").lengths.tolist() == [3]


def picture(step, height=120, width=160):
    """Smooth colours that move, and whose brightness tells the step."""
    rows, columns = np.mgrid[:height, :width]
    waves = np.sin((columns[..., None] + 2 * step) / 25 + rows[..., None] / 40 + [0, 2, 4])
    return (50 + 3 * (step % 50) + 40 * waves).astype(np.uint8)


def film(recorder, steps):
    for step in steps:
        recorder.add({"state": [step, 0.5], "front": picture(step)}, [step + 1.0])


def assert_shows(episodes, episode, steps):
    assert episodes.read("state", episode)[:, 0].tolist() == list(steps)
    errors = episodes.read("front", episode).astype(float) - [picture(step) for step in steps]
    assert np.sqrt((errors**2).mean(axis=(1, 2, 3))).max() < 2.5  # The next step's picture is over 3 away.


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_cameras_become_videos_and_all_else_stays_exact(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (120, 160, 4), np.uint8)

    def cameras(step):
        first = rearrange(picture(step), "h w c -> c h w")
        pair = np.stack([picture(step), picture(step + 9)])
        return {"odd": picture(step, 131, 171), "large": picture(step, 240, 320), "first": first, "pair": pair}

    exact = {"depth": noise.view(np.float32)[..., 0], "rgba": noise, "small": noise[:96, :96, :3], "none": np.zeros(0)}
    exact |= dict.fromkeys(("depth_rgb", "segmentation", "pad"), noise[..., :3])
    exact |= {"floats": noise[..., :3] / 255, "flag": np.True_}
    with pfp.Recorder(tmp_path / "a", 30, kinds={"pad": "vector"}) as recorder:
        for step in range(4):
            recorder.add(cameras(step) | exact)
        recorder.end_episode()
    pfp.Recorder(tmp_path / "a").close()
    episodes = pfp.open_episodes(tmp_path / "a")
    assert sorted(folder.name for folder in (tmp_path / "a/videos").iterdir()) == sorted(cameras(0))
    for name, expected in cameras(2).items():
        stored = episodes.read(name, 0, 2, 3)[0]
        assert (stored.shape, stored.dtype) == (expected.shape, np.uint8)
        assert np.abs(stored.astype(int) - expected).mean() < 2
    for name in exact.keys() - {"none"}:
        np.testing.assert_array_equal(episodes.read(name, 0)[3], exact[name], strict=True)
        np.testing.assert_array_equal(zarr.open_array(tmp_path / "a/data" / name)[3], exact[name])
    assert read_json(tmp_path / "a/.zattrs")["pfp_format_version"] == 2


def test_gr00ts_camera_keeps_its_quality_in_a_twentieth_of_the_bytes(real_data, tmp_path):
    frames = pfp.open_episodes(real_data / "gr00t_picknplace").read("observation.images.ego_view", 0, 100, 160)
    with pfp.Recorder(tmp_path / "a", 20) as recorder:
        for frame in frames:
            recorder.add({"front": frame})
    error = np.mean((pfp.open_episodes(tmp_path / "a").read("front", 0).astype(float) - frames) ** 2)
    assert 10 * np.log10(255**2 / error) > 38
    assert sum(file.stat().st_size for file in (tmp_path / "a").rglob("*") if file.is_file()) < frames.nbytes / 20


def test_a_repeated_frame_is_read_as_an_exact_repeat(tmp_path):
    shown = [0, 1, 1, 1, 1, 1, 1, 2, 1]
    with pfp.Recorder(tmp_path / "a", 3) as recorder:
        film(recorder, shown)
    frames = pfp.open_episodes(tmp_path / "a").read("front", 0)
    assert (frames[1:] == frames[:-1]).all(axis=(1, 2, 3)).tolist() == (np.diff(shown) == 0).tolist()


def test_video_false_keeps_cameras_exact_and_so_does_a_dataset_that_began_so(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pfp.Recorder(tmp_path / "a") as recorder, pytest.raises(pfp.PfpError, match=r"package av.*video=False"):
        recorder.require_fit({"front": picture(0)})
    for options in ({"video": False}, {}):
        with pfp.Recorder(tmp_path / "a", **options) as recorder:
            film(recorder, range(2))
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a/data/front"), [picture(0), picture(1)] * 2)
    assert read_json(tmp_path / "a/.zattrs")["pfp_format_version"] == 1
    with pytest.raises(pfp.PfpError, match=r"recorded with video=\[\]"):
        pfp.Recorder(tmp_path / "a", video=["front"])
    with pfp.Recorder(tmp_path / "b", video=["state"]) as recorder, pytest.raises(pfp.PfpError, match="lists 'state'"):
        film(recorder, range(1))


def test_a_recording_with_videos_serves_every_command(tmp_path, capsys):
    with pfp.Recorder(tmp_path / "a.zarr", 10) as recorder:
        for episode in range(3):
            film(recorder, range(episode, episode + 12))
            recorder.end_episode(success=True)
    zipped = shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, "a.zarr")
    assert_shows(pfp.open_episodes(zipped, episodes=[2]), 0, range(2, 14))
    data = f"data_path={tmp_path}/a.zarr"
    assert command(capsys, "convert", data, f"out={tmp_path}/b.zarr").code == 0
    assert_shows(pfp.open_episodes(tmp_path / "b.zarr"), 1, range(1, 13))
    assert command(capsys, "inspect", data, f"out={tmp_path}/pictures").code == 0
    run = train(tmp_path / "run", "task=real", data, "backbone=cnn", "model.images.size=24", "max_duration=2ba")
    assert pfp.load(run).spec.keys == ("state", "front")

    (tmp_path / "a.zarr/videos/front/episode_000001.mp4").unlink()
    with pytest.raises(pfp.PfpError, match=r"episode_000001\.mp4 is missing"):
        pfp.Recorder(tmp_path / "a.zarr")
    with pytest.raises(pfp.PfpError, match=r"episode_000001\.mp4 is missing"):
        pfp.open_episodes(tmp_path / "a.zarr").read("front", 1)


def test_the_dataset_is_whole_after_every_write(tmp_path):
    """A kill leaves the files as they were between two writes. A video may also end within what was being appended."""
    path = tmp_path / "a"
    pfp.Recorder(path, 4).close()
    copies = []
    replace = Path.replace

    def copy_and_replace(partial, file):
        copies.append(shutil.copytree(path, tmp_path / f"copy{len(copies)}"))
        return replace(partial, file)

    recording = Recording(path)
    recording.fix_columns(_columns(state=np.zeros(2), action=np.zeros(1), front=picture(0)), ["front"])
    with mock.patch.object(Path, "replace", copy_and_replace):
        for ending in (lambda: recording.finish({"success": True}), recording.discard):
            for step in range(10):
                recording.add({"state": np.array([step, 0.5]), "action": np.zeros(1), "front": picture(step)})
                recording.publish()
            ending()

    seen = []
    for copy in copies:
        for video in copy.rglob("*.mp4"):
            video.write_bytes(video.read_bytes() + (b"\0\0\0\0free" + bytes(range(40)))[: 3 * len(seen) % 48])
        with pfp.Recorder(shutil.copytree(copy, tmp_path / f"{copy.name}_continued")) as recorder:
            count = len(recorder)
            film(recorder, range(20, 22))
        assert_shows(pfp.open_episodes(tmp_path / f"{copy.name}_continued"), count, range(20, 22))
        if count == 0:
            continue
        episodes = pfp.open_episodes(copy)
        seen.append(
            tuple((length, episodes.episode_metadata(n)["success"]) for n, length in enumerate(episodes.lengths))
        )
        for episode, length in enumerate(episodes.lengths):
            assert_shows(episodes, episode, range(length))
    first = (10, True)
    expected = [((4, False),), ((8, False),), ((10, False),), (first,), (first, (4, False)), (first, (8, False))]
    assert list(dict.fromkeys(seen)) == expected
    assert pfp.open_episodes(path).lengths.tolist() == [10] and len(list(path.rglob("*.mp4"))) == 1


def _columns(**step):
    return {name: Column(array.shape, array.dtype) for name, array in step.items()}


@pytest.mark.parametrize(
    ("ending", "steps", "cause"),
    [("pass", 45, "the program ended"), ("print(flush=True); time.sleep(600)", 40, "the recording ended abruptly")],
)
def test_the_open_episode_outlives_its_process(tmp_path, ending, steps, cause):
    np.save(tmp_path / "frames.npy", [picture(step) for step in range(45)])
    program = f"""
import time, numpy, pfp
recorder = pfp.Recorder("{tmp_path}/a", control_hz=10)
for step, frame in enumerate(numpy.load("{tmp_path}/frames.npy")):
    recorder.add(dict(state=[step, 0.5], front=frame), [0.0])
{ending}
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        if process.stdout.readline():
            ends = tmp_path / "a/meta/episode_ends"
            eventually(lambda: sum(zarr.open_array(ends, mode="r")[:]) > steps - 5)
            process.kill()
    episodes = pfp.open_episodes(tmp_path / "a")
    assert episodes.lengths[0] > steps - 5 and episodes.episode_metadata(0) == {"success": False, "stopped_by": cause}
    assert_shows(episodes, 0, range(episodes.lengths[0]))
    with av.open(tmp_path / "a/videos/front/episode_000000.mp4") as video:
        assert len(list(video.decode(video=0))) >= episodes.lengths[0]


def test_every_way_out_of_a_block_keeps_the_open_episode(tmp_path):
    for error in (RuntimeError("The arm is lost."), KeyboardInterrupt(), SystemExit(3)):
        with pytest.raises(type(error)), pfp.Recorder(tmp_path / "a") as recorder:
            record(recorder, 1)
            raise error
    record(pfp.Recorder(tmp_path / "a"), 1)
    gc.collect()
    with pfp.Recorder(tmp_path / "a") as recorder:
        record(recorder, 1)
    episodes = pfp.open_episodes(tmp_path / "a")
    causes = ["The arm is lost.", "KeyboardInterrupt", "SystemExit", "the program ended"]
    expected = [
        *({"success": False, "stopped_by": cause} for cause in causes),
        {"stopped_by": "the Recorder was closed"},
    ]
    assert [episodes.episode_metadata(episode) for episode in range(5)] == expected and set(episodes.lengths) == {3}
    with pytest.raises(pfp.PfpError, match="closed"):
        record(recorder, 1)


def test_a_discarded_first_episode_leaves_the_columns_open(tmp_path):
    with pfp.Recorder(tmp_path / "a", 2) as recorder:
        film(recorder, range(5))
        eventually(lambda: (tmp_path / "a/data/state/.zarray").exists())
        recorder.discard_episode()
        record(recorder, 1)
    assert list(pfp.open_episodes(tmp_path / "a").columns) == ["action", "state"] and not list(tmp_path.rglob("*.mp4"))


def test_a_full_disk_is_an_error_and_loses_nothing_once_there_is_room(tmp_path):
    open_file = Path.open

    def open_on_full_disk(file, mode="r", *arguments, **keywords):
        if mode not in ("r", "rb"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_file(file, mode, *arguments, **keywords)

    with pfp.Recorder(tmp_path / "a", 10, wait=True) as recorder:
        film(recorder, range(5))
        recorder._writer.wait_for_backlog(0)  # Or these may meet the full disk, before any further step is taken.
        with mock.patch.object(Path, "open", open_on_full_disk):
            with pytest.raises(pfp.PfpError, match="No space left"):
                film(recorder, range(5, 100))
            with pytest.raises(pfp.PfpError, match=r"No space left.*call `end_episode`"):
                recorder.end_episode(success=False)
        steps = recorder.open_steps
        recorder.end_episode(success=True)
    episodes = pfp.open_episodes(tmp_path / "a")
    assert steps > 5 and episodes.episode_metadata(0) == {"success": True}
    assert_shows(episodes, 0, range(steps))


@contextmanager
def stalled_writing():
    may_go_on = threading.Event()
    with mock.patch.object(Recording, "write", lambda recording: may_go_on.wait()):
        try:
            yield may_go_on
        finally:
            may_go_on.set()


def test_a_loop_at_its_rate_is_never_held_up_and_is_told_when_the_writing_is_behind(tmp_path):
    clock = mock.Mock(monotonic=lambda: 0.0)
    with pfp.Recorder(tmp_path / "a", 10) as recorder, mock.patch("pfp.data.writing.recorder.time", clock):
        with stalled_writing(), pytest.raises(pfp.PfpError, match="cannot keep up with 10 steps a second"):
            for step in range(100):
                clock.monotonic = lambda step=step: step / 10
                record(recorder, step, steps=1)
        assert step in (30, 31) and recorder.open_steps == step
    assert whole(pfp.open_episodes(tmp_path / "a"), "state")[:, 0].tolist() == list(range(step))


def test_a_wait_on_a_hung_disk_ends(tmp_path):
    soon = mock.patch("pfp.data.writing.background._STALLED_SECONDS", 0.2)
    with pfp.Recorder(tmp_path / "a", 10, wait=True) as recorder, soon, stalled_writing():
        with pytest.raises(pfp.PfpError, match="Is its disk lost"):
            record(recorder, 1, steps=100)
        assert recorder.open_steps < 20


def test_memory_does_not_grow_with_an_episode_even_if_it_outruns_the_encoder(tmp_path):
    step = {"front": picture(0), "depth": np.ones((120, 160), np.float32)}
    with pfp.Recorder(tmp_path / "a", 1, wait=True) as recorder:
        recorder.add(step)
        tracemalloc.start()
        for _ in range(400):
            recorder.add(step)
        recorder.end_episode()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 60 * sum(array.nbytes for array in step.values())
