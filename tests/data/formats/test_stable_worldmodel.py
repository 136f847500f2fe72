"""stable-worldmodel's Lance tables and folders, on the files that tests/fixtures/make.py had it write."""

import os
import pickle
import shutil
from unittest import mock

import lance
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import pfp
from pfp.data.formats import npz
from pfp.training.job import load_job
from tests.commands import ROOT, metrics, settings, train

FIXTURES = ROOT / "tests/fixtures"
LAYOUTS = FIXTURES / "stable_worldmodel_layouts"
NAMES = ["jpeg.lance", "jpeg", "mp4", "blobs"]


def whole(episodes, column):
    return np.concatenate([episodes.read(column, number) for number in range(len(episodes))])


def assert_same(episodes, expected):
    assert (episodes.numbers, episodes.columns) == (expected.numbers, expected.columns)
    for column in expected.columns:
        np.testing.assert_array_equal(whole(episodes, column), whole(expected, column))


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(LAYOUTS / name, tmp_path / name)


def steps_table():
    return lance.dataset(LAYOUTS / "jpeg.lance").to_table()


def cut(file):
    os.truncate(file, file.stat().st_size * 9 // 10)


@pytest.mark.parametrize("name", [*NAMES, "blobs/pusht.lance", "blobs/pusht_videos.lance"])
def test_vectors_are_the_hdf5s_and_frames_are_what_the_package_reads(name):
    episodes = pickle.loads(pickle.dumps(pfp.open_episodes(LAYOUTS / name)))
    hdf5 = pfp.open_episodes(FIXTURES / "stable_worldmodel.h5")
    assert (set(episodes.columns), episodes.metadata) == (set(hdf5.columns), hdf5.metadata)
    assert episodes.lengths.tolist() == [7, 5, 9]
    for column in ("action", "proprio"):
        np.testing.assert_array_equal(whole(episodes, column), whole(hdf5, column), strict=True)
    pixels = np.load(LAYOUTS.with_suffix(".npz"))["mp4" if name.startswith("blobs") else name]
    np.testing.assert_array_equal(whole(episodes, "pixels"), pixels, strict=True)
    np.testing.assert_array_equal(
        pfp.open_episodes(LAYOUTS / name, episodes=[2]).read("pixels", 0, 3, 6), pixels[15:18]
    )


def test_two_layouts_of_the_same_videos_train_alike(tmp_path):
    words = ["task=real", "obs_keys=[proprio,pixels]", "backbone=cnn", "max_duration=2ba"]
    folder, blobs = (train(tmp_path / name, *words, f"data_path={LAYOUTS / name}") for name in ("mp4", "blobs"))
    assert metrics(folder) == metrics(blobs)


def test_shuffled_rows_in_many_fragments_and_a_deleted_episode_change_nothing_else(tmp_path):
    shuffled = steps_table().take(np.random.default_rng(0).permutation(21))
    table = lance.write_dataset(shuffled, tmp_path / "a.lance", max_rows_per_file=4)
    assert_same(pfp.open_episodes(tmp_path), pfp.open_episodes(LAYOUTS / "jpeg.lance"))
    table.delete("episode_idx = 1")
    assert_same(pfp.open_episodes(tmp_path), pfp.open_episodes(LAYOUTS / "jpeg.lance", episodes=[0, 2]))


def test_appending_to_a_table_leaves_the_stamps_of_its_episodes(tmp_path):
    lance.write_dataset(steps_table().slice(0, 12), tmp_path / "a.lance")
    before = pfp.open_episodes(tmp_path).episode_stamps("pixels")
    lance.write_dataset(steps_table().slice(12), tmp_path / "a.lance", mode="append")
    assert pfp.open_episodes(tmp_path).episode_stamps("pixels")[:2] == before
    lance.write_dataset(steps_table(), tmp_path / "a.lance", mode="overwrite")
    assert set(pfp.open_episodes(tmp_path).episode_stamps("pixels")).isdisjoint(before)


def test_a_table_with_sentences_offers_them(tmp_path):
    lance.write_dataset(steps_table().append_column("goal", pa.array(["push"] * 21)), tmp_path / "a.lance")
    assert pfp.open_episodes(tmp_path).read("goal", 1).tolist() == ["push"] * 5


def test_either_suffix_compressed_or_mapped_arrays_and_stray_files_change_nothing(copy_of):
    folder = copy_of("jpeg")
    (folder / "pixels/ep_1_step_2.jpeg").rename(folder / "pixels/ep_1_step_2.jpg")
    (folder / "plots").mkdir()
    (folder / "pixels/.DS_Store").touch()
    np.savez_compressed(folder / "action.npz", np.load(folder / "action.npz")["arr_0"])
    np.savez(folder / "proprio.npz", np.asfortranarray(np.load(folder / "proprio.npz")["arr_0"]))
    expected = pfp.open_episodes(LAYOUTS / "jpeg")
    proprio = whole(expected, "proprio")
    with mock.patch.object(npz, "_MAX_LOADED_BYTES", 0):
        np.testing.assert_array_equal(whole(pfp.open_episodes(folder), "proprio"), proprio)
    assert_same(pfp.open_episodes(folder), expected)


def test_opening_a_folder_reads_only_its_index_and_one_frame():
    with (
        mock.patch.object(Image, "open", side_effect=Image.open) as decode,
        mock.patch.object(npz.npy, "read_array", side_effect=npz.npy.read_array) as load,
    ):
        pfp.open_episodes(LAYOUTS / "jpeg")
    assert (decode.call_count, load.call_count) == (1, 2)


@pytest.mark.parametrize(
    ("name", "file", "damage", "message"),
    [
        ("jpeg", "pixels/ep_1_step_3.jpeg", os.unlink, "ep_1_step_3.jpeg is missing.*exclude_episodes"),
        ("jpeg", "pixels/ep_1_step_3.jpeg", cut, "ep_1_step_3.jpeg may be cut off"),
        ("jpeg", "pixels/ep_1_step_3.jpeg", Image.new("RGB", (8, 8)).save, r"ep_1_step_3.jpeg has shape \(8, 8, 3\)"),
        ("mp4", "pixels/ep_1.mp4", os.unlink, "ep_1.mp4 is missing"),
        ("mp4", "pixels/ep_1.mp4", cut, "ep_1.mp4"),
        ("mp4", "pixels/ep_1.mp4", lambda file: shutil.copy(file.with_stem("ep_2"), file), "9 frames for 5 steps"),
    ],
)
def test_a_damaged_frame_is_named_and_its_episode_can_be_left_out(copy_of, name, file, damage, message):
    folder = copy_of(name)
    damage(folder / file)
    with pytest.raises(pfp.PfpError, match=message):
        whole(pfp.open_episodes(folder), "pixels")
    assert_same(pfp.open_episodes(folder, exclude_episodes=[1]), pfp.open_episodes(LAYOUTS / name, episodes=[0, 2]))


def flip_a_value(file):
    content = bytearray(file.read_bytes())
    content[250] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "pattern", "damage", "message"),
    [
        ("jpeg", "ep_len.npz", os.unlink, "ep_len.npz is missing"),
        ("jpeg", "ep_offset.npz", lambda file: np.savez(file, [0, 7]), "3 ep_len but 2 ep_offset"),
        ("jpeg", "ep_len.npz", lambda file: np.savez(file, [7.5, 4.5, 9]), "float64, expected integers"),
        ("jpeg", "action.npz", cut, "action.npz may be cut off"),
        ("jpeg", "action.npz", flip_a_value, "Bad CRC"),
        ("jpeg", "action.npz", lambda file: np.savez(file, np.zeros((20, 2))), "ends at row 21, but has 20"),
        ("jpeg", "action.npz", lambda file: np.savez(file, np.array([{}] * 21)), "pickled objects"),
        ("jpeg.lance", "data/*", cut, "may be cut off or damaged"),
        ("jpeg.lance", "data/*", os.unlink, "is missing"),
        ("jpeg.lance", "_versions/*.manifest", cut, "may be cut off or damaged"),
        ("blobs", "pusht_videos.lance/data/*", cut, "pusht_videos.lance.*may be cut off or damaged"),
        ("blobs", "pusht.lance", shutil.rmtree, "has no column step_idx"),
    ],
)
def test_other_damage_is_refused(copy_of, name, pattern, damage, message):
    folder = copy_of(name)
    damage(next(folder.glob(pattern)))
    with pytest.raises(pfp.PfpError, match=message):
        whole(pfp.open_episodes(folder), "action")


@pytest.mark.parametrize(
    ("table", "rows", "message"),
    [
        ("pusht", "episode_idx = 1 and step_idx = 2", "episode 1 skips or repeats a step.*exclude_episodes"),
        ("pusht_videos", "episode_idx = 1", "episode 1 has no video.*exclude_episodes"),
    ],
)
def test_an_episode_that_lacks_rows_is_refused_and_can_be_left_out(copy_of, table, rows, message):
    folder = copy_of("blobs")
    lance.dataset(folder / f"{table}.lance").delete(rows)
    with pytest.raises(pfp.PfpError, match=message):
        whole(pfp.open_episodes(folder), "pixels")
    assert_same(pfp.open_episodes(folder, exclude_episodes=[1]), pfp.open_episodes(LAYOUTS / "mp4", episodes=[0, 2]))


def test_a_camera_whose_first_frame_is_lost_is_never_left_out_unasked(copy_of):
    folder = copy_of("jpeg")
    shutil.copytree(folder / "pixels", folder / "goal")
    (folder / "goal/ep_0_step_0.jpeg").unlink()
    with pytest.raises(pfp.PfpError, match=r"ep_0_step_0\.jpeg is missing"):
        load_job(settings("task=real", "obs_mode=rgb", f"data_path={folder}"))


def test_a_table_opens_from_inside(monkeypatch):
    monkeypatch.chdir(LAYOUTS / "blobs/pusht.lance")
    assert_same(pfp.open_episodes("."), pfp.open_episodes(LAYOUTS / "blobs"))


def test_a_table_leads_to_no_file_outside_it(tmp_path):
    image = {"bytes": None, "path": str(LAYOUTS / "jpeg/pixels/ep_0_step_0.jpeg")}
    table = lance.write_dataset(steps_table().append_column("image", pa.array([image] * 21)), tmp_path / "a.lance")
    assert "holds structs" in pfp.open_episodes(tmp_path / "a.lance").unreadable["image"]
    table.shallow_clone(str(tmp_path / "b.lance"), 1)
    with pytest.raises(pfp.PfpError, match="keeps its rows elsewhere"):
        pfp.open_episodes(tmp_path / "b.lance")


def test_steps_must_be_numbered_by_integers(tmp_path):
    table = steps_table()
    lance.write_dataset(table.set_column(1, "step_idx", table["step_idx"].cast(pa.string())), tmp_path / "a.lance")
    with pytest.raises(pfp.PfpError, match="step_idx is of string, expected integers"):
        pfp.open_episodes(tmp_path)


def test_of_several_tables_one_must_be_named(tmp_path):
    for name in ("a", "b"):
        shutil.copytree(LAYOUTS / "jpeg.lance", tmp_path / f"{name}.lance")
    with pytest.raises(pfp.PfpError, match=r"several Lance tables.*data_path=.*a\.lance"):
        pfp.open_episodes(tmp_path)
