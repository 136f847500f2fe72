import numpy as np
import pytest
import zarr

import pfp
from pfp.data.writing.writer import write_zarr
from tests import datasets


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_episodes_read_back(tmp_path, zarr_format):
    written = datasets.numbered_episodes([3, 20, 1])
    episodes = pfp.open_episodes(datasets.write(tmp_path / "dé mo,1.zarr", written, zarr_format))
    assert (len(episodes), episodes.lengths.tolist(), list(episodes.columns)) == (3, [3, 20, 1], ["action", "state"])
    for index, episode in enumerate(written):
        np.testing.assert_array_equal(episodes.read("state", index), episode["state"])
    with pytest.raises(IndexError, match="no episode 3"):
        episodes.read("state", 3)
    with pytest.raises(pfp.PfpError, match="Did you mean 'state'"):
        episodes.read("stat", 0)


def test_zarr_reads_what_we_write_and_no_chunk_is_left_out(tmp_path):
    write_zarr(tmp_path / "out", [{"zeros": np.zeros((3, 2))}, {"zeros": np.zeros((2000, 2))}], {"task": "a"})
    root = zarr.open_group(tmp_path / "out", mode="r")
    assert (root["meta/episode_ends"][:].tolist(), root.attrs["task"]) == ([3, 2003], "a")
    assert root["data/zeros"].nchunks_initialized == root["data/zeros"].nchunks == 2


def test_a_damaged_chunk_is_named(tmp_path):
    path = datasets.write(tmp_path / "data", datasets.numbered_episodes([16, 16]))
    (path / "data/state/1.0").write_bytes(b"junk")
    with pytest.raises(pfp.PfpError, match="column 'state' of episode 1 cannot be read"):
        pfp.open_episodes(path).read("state", 1)


@pytest.mark.parametrize(("ends", "message"), [([3, 3], "must rise"), ([3, 9], "has 7 rows")])
def test_wrong_episode_ends_are_refused(tmp_path, ends, message):
    path = datasets.write(tmp_path / "data", datasets.numbered_episodes([3, 4]))
    zarr.open_array(path / "meta/episode_ends")[:] = ends
    with pytest.raises(pfp.PfpError, match=message):
        pfp.open_episodes(path).read("state", 0)


def test_the_real_pusht_demonstrations(real_data):
    episodes = pfp.open_episodes(real_data / "pusht_cchi_v7_replay.zarr")
    assert (len(episodes), episodes.lengths.sum(), episodes.columns["img"].shape) == (206, 25_650, (96, 96, 3))
