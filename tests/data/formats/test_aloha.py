"""ACT's and ALOHA's files, laid out as their recorders write them."""

import pickle

import h5py
import numpy as np
import pytest

import pfp
from tests.data.sampling.test_windows import everything, split
from tests.recordings import joint_values, numbers_on, reddish_frames, write_aloha

CAMERA = "observations/images/cam_high"


@pytest.mark.parametrize("storage", ["plain", "padded", "strings"])
def test_frames_come_back_as_the_camera_gave_them(tmp_path, storage):
    episodes = pickle.loads(pickle.dumps(pfp.open_episodes(write_aloha(tmp_path, [10, 2, 0], storage))))
    assert (episodes.format_name, episodes.numbers) == ("ALOHA", [0, 2, 10])
    assert set(episodes.columns) == {"action", "qpos", "qvel", "cam_high", "cam_left_wrist"}
    frames = episodes.read("cam_high", 2, 1, 5)
    assert numbers_on(frames) == [101, 102, 103, 104]
    assert np.abs(frames[:, :4].astype(int) - reddish_frames(10, 4)[:, :4]).max() < 8

    windows = split(tmp_path, train_fraction=1).train
    assert windows.parts[0].spec.keys == ("qpos", "cam_high", "cam_left_wrist")
    np.testing.assert_array_equal(everything(windows)["action"][6:12, 0], joint_values(2, range(1, 7)))


def test_opencv_reads_back_what_pfp_reads(tmp_path):
    cv2 = pytest.importorskip("cv2")
    with h5py.File(write_aloha(tmp_path, [0]) / "episode_0.hdf5") as file:
        as_act_reads = cv2.imdecode(file[CAMERA][3], cv2.IMREAD_COLOR)
    np.testing.assert_allclose(pfp.open_episodes(tmp_path).read("cam_high", 0)[3], as_act_reads, atol=2)


def test_compressed_and_plain_files_share_a_folder(tmp_path):
    episodes = pfp.open_episodes(write_aloha(write_aloha(tmp_path, [0], "plain"), [1]))
    assert [numbers_on(episodes.read("cam_high", episode, 0, 1)) for episode in range(2)] == [[0], [10]]


@pytest.mark.parametrize(
    ("kept_bytes", "problem"), [(0, "no JPEG or PNG image"), (700, "a JPEG image that is cut off")]
)
def test_a_lost_frame_is_named(tmp_path, kept_bytes, problem):
    with h5py.File(write_aloha(tmp_path, [0, 7]) / "episode_7.hdf5", "a") as file:
        file[CAMERA][4, kept_bytes:] = 0
    with pytest.raises(pfp.PfpError, match=rf"episode 7 \(episode_7.hdf5\) has {problem} at step 4"):
        split(tmp_path)


def test_a_camera_that_the_first_file_lacks_is_not_left_out(tmp_path):
    write_aloha(write_aloha(tmp_path, [0], cameras=["cam_high"]), [1])
    with pytest.raises(pfp.PfpError, match=r"'cam_left_wrist' of episode 0 \(episode_0.hdf5\) is missing"):
        split(tmp_path)


def test_a_mobile_bases_commands_are_not_forgotten(tmp_path):
    with h5py.File(write_aloha(tmp_path, [0]) / "episode_0.hdf5", "a") as file:
        file["base_action"] = np.full((6, 2), 0.25)
    with pytest.raises(pfp.PfpError, match=r"dataset.columns.action=\[action,base_action\]"):
        split(tmp_path)
    for made_of, size in ((["action", "base_action"], 5), (["action"], 3)):
        assert split(tmp_path, columns={"action": made_of}).train.parts[0].spec.action_size == size
