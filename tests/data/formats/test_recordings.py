"""Ordinary recordings that are easy to misread. Each is read rightly, or refused with the cause."""

import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

import pfp
from pfp.data.formats import video
from pfp.data.kinds.image import image_reader
from tests import datasets
from tests.commands import command, execute
from tests.data.formats.test_formats import write_robomimic
from tests.data.sampling.test_windows import everything, split
from tests.recordings import (
    LFS_POINTER,
    TOP,
    WRIST,
    Take,
    edit_v3_entry,
    image_grid,
    joint_values,
    numbers_on,
    write_lerobot,
    write_video,
)

STEPS = np.arange(40)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_rows_that_were_cut_from_the_middle_keep_their_frames(tmp_path, version):
    kept = np.r_[2:6, 17:23]
    path = write_lerobot(tmp_path, [Take(0), Take(1, kept, frames=STEPS)], [TOP], version)
    assert numbers_on(pfp.open_episodes(path).read(TOP, 1)) == kept.tolist()


@pytest.mark.parametrize("rate", [29, 25])
def test_a_slow_recording_keeps_its_frames_and_states_its_true_rate(tmp_path, rate):
    path = write_lerobot(tmp_path, [Take(0, STEPS, STEPS / rate, frame_times=STEPS / rate)], [TOP])
    episodes = pfp.open_episodes(path)
    assert numbers_on(episodes.read(TOP, 0)) == STEPS.tolist()
    assert episodes.metadata["control_hz"] == rate


def test_a_last_frame_without_a_row_does_not_upset_a_drifting_clock(tmp_path):
    path = write_lerobot(tmp_path, [Take(0, STEPS, STEPS / 28, frames=np.arange(41))], [TOP])
    assert numbers_on(pfp.open_episodes(path).read(TOP, 0)) == STEPS.tolist()


def test_a_camera_at_half_the_rate_serves_two_rows_with_each_frame(tmp_path):
    path = write_lerobot(tmp_path, [Take(0, STEPS, frames=np.arange(20), frame_times=np.arange(20) / 15)], [TOP])
    assert np.abs(numbers_on(pfp.open_episodes(path).read(TOP, 0)) - STEPS / 2).max() == 0.5


def test_a_row_whose_frame_was_dropped_is_refused_with_the_way_round(tmp_path):
    shown = np.delete(STEPS, 20)
    path = write_lerobot(tmp_path, [Take(0), Take(4, STEPS, frames=shown, frame_times=shown / 30)], [TOP])
    with pytest.raises(pfp.PfpError, match=r"episode 4 has no frame for step 20.*dropped.*exclude_episodes=\[4\]"):
        split(path, obs_mode="rgb")
    assert split(path, obs_mode="rgb", exclude_episodes=[4]).train.n_episodes == 1


def test_rows_that_are_stored_out_of_order_are_read_in_order(tmp_path):
    path = write_lerobot(tmp_path, [Take(0, np.random.default_rng(0).permutation(12), frames=np.arange(12))], [TOP])
    episodes = pfp.open_episodes(path)
    np.testing.assert_array_equal(episodes.read("observation.state", 0), joint_values(0, range(12)))
    assert numbers_on(episodes.read(TOP, 0)) == list(range(12))


@pytest.mark.parametrize("times", [np.delete(np.arange(41), 9) / 30, np.cumsum(np.where(STEPS < 20, 1 / 30, 1 / 22))])
def test_each_frame_of_a_video_of_variable_rate_is_a_step(tmp_path, times):
    write_video(tmp_path / "a.mp4", STEPS, times)
    assert numbers_on(pfp.open_episodes(tmp_path).read("video", 0)) == STEPS.tolist()


def test_cameras_that_drop_different_frames_are_refused(tmp_path):
    for camera, dropped in (("front", 5), ("side", 25)):
        write_video(tmp_path / camera / "a.mp4", np.delete(STEPS, dropped), np.delete(STEPS, dropped) / 30)
    with pytest.raises(pfp.PfpError, match="from step 5 the two show different moments"):
        pfp.open_episodes(tmp_path).read("side", 0)


def test_a_video_that_was_cut_off_behind_its_header_is_not_read_as_a_short_one(tmp_path):
    whole = write_video(tmp_path / "whole" / "a.mp4", STEPS, options={"g": "1"})
    with (
        av.open(str(whole)) as source,
        av.open(str(tmp_path / "a.mp4"), "w", options={"movflags": "faststart"}) as copy,
    ):
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    os.truncate(tmp_path / "a.mp4", int(0.8 * whole.stat().st_size))
    with pytest.raises(pfp.PfpError, match=r"may be cut off.* of its 40 frames"):
        pfp.open_episodes(tmp_path).read("video", 0, 0, 1)


def test_a_phones_video_is_turned_upright(tmp_path):
    file = write_video(tmp_path / "a.mp4", [np.rot90(image_grid(178))] * 3)
    unturned = np.array([1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30], ">i4").tobytes()
    clockwise = np.array([0, 1 << 16, 0, -(1 << 16), 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    before, _, after = file.read_bytes().rpartition(unturned)  # The last matrix is the track's.
    file.write_bytes(before + clockwise + after)
    assert numbers_on(pfp.open_episodes(tmp_path).read("video", 0)) == [178] * 3


def test_consecutive_blocks_decode_each_frame_once_and_opening_lists_no_frames(tmp_path):
    takes = [Take(number, STEPS, frames=STEPS + 40 * number) for number in range(3)]
    path = write_lerobot(tmp_path, takes, [TOP], "v3.0", options={"g": "250", "sc_threshold": "0"})
    with mock.patch.object(video, "_build_index", side_effect=AssertionError):
        episodes = pfp.open_episodes(path)
        assert len(pfp.open_episodes(path / "videos")) == 1 and TOP in episodes.columns
    with mock.patch.object(video._Decoder, "_advance", autospec=True, side_effect=video._Decoder._advance) as advance:
        blocks = [episodes.read(TOP, episode, start, start + 7) for episode in range(3) for start in range(0, 40, 7)]
    assert numbers_on(np.concatenate(blocks)) == list(range(120))
    assert advance.call_count == 120


def test_threads_share_one_dataset(tmp_path):
    takes = [Take(number, STEPS, frames=STEPS + 40 * number) for number in range(4)]
    path = write_lerobot(tmp_path, takes, [TOP], "v3.0", options={"g": "10"})
    episodes = pickle.loads(pickle.dumps(pfp.open_episodes(path)))

    def is_right(block):
        episode, start = divmod(8 * block, 40)
        states = episodes.read("observation.state", episode, start, start + 8)
        numbers = numbers_on(episodes.read(TOP, episode, start, start + 8))
        return (
            numbers == list(range(8 * block, 8 * block + 8))
            and (states == joint_values(episode, STEPS)[start:][:8]).all()
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, np.random.default_rng(0).integers(20, size=60).tolist()))


READ_ON_IN_A_FORK = """
import multiprocessing, sys, numpy, pfp
episodes = pfp.open_episodes(sys.argv[1])
episodes.read("video", 0, 0, 20)
with multiprocessing.get_context("fork").Pool(1) as pool:
    in_worker = pool.apply_async(episodes.read, ("video", 0, 20, 23)).get(timeout=60)
numpy.save(sys.argv[2], [in_worker, episodes.read("video", 0, 20, 23)])
"""


def test_a_forked_worker_reads_on_from_where_its_parent_stopped(tmp_path):
    video = write_video(tmp_path / "a.mp4", STEPS)
    # In a new process, since writing a video leaves threads behind that no fork survives.
    execute("python", "-c", READ_ON_IN_A_FORK, video.parent, tmp_path / "frames.npy")
    assert [numbers_on(frames) for frames in np.load(tmp_path / "frames.npy")] == [[20, 21, 22]] * 2


def test_a_camera_that_is_lost_in_the_first_episode_is_not_left_out(tmp_path):
    path = write_lerobot(tmp_path, [Take(0), Take(1)], [TOP, WRIST])
    (path / f"videos/{WRIST}/episode_000000.mp4").write_bytes(LFS_POINTER)
    for obs_mode in ("rgb", None):
        with pytest.raises(pfp.PfpError, match=f"{WRIST}' cannot be read: in episode 0, .* Git LFS pointer"):
            split(path, obs_mode=obs_mode)
    assert split(path, exclude_episodes=[0]).train.parts[0].spec.keys == ("observation.state", TOP, WRIST)


def test_a_camera_without_any_video_is_refused_unless_it_is_anothers_former_spelling(tmp_path):
    path = write_lerobot(tmp_path, [Take(0)], ["ego_view", "egoview", "side"])
    (path / "videos/egoview/episode_000000.mp4").unlink()
    assert split(path).train.parts[0].spec.keys == ("observation.state", "ego_view", "side")
    (path / "videos/side/episode_000000.mp4").unlink()
    with pytest.raises(pfp.PfpError, match=r"'side' cannot be read: .* is missing"):
        split(path)


def test_a_camera_that_the_first_demo_lacks_is_not_left_out(tmp_path):
    with h5py.File(write_robomimic(tmp_path / "a.hdf5"), "a") as file:
        file["data/demo_2/obs/wrist_image"] = file["data/demo_10/obs/wrist_image"] = np.ones((4, 8, 8, 3), np.uint8)
    with pytest.raises(pfp.PfpError, match=r"'wrist_image' of episode 0 \(demo_0\) is missing"):
        split(tmp_path / "a.hdf5")


@pytest.mark.parametrize(("pixel_format", "codec"), [("gray12le", "libx265"), ("gray16le", "ffv1")])
def test_a_depth_video_keeps_its_values_and_is_not_taken_for_a_camera(tmp_path, pixel_format, codec):
    path = write_lerobot(tmp_path, [Take(0)], [TOP, "range"], suffix="mkv")
    depths = (2000 + np.add.outer(np.arange(12), np.arange(32 * 34).reshape(32, 34) % 16)).astype(np.uint16)
    options = {"x265-params": "lossless=1:log-level=none:pools=none"} if codec == "libx265" else {}
    file = path / "videos/range/episode_000000.mkv"
    write_video(file, depths, codec=codec, options=options, formats=(pixel_format, pixel_format))
    np.testing.assert_array_equal(pfp.open_episodes(path).read("range", 0), depths[..., None])
    assert split(path).train.parts[0].spec.keys == ("observation.state", TOP)


def images_of(path, stored):
    episodes = pfp.open_episodes(datasets.write(path, [{"img": images} for images in stored]))
    return [image_reader(episodes, "img")(episode, 0, 4) for episode in range(len(stored))]


def test_metres_in_a_fourth_channel_do_not_set_the_scale_of_the_colours(tmp_path):
    colors = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3))
    rgbd = np.concatenate([colors / 255, np.full((4, 8, 8, 1), 3.5)], axis=-1)
    np.testing.assert_array_equal(images_of(tmp_path / "a", [rgbd])[0], colors)


def test_colours_on_two_scales_or_past_their_scale_do_not_turn_black(tmp_path):
    colors = np.random.default_rng(0).random((4, 8, 8, 3))
    with pytest.raises(pfp.PfpError, match="episode 1 has colours from 0 to 1, and other episodes from 0 to 255"):
        images_of(tmp_path / "a", [255 * colors, colors])
    with pytest.raises(pfp.PfpError, match=r"to 1.04.*expected 0 to 1\b"):
        images_of(tmp_path / "b", [1.05 * colors])
    fade_in = 255 * colors * np.array([0.001, 0.5, 1, 1])[:, None, None, None]
    episodes = pfp.open_episodes(datasets.write(tmp_path / "c", [{"img": fade_in}]))
    assert image_reader(episodes, "img")(0, 0, 1).max() == 0


def test_editing_the_list_of_episodes_or_the_settings_renews_the_cache(tmp_path):
    takes = [Take(number, frames=np.arange(12) + 12 * number) for number in range(2)]
    path = write_lerobot(tmp_path, takes, [TOP], "v3.0")

    def first_frames():
        return numbers_on(everything(split(path, train_fraction=1).train)[f"obs/{TOP}"][::12, -1])

    assert first_frames() == [0, 12]
    for position, begin in enumerate([0.4, 0.0]):
        edit_v3_entry(
            path, position, {f"videos/{TOP}/from_timestamp": begin, f"videos/{TOP}/to_timestamp": begin + 0.4}
        )
    assert first_frames() == [12, 0]

    stamp = pfp.open_episodes(path).stamp(TOP)
    info = path / "meta/info.json"
    info.write_text(json.dumps({**json.loads(info.read_text()), "fps": 15}))
    assert pfp.open_episodes(path).stamp(TOP) != stamp


@pytest.mark.parametrize(("position", "stale_index"), [(2, 0), (1, 1), (0, 1), (3, 9)])
def test_rows_are_found_though_their_file_index_is_stale(tmp_path, position, stale_index):
    path = write_lerobot(tmp_path, [Take(number) for number in range(4)], version="v3.0")
    edit_v3_entry(path, position, {"data/file_index": stale_index})
    episodes = pfp.open_episodes(path)
    np.testing.assert_array_equal(episodes.read("action", position), joint_values(position, range(1, 13)))
    assert [file.name for file in episodes.files("action", position)] == [f"00{position // 2}.parquet"]


def test_rows_that_are_in_no_file_and_frames_that_are_anothers_are_refused(tmp_path):
    path = write_lerobot(tmp_path, [Take(number) for number in range(4)], [TOP], "v3.0")
    pq.write_table(pq.read_table(path / "data/001.parquet").slice(0, 12), path / "data/001.parquet")
    edit_v3_entry(path, 2, {f"videos/{TOP}/from_timestamp": 0.0, f"videos/{TOP}/to_timestamp": 0.4})
    episodes = pfp.open_episodes(path)
    with pytest.raises(pfp.PfpError, match=r"episode 3 has 0 rows in 001.parquet"):
        episodes.read("action", 3)
    with pytest.raises(pfp.PfpError, match="episode 2 is given the frames of episode 0"):
        episodes.read(TOP, 2)


def test_an_episode_that_is_listed_twice_is_read_once_or_refused(tmp_path):
    listing = write_lerobot(tmp_path, [Take(0), Take(1)]) / "meta/episodes.jsonl"
    lines = listing.read_text().splitlines()
    listing.write_text("\n".join([*lines, lines[1]]))
    assert pfp.open_episodes(tmp_path).numbers == [0, 1]
    listing.write_text("\n".join([*lines, lines[1].replace("12", "9")]))
    with pytest.raises(pfp.PfpError, match="lists episode 1 again, and differently"):
        pfp.open_episodes(tmp_path)


def test_isaac_labs_initial_states_survive_a_round_trip(capsys, tmp_path):
    location = "initial_state/rigid_object/cube/root_pose"
    poses = np.random.default_rng(0).normal(size=(3, 1, 7)).astype(np.float32)
    with h5py.File(write_robomimic(tmp_path / "a.hdf5", range(3)), "a") as file:
        for number, pose in enumerate(poses):
            file[f"data/demo_{number}/{location}"] = pose
            file[f"data/demo_{number}/obs/actions"] = np.full((4, 7), -1.0)
    for source, copy in (("a.hdf5", "b.zarr"), ("b.zarr", "c.hdf5")):
        assert command(capsys, "convert", f"data_path={tmp_path / source}", f"out={tmp_path / copy}").code == 0
    with h5py.File(tmp_path / "c.hdf5") as file:
        np.testing.assert_array_equal(file[f"data/demo_2/{location}"], poses[2], strict=True)
        assert (file["data/demo_2/actions"][0, 0], file["data/demo_2/obs/actions"][0, 0]) == (2, -1)


def test_a_copy_does_not_round_to_the_type_of_the_first_episode(capsys, tmp_path):
    with h5py.File(write_robomimic(tmp_path / "a.hdf5", range(2)), "a") as file:
        file["data/demo_0/rewards"] = np.zeros(4, int)
        file["data/demo_1/rewards"] = np.full(4, 0.5)
    outcome = command(capsys, "convert", f"data_path={tmp_path}/a.hdf5", f"out={tmp_path}/b.zarr")
    assert "'rewards' of episode 1 (demo_1) holds float64 values" in outcome.err


@pytest.mark.parametrize("keywords", [{}, {"locking": False}, {"mode": "a"}])
def test_a_file_that_is_open_in_h5py_opens(tmp_path, keywords):
    path = write_robomimic(tmp_path / "a.hdf5")
    with h5py.File(path, **keywords):
        assert pfp.open_episodes(path).read("action", 2).max() == 10


def test_h5py_opens_a_file_that_pfp_has_open(tmp_path):
    episodes = pfp.open_episodes(write_robomimic(tmp_path / "a.hdf5"))
    with h5py.File(episodes.path) as file:
        np.testing.assert_array_equal(file["data/demo_10/actions"], episodes.read("action", 2))
