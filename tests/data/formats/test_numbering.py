"""Episodes are chosen, and named in messages, by the numbers that the dataset itself uses."""

import pickle

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import pfp
from pfp.data.checks.faults import find_faults, find_notes
from pfp.data.numbering import EpisodeChoice
from pfp.data.settings import DatasetSettings
from tests import datasets
from tests.commands import command
from tests.data.formats.test_formats import FIXTURES, write_padded, write_robomimic
from tests.data.sampling.test_windows import split
from tests.recordings import LFS_POINTER, Take, joint_values, write_aloha, write_lerobot, write_parquet, write_video

NUMBERS = [0, 2, 7]


def write_videos(path):
    for number in NUMBERS:
        write_video(path / f"take_{number}.mp4", [number] * 3)
    return path


def write_demo_folders(path):
    for number in NUMBERS:
        (path / f"demo_{number}").mkdir(parents=True)
        np.save(path / f"demo_{number}/actions.npy", np.full((3, 2), number))
    return path


WRITERS = {
    "LeRobot v2": lambda path: write_lerobot(path, [Take(number) for number in NUMBERS]),
    "LeRobot v3": lambda path: write_lerobot(path, [Take(number) for number in NUMBERS], version="v3.0"),
    "robomimic": lambda path: write_robomimic(path.with_suffix(".hdf5"), NUMBERS),
    "ALOHA": lambda path: write_aloha(path, NUMBERS),
    "videos": write_videos,
    "demo folders": write_demo_folders,
    "zarr": lambda path: datasets.write(path, datasets.numbered_episodes([3, 4, 5])),
    "stable-worldmodel": lambda path: FIXTURES / "stable_worldmodel.h5",
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_chooses_by_its_own_numbers(tmp_path, name):
    path = WRITERS[name](tmp_path / "data")
    everything = pfp.open_episodes(path)
    first, second, last = everything.numbers
    assert everything.numbers == ([0, 1, 2] if name in ("zarr", "stable-worldmodel") else NUMBERS)
    column = "video" if name == "videos" else "action"
    for choice in ({"episodes": [last, second]}, {"exclude_episodes": [first]}):
        chosen = pickle.loads(pickle.dumps(pfp.open_episodes(path, columns={"renamed": column}, **choice)))
        assert chosen.numbers == [second, last]
        for position in range(2):
            np.testing.assert_array_equal(chosen.read("renamed", position), everything.read(column, position + 1))
    assert pfp.open_episodes(path, episodes=[first]).stamp(column) != pfp.open_episodes(path, episodes=[last]).stamp(
        column
    )


@pytest.mark.parametrize("chosen", ["[0-2,10]", "[10, 0 - 2, 02]", "[[0 to 2,10]]", "'0-2,10'"])
def test_ranges_mean_the_same_typed_in_yaml_and_in_python(tmp_path, capsys, chosen):
    path = write_lerobot(tmp_path / "data", [Take(number) for number in (0, 2, 7, 10)])
    words = [f"data_path={path}", f"dataset.episodes={chosen}", f"out={tmp_path}/copy.zarr"]
    assert command(capsys, "convert", *words).code == 0
    np.testing.assert_array_equal(
        pfp.open_episodes(tmp_path / "copy.zarr").read("action", 2), joint_values(10, range(1, 13))
    )
    assert pfp.open_episodes(path, episodes=OmegaConf.create(f"key: {chosen}").key).numbers == [0, 2, 10]
    assert pfp.open_episodes(path, episodes=[range(3), np.int64(10)]).numbers == [0, 2, 10]


@given(*[st.lists(st.tuples(st.integers(0, 15), st.integers(0, 4)), min_size=1, max_size=4)] * 2, st.integers(0, 19))
def test_a_choice_is_the_set_that_its_ranges_spell_out_and_advice_only_adds_to_it(wanted, excluded, damaged):
    typed = [[f"{first}-{first + more}" for first, more in spans] for spans in (wanted, excluded)]
    sets = [
        {number for first, more in spans for number in range(first, first + more + 1)} for spans in (wanted, excluded)
    ]
    choice = EpisodeChoice.parse(*typed)
    assert set(filter(choice.includes, range(20))) == sets[0] - sets[1]
    advised = EpisodeChoice.parse(typed[0], choice.word_to_exclude([damaged]).partition("=")[2].strip("[]"))
    assert set(filter(advised.includes, range(20))) == sets[0] - sets[1] - {damaged}


def test_padded_tensors_are_chosen_by_their_row(tmp_path):
    states = write_padded(tmp_path)
    np.testing.assert_array_equal(pfp.open_episodes(tmp_path, episodes=[1]).read("state", 0), states[4:])


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"episodes": [1, 2]}, "dataset.episodes names 1, but the episodes of .* are numbered 0, 2, 7"),
        ({"exclude_episodes": [3, 4]}, "dataset.exclude_episodes names 3 to 4"),
        ({"episodes": [2], "exclude_episodes": [2]}, "leaves no episode"),
        ({"episodes": []}, "dataset.episodes is empty"),
        ({"episodes": [-1]}, "at least 0, but is -1"),
        ({"episodes": 2}, "must be a list"),
        ({"episodes": ["3-6"]}, "names 3 to 6, but"),
        ({"episodes": ["0-999999999999999999"]}, "names 0 to 999999999999999999, but"),
        ({"exclude_episodes": range(10**30)}, "names 0 to 9{30}, but"),
        ({"episodes": range(0, 10**30, 2)}, "past pfp's limit"),
        ({"episodes": ["7-2"]}, "runs backwards. Write 2-7"),
        ({"episodes": ["0:7"]}, "no number and no range"),
        ({"episodes": ["2-"]}, "no number and no range"),
        ({"episodes": [True]}, "but is True"),
        ({"episodes": [2.0]}, "but is 2.0"),
    ],
)
def test_a_wrong_choice_is_refused(tmp_path, choice, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.open_episodes(WRITERS["LeRobot v2"](tmp_path), **choice)


@pytest.mark.parametrize("name", ["LeRobot v2", "ALOHA", "videos"])
def test_a_damaged_first_episode_can_be_left_out(tmp_path, name):
    path = WRITERS[name](tmp_path)
    next(path.rglob("*_*0.*")).write_bytes(LFS_POINTER)
    with pytest.raises(pfp.PfpError, match="Git LFS pointer"):
        pfp.open_episodes(path)
    assert pfp.open_episodes(path, exclude_episodes=[0]).numbers == [2, 7]


def test_masks_change_no_number_and_follow_the_choice_into_a_copy(capsys, tmp_path):
    path = write_robomimic(tmp_path / "a.hdf5")
    assert pfp.open_episodes(path, filter_key="train", exclude_episodes=[0, 2]).numbers == [10]
    assert command(capsys, "convert", f"data_path={path}", f"out={tmp_path}/b.zarr").code == 0
    arguments = [f"data_path={tmp_path}/b.zarr", f"out={tmp_path}/c.hdf5", "dataset.exclude_episodes=[0]"]
    assert command(capsys, "convert", *arguments).code == 0
    with h5py.File(tmp_path / "c.hdf5") as file:
        assert [file[f"data/{file[f'mask/{key}'][0].decode()}/actions"][0, 0] for key in ("valid", "train")] == [2, 10]


def test_with_two_folders_the_numbers_are_those_of_the_training_one(tmp_path):
    write_lerobot(tmp_path / "train", [Take(number) for number in NUMBERS])
    write_lerobot(tmp_path / "valid", [Take(1)])
    data = split(tmp_path, episodes=[7])
    assert (data.train.n_episodes, data.valid.n_episodes) == (1, 1)


def change_last_actions(path, change):
    file = path / "data/episode_000007.parquet"
    table = pq.read_table(file)
    actions = change(np.array(table["action"].to_pylist()))
    write_parquet(file, table.drop_columns("action").append_column("action", [actions.tolist()]))


def test_messages_name_an_episodes_number_and_file(tmp_path):
    path = write_lerobot(tmp_path, [Take(number, np.arange(40)) for number in NUMBERS])
    at_step_5 = (np.arange(40) == 5)[:, None]
    change_last_actions(path, lambda actions: np.where(at_step_5, 500, actions))
    data = split(path, train_fraction=1)
    assert "step 5 of episode 7," in find_faults(data, data.train.parts[0].spec, DatasetSettings())[0]

    change_last_actions(path, lambda actions: pfp.open_episodes(path).read("action", 1))
    data = split(path, train_fraction=1)
    assert any("identical 'action': [2, 7]" in note for note in find_notes(data, data.train.parts[0].spec))

    change_last_actions(path, lambda actions: np.where(at_step_5, np.nan, actions))
    with pytest.raises(pfp.PfpError, match=r"episode 7 has NaN .* step 5.*episode_000007.parquet"):
        split(path)
