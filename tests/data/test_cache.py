import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest import mock

import h5py
import numpy as np
import pytest
import zarr
from torch.utils.data import DataLoader

import pfp
from benchmarks.timing import private_megabytes
from pfp.core.randomness import rng_keys_at
from pfp.core.storage import building, remove
from pfp.data.cache import CachedColumn, cached_column
from pfp.data.cache_entries import build_entry
from pfp.data.formats.zarr_buffer import ZarrEpisodes
from pfp.data.infer_spec import infer_spec
from pfp.data.sampling.split import open_source, split_sources
from pfp.data.settings import DatasetSettings
from tests import datasets
from tests.commands import command
from tests.data.sampling.test_windows import everything, split

ROWS = np.arange(30, dtype=np.float32).reshape(15, 2)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    remove(tmp_path / "cache")


def column(computed, fail_at=None):
    def compute(episode):
        computed.append(episode)
        yield ROWS[3 * episode : 3 * episode + 1]
        time.sleep(0.01)
        if episode == fail_at:
            raise KeyboardInterrupt
        yield ROWS[3 * episode + 1 : 3 * episode + 3]

    return cached_column(compute, "rows", [3] * 5, "the rows")


def test_a_build_carries_on_from_its_last_whole_episode(cache):
    with pytest.raises(KeyboardInterrupt):
        column([], fail_at=3)
    computed = []
    np.testing.assert_array_equal(column(computed)[np.arange(15)], ROWS)
    os.truncate(next(cache.rglob("rows.bin")), 110)
    np.testing.assert_array_equal(column(computed)[np.arange(15)], ROWS)
    assert computed == [3, 4, 4]


def test_concurrent_runs_build_once():
    computed = []
    with ThreadPoolExecutor(3) as threads:
        for built in threads.map(column, [computed] * 3):
            np.testing.assert_array_equal(built[np.arange(15)], ROWS)
    assert computed.count(4) == 1


def test_free_disk_is_checked_first(cache):
    with (
        mock.patch("shutil.disk_usage", return_value=mock.Mock(free=119)),
        pytest.raises(pfp.PfpError, match="GB free"),
    ):
        column([])
    assert not list(cache.rglob("rows.bin"))


def test_a_hit_decodes_nothing_and_a_change_rebuilds(tmp_path):
    path = datasets.write(tmp_path / "data", datasets.arm_episodes())
    before = everything(split(path).train)["obs/pcd_xyz"]
    with mock.patch.object(ZarrEpisodes, "_read", autospec=True, side_effect=ZarrEpisodes._read) as read:
        split(path, n_points=5)
    assert "pcd_xyz" not in {call.args[1] for call in read.call_args_list}
    cropped = everything(split(path, crop_box=[0, 0, 0, 1, 1, 0.58]).train)["obs/pcd_xyz"]
    assert not np.array_equal(cropped[..., 2] > 0.58, before[..., 2] > 0.58)
    zarr.open_array(path / "data/pcd_xyz")[:] += 1
    np.testing.assert_array_equal(everything(split(path).train)["obs/pcd_xyz"], before + 1)


def test_list_and_clear(capsys, cache):
    built = column([])
    build_entry(cache / "downloads/pusht", lambda folder: folder.mkdir())
    assert "the rows" in command(capsys, "cache", "list").out
    with building(built.file.parent):
        assert "Kept the rows" in command(capsys, "cache", "clear").err
    assert "Removed 1 entries" in command(capsys, "cache", "clear").out
    assert not built.file.exists() and (cache / "downloads/pusht").exists()
    command(capsys, "cache", "clear", "all")
    assert "0 entries" in command(capsys, "cache", "list").out


@contextmanager
def peak_memory():
    """Yield a list whose one element is kept at the peak private memory in this block, in MB."""
    peak = [private_megabytes("self")]
    done = threading.Event()

    def watch():
        while not done.wait(0.1):
            peak[0] = max(peak[0], private_megabytes("self"))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def image_windows(path):
    """Two frames of `img` and `state`, and the actions after them."""
    settings = DatasetSettings(train_fraction=1.0)
    source = open_source(path, settings)
    spec = infer_spec(source.train, ["state", "img"], settings, 2, 16)
    return split_sources([source], spec, settings).train


def image_episodes(count, length, size):
    frames = np.broadcast_to(np.arange(size, dtype=np.uint8)[:, None], (length, size, size, 3))
    return [{"state": np.ones((length, 2)), "action": np.ones((length, 2)), "img": frames}] * count


@pytest.mark.parametrize("count", [2, 20])
def test_a_sample_reads_its_two_frames_and_no_more(tmp_path, count):
    windows = image_windows(datasets.write(tmp_path / "data", image_episodes(count, 30, 8)))
    with mock.patch.object(CachedColumn, "__getitem__", autospec=True, side_effect=CachedColumn.__getitem__) as read:
        windows.gather(np.arange(5, 50, 5), rng_keys_at(0, np.arange(9)))
    axes_and_rows_per_sample = [(len(call.args[0].shape), call.args[1].size / 9) for call in read.call_args_list]
    assert sorted(axes_and_rows_per_sample) == [(2, 2), (2, 16), (4, 2)]


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["data.zarr", "data.hdf5"])
def test_a_gigabyte_of_images_passes_through_two_workers_in_flat_memory(tmp_path, name):
    from pfp.data.writing.writer import write_zarr
    from pfp.training.dataloading.batches import StepBatches, start_worker

    episodes = image_episodes(10, 520, 256)
    if name.endswith("zarr"):
        write_zarr(tmp_path / name, episodes, {})
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file["data/demo_0/actions"] = episodes[0]["action"]
            file["data/demo_0/obs/state"] = episodes[0]["state"]
            file.create_dataset(
                "data/demo_0/obs/img", data=episodes[0]["img"], chunks=(1, 256, 256, 3), compression="lzf"
            )
            for number in range(1, 10):
                file[f"data/demo_{number}"] = file["data/demo_0"]
    before = private_megabytes("self")
    with peak_memory() as peak:
        batches = StepBatches(image_windows(tmp_path / name), 32, 0, 0, 1)
    assert peak[0] - before < 300
    steps = 10 * 520 // 32
    used = []
    workers = {"multiprocessing_context": "spawn", "worker_init_fn": partial(start_worker, os.getpid())}
    for step, _ in enumerate(DataLoader(batches, None, sampler=range(2 * steps + 9), num_workers=2, **workers)):
        if step in (2, steps, 2 * steps):
            used.append(private_megabytes("self"))
    assert used[1] - used[0] < 300 and used[2] - used[1] < 50
