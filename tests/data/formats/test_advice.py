"""The advice of the readers' refusals works when it is typed."""

import shutil
from unittest import mock

import numpy as np
import pytest

import pfp
from tests import datasets
from tests.commands import command
from tests.data.advice import advised, with_advice
from tests.data.formats.test_formats import FIXTURES
from tests.data.formats.test_lerobot_damage import listing_three_of_five
from tests.recordings import TOP, WRIST, Take, joint_values, write_lerobot, write_video

STATE = "backbone=state"
CAMERAS = ("backbone=cnn", "backbone.widths=[8,8,8]")


def moving(number, length=12):
    poses = joint_values(number, range(length + 1))
    return {"state": poses[:-1], "action": poses[1:]}


def numbers_in_a_mix(folder):
    paths = [write_lerobot(folder / name, [Take(0), Take(1)]) for name in "ab"]
    return [STATE, f"data_path=[{paths[0]},{paths[1]}]", "dataset.episodes=[1]"]


def unlisted_in_a_mix(folder):
    paths = [write_lerobot(folder / "a", [Take(7), Take(8)]), listing_three_of_five(folder / "b", "v3.0", 5)]
    return [STATE, f"data_path=[{paths[0]},{paths[1]}]", "dataset.episodes=[[8],null]"]


def empty_episodes(folder):
    episodes = [moving(number, length) for number, length in enumerate([12, 0, 12, 0, 12])]
    return [STATE, f"data_path={datasets.write(folder / 'a', episodes)}", "dataset.exclude_episodes=[4]"]


def a_lost_chunk(folder):
    episode = moving(0, 40)
    episode["state"][16:32] = 0
    (datasets.write(folder / "a", [episode]) / "data/state/1.0").unlink()
    return [STATE, f"data_path={folder}/a", "dataset.action_offset=0"]


def a_folder_of_datasets(folder):
    datasets.write(folder / "all/a.zarr", [moving(0)])
    return [STATE, f"data_path={folder}/all"]


def other_joints(folder):
    write_lerobot(folder / "a", [Take(0)])
    write_lerobot(folder / "b", [Take(1)], joints=("shoulder", "elbow", "wrist"))
    return [STATE, f"data_path=[{folder}/a,{folder}/b]"]


def other_cameras(folder):
    write_lerobot(folder / "a", [Take(0)], [TOP, WRIST])
    write_lerobot(folder / "b", [Take(1)], [TOP, "hand"])
    return [*CAMERAS, f"data_path=[{folder}/a,{folder}/b]"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (numbers_in_a_mix, "does not say whose numbers"),
        (unlisted_in_a_mix, r"dataset.episodes=\[\[8\],\[0-2\]\]"),
        (empty_episodes, r"dataset.exclude_episodes=\[1,3-4\]"),
        (a_lost_chunk, "lacks the chunk"),
        (a_folder_of_datasets, "It holds a.zarr"),
        (other_joints, "cannot be mixed by name"),
        (other_cameras, "Cameras are mixed by name"),
    ],
)
def test_each_piece_of_advice_trains(tmp_path, terminal, make, cause):
    assert terminal.after_each_advice(*make(tmp_path), match=cause)


def test_damaged_episodes_of_a_mix_are_excluded_one_after_another_and_never_in_a_circle(tmp_path, terminal):
    for name in "ab":
        takes = [Take(number, frames=np.arange(9 if number % 2 else 12)) for number in range(4 if name == "b" else 2)]
        write_lerobot(tmp_path / name, takes, [TOP])
    words = [*CAMERAS, f"data_path=[{tmp_path}/a,{tmp_path}/b]"]
    for excluded in ("[[1],null]", "[[1],[1]]", "[[1],[1,3]]"):
        (advice,) = advised(terminal.refusal(*words))
        assert advice == [f"dataset.exclude_episodes={excluded}"]
        words = with_advice(words, advice)
    assert terminal.run(*words).code == 0


def test_no_key_is_advised_that_would_not_reach_the_episode(tmp_path, terminal):
    write_lerobot(tmp_path / "a/train", [Take(0), Take(1)], [TOP])
    write_lerobot(tmp_path / "a/valid", [Take(1, frames=np.arange(9)), Take(2)], [TOP])
    message = terminal.refusal(*CAMERAS, f"data_path={tmp_path}/a")
    assert f"remove it from {tmp_path}/a/valid" in message and not advised(message)
    message = terminal.refusal(*CAMERAS, f"data_path={tmp_path}/a/valid", "dataset.episodes=[1]")
    assert "No episode would be left" in message and not advised(message)


def test_without_room_the_advised_keys_train(tmp_path, terminal, monkeypatch):
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    words = [*CAMERAS, f"data_path={write_lerobot(tmp_path / 'a', [Take(0)], [TOP])}"]
    with mock.patch("pfp.data.cache.shutil", **{"disk_usage.return_value.free": 10_000}):
        advice = terminal.refusal(*words).split()[-1].rstrip(".")
        assert terminal.run(*words, advice).code == 0


def uneven_videos(folder):
    for camera, lengths in {"left": [3, 3, 3], "right": [3, 4]}.items():
        for number, length in enumerate(lengths):
            write_video(folder / camera / f"take_{number}.mp4", range(length))
    return 2


def two_sides(folder):
    for side in ("train", "valid"):
        datasets.write(folder / side, [moving(0)])
    return 1


def several_files(folder):
    folder.mkdir()
    for name in "ab":
        shutil.copy(FIXTURES / "stable_worldmodel.h5", folder / f"{name}.h5")
    return 1


@pytest.mark.parametrize("make", [uneven_videos, two_sides, several_files])
def test_the_advice_of_convert_converts(tmp_path, capsys, make):
    words = [f"data_path={tmp_path}/a", f"out={tmp_path}/copy.zarr"]
    for _ in range(make(tmp_path / "a")):
        (advice,) = advised(command(capsys, "convert", *words).err)
        words = with_advice(words, advice)
    assert command(capsys, "convert", *words).code == 0
    assert len(pfp.open_episodes(tmp_path / "copy.zarr")) > 0
