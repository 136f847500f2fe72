"""Shrinking, compressing and caching camera frames."""

import errno
import logging
import os
import pickle
import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.core.spec import Observation, Spec
from pfp.data import decoding, frame_cache
from pfp.data.checks.sensor_stats import recorded_stats
from pfp.data.formats.zarr_buffer import ZarrEpisodes
from pfp.data.frame_storage import from_jpegs, shrink, to_jpegs, with_frame_storage
from pfp.data.sampling.split import Source
from pfp.data.sampling.windows import Mixture, Windows
from pfp.data.table import load_table
from tests import datasets
from tests.commands import command
from tests.recordings import TOP, Take, numbers_on, write_lerobot, write_video

LENGTHS = [7, 1, 9, 4, 6]
ROWS = np.arange(sum(LENGTHS))
STEP_SHAPE = (2, 32, 48, 3)  # Two cameras share the column.


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Give a new cache, which three threads fill in blocks of three steps."""
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(decoding, "_LONG_READ_BYTES", 1)
    monkeypatch.setattr(decoding, "usable_cores", lambda: 3)
    monkeypatch.setattr("pfp.data.episodes._BLOCK_BYTES", 3 * np.prod(STEP_SHAPE))
    return tmp_path / "cache"


def shades(rows):
    """Return the (row, cam) grey that fills each image, and so tells which one it is."""
    return 8 * rows[:, None] + np.array([0, 4])


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    episodes = []
    for rows in np.split(ROWS, np.cumsum(LENGTHS)[:-1]):
        frames = np.broadcast_to(shades(rows)[..., None, None, None], (len(rows), *STEP_SHAPE))
        episodes.append({"img": frames.astype(np.uint8), "action": rows[:, None] / 10})
    return datasets.write(tmp_path_factory.mktemp("numbered") / "data", episodes)


def spec_of(*cameras):
    return Spec(cameras, "action", 1, (0,), (0,))


def table_of(path, use_cache=True, **storage):
    return load_table(pfp.open_episodes(path), spec_of(Observation("img", "image", STEP_SHAPE, **storage)), use_cache)


def assert_numbered(column):
    np.testing.assert_array_equal(np.unique(column[ROWS].reshape(len(ROWS), 2, -1), axis=2)[..., 0], shades(ROWS))


@pytest.mark.parametrize(
    ("shape", "size", "n_steps", "compress", "expected"),
    [
        ((480, 640, 3), 120, 108_000, None, ((120, 160), True)),
        ((480, 640, 3), 120, 8_000, None, ((120, 160), False)),
        ((640, 480, 3), 120, 108_000, False, ((160, 120), False)),
        ((480, 640, 3), None, 1_000, None, (None, True)),
        ((84, 84, 3), 224, 50_000, None, (None, False)),
        ((84, 84, 3), 84, 100_000, None, (None, True)),
        ((84, 84, 3), None, 10, True, (None, True)),
    ],
)
def test_the_form_follows_from_the_data_and_is_stored(shape, size, n_steps, compress, expected):
    recorded = spec_of(Observation("front", "image", shape), Observation("wrist", "image", shape))
    # Each side has half of the steps, in five episodes of which one is chosen.
    sides = [SimpleNamespace(path=path, lengths=np.array([n_steps // 10]), stored_count=5) for path in "ab"]
    spec = with_frame_storage(recorded, [Source(*sides)], size, compress)
    assert [(camera.resized, camera.compressed) for camera in spec.observations] == [expected] * 2
    assert Spec.from_json(spec.to_json()) == spec
    assert not {"resized", "compressed"} & set(recorded.to_json()["observations"][0])


def test_shrinking_averages_what_it_drops():
    stripes = np.zeros((1, 16, 32, 3), np.uint8)
    stripes[:, :, ::2] = (200, 100, 0)
    shrunk = shrink(stripes, Observation("img", "image", (16, 32, 3), resized=(4, 8)))
    np.testing.assert_array_equal(shrunk[0, :, 1:-1], np.full((4, 6, 3), (100, 50, 0)))


def test_even_noise_fits_in_40_kilobytes_and_a_picture_keeps_its_colours():
    noise = np.random.default_rng(0).integers(256, size=(1, 240, 320, 3), dtype=np.uint8)
    assert 20_000 < len(to_jpegs(noise)[0]) <= 40_000
    rows, columns = np.indices((120, 160))
    ramps = np.stack([2 * rows, columns, 255 - columns], axis=-1).astype(np.uint8)[None]
    assert np.abs(from_jpegs(to_jpegs(ramps), (120, 160, 3)) - ramps.astype(int)).max() <= 4


@pytest.mark.parametrize("storage", [{}, {"resized": (8, 12)}, {"resized": (8, 12), "compressed": True}])
def test_each_row_has_its_own_frames_and_the_digest_of_the_recorded_ones(numbered, storage):
    table = table_of(numbered, **storage)
    assert table.columns["img"][ROWS[:1]].shape == (1, 2, *storage.get("resized", (32, 48)), 3)
    assert_numbered(table.columns["img"])
    assert_numbered(pickle.loads(pickle.dumps(table)).columns["img"])
    uncached = table_of(numbered, use_cache=False, **storage)
    assert_numbered(uncached.columns["img"])
    assert table.digests == uncached.digests == table_of(numbered).digests


def test_threads_read_each_step_once_and_in_order_and_a_hit_reads_none(numbered, caplog):
    reads = []
    read = ZarrEpisodes._read
    all_started = threading.Barrier(3, timeout=60)

    def noted_read(episodes, column, episode, start, stop):
        if column == "img" and threading.current_thread() is not threading.main_thread():
            if episode < 3 and start == 0:
                all_started.wait()
            reads.append((episode, range(start, stop), id(episodes)))
        return read(episodes, column, episode, start, stop)

    with mock.patch.object(ZarrEpisodes, "_read", noted_read), caplog.at_level(logging.INFO):
        table_of(numbered, resized=(8, 12), compressed=True)
    for episode, length in enumerate(LENGTHS):
        assert [step for number, steps, _ in reads if number == episode for step in steps] == list(range(length))
    assert len({dataset for _, _, dataset in reads}) == 3
    assert "will take about 0.00 GB and " in caplog.text
    assert "img: 27 steps, stored as 12x8, JPEG" in caplog.text
    with mock.patch.object(ZarrEpisodes, "_read", side_effect=AssertionError):
        assert_numbered(table_of(numbered, resized=(8, 12), compressed=True).columns["img"])


@pytest.mark.parametrize("compressed", [False, True])
def test_caching_carries_on_after_a_full_disk_and_after_lost_bytes(numbered, compressed, cache, capsys):
    write = frame_cache._FrameWriter.write
    written = set()

    def write_until_full(writer, episode, step, frames):
        write(writer, episode, step, frames)
        if (episode, step) == (2, 3):
            raise OSError(errno.ENOSPC, "No space left on device")

    def noted_write(writer, episode, step, frames):
        written.add(episode)
        write(writer, episode, step, frames)

    with (
        mock.patch.object(frame_cache._FrameWriter, "write", write_until_full),
        pytest.raises(pfp.PfpError, match="is full"),
    ):
        table_of(numbered, compressed=compressed)
    assert f"(48x32, {'JPEG' if compressed else 'raw'}) (unfinished)" in command(capsys, "cache", "list").out
    with mock.patch.object(frame_cache._FrameWriter, "write", noted_write):
        column = table_of(numbered, compressed=compressed).columns["img"].stored
    assert written == {2, 3, 4}
    assert_numbered(column)

    for file in sorted(set(column.file.parent.iterdir()) - {column.file.with_name("entry.json")}):
        os.truncate(file, file.stat().st_size * 2 // 3)
        assert_numbered(table_of(numbered, compressed=compressed).columns["img"])
    assert "Removed 2 entries" in command(capsys, "cache", "clear").out


@pytest.mark.parametrize("compressed", [False, True])
def test_each_choice_decodes_only_the_episodes_that_no_earlier_one_did(numbered, compressed):
    spec = spec_of(Observation("img", "image", STEP_SHAPE, compressed=compressed))
    rows_of = np.split(ROWS, np.cumsum(LENGTHS)[:-1])
    digests = table_of(numbered, use_cache=False).digests["img"]
    read = ZarrEpisodes._read
    decoded = set()

    def noted_read(episodes, column, episode, start, stop):
        if column == "img":
            decoded.add(episodes.numbers[episode])
        return read(episodes, column, episode, start, stop)

    tables = []
    for chosen, new in [([2, 4], {2, 4}), ([4], set()), ([0, 1, 2], {0, 1}), ([1, 4], set()), (range(5), {3})]:
        decoded.clear()
        with mock.patch.object(ZarrEpisodes, "_read", noted_read):
            tables.append((chosen, load_table(pfp.open_episodes(numbered, episodes=chosen), spec)))
        assert decoded == new
    for chosen, table in tables:  # The earlier ones are read after the entry has grown.
        rows = np.concatenate([rows_of[number] for number in chosen])
        np.testing.assert_array_equal(table.columns["img"][np.arange(len(rows))][:, :, 0, 0, 0], shades(rows))
        assert table.digests["img"] == [digests[number] for number in chosen]


def test_clouds_too_are_read_once_whichever_episodes_are_chosen(tmp_path):
    clouds = [np.full((length, 16, 3), number + 1, np.float32) for number, length in enumerate(LENGTHS)]
    path = datasets.write(tmp_path / "data", [{"pcd": cloud, "action": cloud[:, 0, :1]} for cloud in clouds])
    spec = spec_of(Observation("pcd", "cloud", (16, 3), sampler="random"))
    for chosen, new in [([1, 3], {1, 3}), ([0, 3], {0}), ([0, 1], set())]:
        with mock.patch.object(ZarrEpisodes, "_read", autospec=True, side_effect=ZarrEpisodes._read) as read:
            table = load_table(pfp.open_episodes(path, episodes=chosen), spec)
        assert {chosen[call.args[2]] for call in read.call_args_list if call.args[1] == "pcd"} == new
        for position, number in enumerate(chosen):
            np.testing.assert_array_equal(table.episode("pcd", position), clouds[number])


def test_only_the_video_that_changed_is_decoded_again(tmp_path):
    path = write_lerobot(tmp_path / "data", [Take(0), Take(1)], [TOP])
    spec = Spec((Observation(TOP, "image", (32, 64, 3)),), "action", 3, (0,), (0,))
    load_table(pfp.open_episodes(path), spec)
    write_video(path / f"videos/{TOP}/episode_000000.mp4", range(50, 62))
    column = load_table(pfp.open_episodes(path), spec).columns[TOP]
    assert numbers_on(column[np.arange(24)]) == [*range(50, 62), *range(12)]
    assert column.stored.shape[0] == 36


def test_damage_during_a_job_says_how_to_mend_it(numbered):
    column = table_of(numbered, compressed=True).columns["img"].stored
    column.file.write_bytes(bytes(column.file.stat().st_size))
    with pytest.raises(pfp.PfpError, match="Start again"):
        column[ROWS]
    assert_numbered(table_of(numbered, compressed=True).columns["img"])


def test_room_for_all_cameras_is_checked_before_any_is_cached(tmp_path, cache):
    frames = np.zeros((10, 16, 16, 3), np.uint8)
    path = datasets.write(tmp_path / "data", [{"a": frames, "b": frames, "action": np.ones((10, 1))}])
    spec = spec_of(*(Observation(key, "image", (16, 16, 3)) for key in "ab"))
    with (
        mock.patch("shutil.disk_usage", return_value=mock.Mock(free=2 * frames.nbytes - 1)),
        pytest.raises(pfp.PfpError, match=r"dataset\.compress=true"),
    ):
        load_table(pfp.open_episodes(path), spec)
    assert len(list(cache.rglob("rows.bin"))) == 1  # The actions'.


def test_without_the_cache_frames_are_the_same_and_the_guard_still_knows_their_noise(tmp_path):
    frames = np.random.default_rng(0).normal(100, 1.5, (6, 64, 64, 3)).astype(np.uint8)
    episodes = pfp.open_episodes(datasets.write(tmp_path / "data", [{"img": frames, "action": np.ones((6, 1))}]))
    camera = Observation("img", "image", (64, 64, 3), resized=(8, 8), compressed=True)
    spec = spec_of(camera)
    table = load_table(episodes, spec)
    assert recorded_stats(Mixture([Windows(table, [0], spec)]), spec, False)["sensors"]["img"]["is_noisy"]

    rows = np.array([3, 4, 4, 0, 1, 5])
    spec = spec_of(replace(camera, resized=None))
    cached, uncached = (load_table(episodes, spec, use_cache).columns["img"][rows] for use_cache in (True, False))
    np.testing.assert_array_equal(cached, uncached)
    assert not np.array_equal(cached, frames[rows])
