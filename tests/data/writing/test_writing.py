"""`pfp convert`."""

from unittest import mock

import h5py
import numpy as np
import pytest
import zarr
from einops import rearrange
from pyarrow.parquet import ParquetFile

import pfp
from pfp.data.writing.writer import write_zarr
from tests import datasets
from tests.commands import command
from tests.data.formats.test_formats import FIXTURES, whole, write_robomimic
from tests.data.formats.test_variants import changed, clean
from tests.data.sampling.test_windows import split


def test_robomimics_own_dataset_reads_what_we_write(capsys, tmp_path):
    from robomimic.utils import obs_utils
    from robomimic.utils.dataset import SequenceDataset
    from robomimic.utils.file_utils import get_env_metadata_from_dataset

    episodes = changed(img=lambda images: rearrange(images, "step h w c -> step c h w") / 255)
    source = datasets.write(tmp_path / "in.zarr", episodes * 4)
    assert command(capsys, "convert", f"data_path={source}", f"out={tmp_path}/out.hdf5").code == 0
    obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": ["state"], "rgb": ["img"]}})
    robomimic_dataset = SequenceDataset(str(tmp_path / "out.hdf5"), ["state", "img"], ["actions", "rewards", "dones"])
    steps = []
    for episode in clean() * 4:
        steps += [(episode, step) for step in range(len(episode["action"]))]
    assert len(robomimic_dataset) == len(steps)
    assert "env_name" in get_env_metadata_from_dataset(str(tmp_path / "out.hdf5"))
    for index, (episode, step) in enumerate(steps):
        sample = robomimic_dataset[index]
        following = min(step + 1, len(episode["action"]) - 1)
        np.testing.assert_array_equal(sample["actions"][0], episode["action"][step])
        assert sample["dones"][0] == (following == step)
        for key in ("state", "img"):
            np.testing.assert_array_equal(sample["obs"][key][0], episode[key][step])
            np.testing.assert_array_equal(sample["next_obs"][key][0], episode[key][following])


@pytest.mark.parametrize("name", ["lerobot_v3.0_av1", "stable_worldmodel.h5"])
def test_a_dataset_keeps_its_values_through_both_formats(capsys, tmp_path, name):
    command(capsys, "convert", f"data_path={FIXTURES / name}", f"out={tmp_path}/a.hdf5")
    command(capsys, "convert", f"data_path={tmp_path}/a.hdf5", f"out={tmp_path}/b.zarr")
    original = pfp.open_episodes(FIXTURES / name)
    copy = pfp.open_episodes(tmp_path / "b.zarr")
    for column in original.columns:
        np.testing.assert_array_equal(whole(copy, column), whole(original, column), strict=True)
    assert copy.metadata.get("control_hz") == original.metadata.get("control_hz")
    assert split(copy.path, obs_mode="rgb").fingerprint == split(original.path, obs_mode="rgb").fingerprint


def test_a_failed_conversion_leaves_nothing_and_keep_gets_round_a_broken_column(capsys, tmp_path):
    source = write_robomimic(tmp_path / "in.hdf5")
    with h5py.File(source, "a") as file:
        del file["data/demo_10/obs/object"]
    arguments = ["convert", f"data_path={source}", f"out={tmp_path}/out.zarr"]
    assert "'object' of episode 10 (demo_10) is missing" in command(capsys, *arguments).err
    assert list(tmp_path.iterdir()) == [source]
    assert command(capsys, *arguments, "keep=[action,state]", "dataset.columns.state=robot0_eef_pos").code == 0
    assert list(pfp.open_episodes(tmp_path / "out.zarr").columns) == ["action", "state"]


@pytest.mark.parametrize("name", ["out.zarr", "out.hdf5"])
def test_what_only_looks_like_an_image_is_copied_as_it_is(capsys, tmp_path, name):
    shapes = {"action": (2,), "poses": (2, 4, 4), "intrinsics": (2, 3, 3), "depths": (3, 16, 16), "views": (2, 64, 3)}
    episode = {key: np.random.default_rng(0).random((4, *shape)) for key, shape in shapes.items()}
    command(capsys, "convert", f"data_path={datasets.write(tmp_path / 'in', [episode])}", f"out={tmp_path / name}")
    np.testing.assert_equal({key: pfp.open_episodes(tmp_path / name).read(key, 0) for key in episode}, episode)


def test_short_episodes_are_appended_to_a_zarr_a_chunk_at_a_time(tmp_path):
    rows = np.arange(2500.0)[:, None]
    with mock.patch.object(zarr.Array, "append", autospec=True, side_effect=zarr.Array.append) as append:
        write_zarr(tmp_path / "a.zarr", ({"action": steps} for steps in np.split(rows, 250)), {})
    assert append.call_count == 4, "three chunks of 1,024 rows, and the ends"
    copy = pfp.open_episodes(tmp_path / "a.zarr")
    assert copy.lengths.tolist() == [10] * 250
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a.zarr/data/action")[:], rows)


def test_a_lerobot_table_is_unpacked_once_though_each_episode_reads_all_its_columns():
    episodes = pfp.open_episodes(FIXTURES / "lerobot_v3.0_h264")
    with mock.patch.object(ParquetFile, "read", autospec=True, side_effect=ParquetFile.read) as read:
        for episode in range(len(episodes)):
            for column in ("action", "observation.state"):
                episodes.read(column, episode)
    assert len(episodes) > 1 and read.call_count == 2
