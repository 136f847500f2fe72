"""Whatever happens to a file of the cache, the next start reads the values of the dataset."""

import json
import logging
import shutil
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.core.spec import Observation, Spec
from pfp.data import cache_checks
from pfp.data.cache_entries import build_entry
from pfp.data.formats.zarr_buffer import ZarrEpisodes
from pfp.data.table import load_table
from tests import datasets

LENGTHS = [4, 1, 5, 3]
ROWS = np.arange(sum(LENGTHS))
COLUMNS = {
    "vector": Observation("state", "vector", (3,)),
    "cloud": Observation("pcd", "cloud", (16, 3), sampler="random"),
    "raw": Observation("img", "image", (8, 8, 3)),
    "jpeg": Observation("img", "image", (8, 8, 3), compressed=True),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    rng = np.random.default_rng(0)
    shapes = {"state": (3,), "action": (1,), "pcd": (16, 3)}
    made = [
        {key: rng.uniform(size=(length, *shape)) for key, shape in shapes.items()}
        | {"img": rng.integers(256, size=(length, 8, 8, 3), dtype=np.uint8)}
        for length in LENGTHS
    ]
    return pfp.open_episodes(datasets.write(tmp_path_factory.mktemp("damage") / "data", made))


def read(episodes, column, use_cache=True):
    table = load_table(episodes, Spec((column,), "action", 1, (0,), (0,)), use_cache)
    return table.columns[column.key][ROWS].tobytes(), table.digests


def folder_of(column, cache):
    (file,) = [file for file in cache.rglob("entry.json") if f'"{column.key} of' in file.read_text()]
    return file.parent


def damaged_versions(content, rng, count):
    """Yield it with one bit flipped, with a stretch zeroed, cut off, with a byte lost and with bytes added."""
    for at in rng.integers(len(content), size=count).tolist():
        yield content[:at] + bytes([content[at] ^ 1 << rng.integers(8)]) + content[at + 1 :]
    yield content[:at] + bytes(len(content[at : at + 100])) + content[at + 100 :]
    yield content[:at]
    yield content[:at] + content[at + 1 :]
    yield content + 100 * b"\xff"


@pytest.mark.parametrize("kind", COLUMNS)
def test_no_damage_to_any_file_reaches_the_table(episodes, cache, tmp_path, kind, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    column = COLUMNS[kind]
    expected = read(episodes, column, use_cache=False)
    assert read(episodes, column) == expected
    folder = folder_of(column, cache)
    sound = shutil.copytree(folder, tmp_path / "sound")
    rng = np.random.default_rng(0)
    for file in sorted(sound.iterdir()):
        for content in [*damaged_versions(file.read_bytes(), rng, count=6), None]:
            shutil.copytree(sound, folder, dirs_exist_ok=True)
            (folder / file.name).unlink()
            if content is not None:
                (folder / file.name).write_bytes(content)
            assert read(episodes, column) == expected, file.name
            with mock.patch.object(ZarrEpisodes, "_read", side_effect=AssertionError("It was not fixed for good.")):
                assert read(episodes, column) == expected, file.name


@pytest.mark.parametrize("kind", ["cloud", "raw", "jpeg"])
def test_only_the_damaged_episode_is_made_again_and_a_running_job_keeps_its_others(episodes, cache, kind, caplog):
    column = COLUMNS[kind]
    running = load_table(episodes, Spec((column,), "action", 1, (0,), (0,))).columns[column.key]
    later_episodes = running[ROWS[4:]]
    with (folder_of(column, cache) / "rows.bin").open("r+b") as file:
        file.write(b"damage")
    with (
        mock.patch.object(ZarrEpisodes, "_read", autospec=True, side_effect=ZarrEpisodes._read) as decode,
        mock.patch.object(cache_checks, "_BYTES_A_THREAD", 1),
        caplog.at_level(logging.WARNING),
    ):
        read(episodes, column)
    assert {call.args[2] for call in decode.call_args_list if call.args[1] == column.key} == {0}
    assert "damaged in 1 episode," in caplog.text
    np.testing.assert_array_equal(running[ROWS[4:]], later_episodes)


def test_a_start_reads_each_stored_byte_once(episodes, cache):
    read(episodes, COLUMNS["raw"])
    with mock.patch("os.pread", side_effect=cache_checks.os.pread) as pread:
        read(episodes, COLUMNS["raw"])
    assert sum(call.args[1] for call in pread.call_args_list) == sum(f.stat().st_size for f in cache.rglob("rows.bin"))


def collect(folder):
    (folder / "demos.zarr").mkdir(parents=True)
    (folder / "demos.zarr/0").write_bytes(b"demonstrations")


@pytest.mark.parametrize("name", ["demos.zarr/0", ".made-by-pfp.json"])
def test_changed_demonstrations_are_set_aside_and_collected_again(cache, name):
    folder = build_entry(cache / "demos/lift", collect)
    for content in damaged_versions((folder / name).read_bytes()[:-3], np.random.default_rng(0), count=3):
        (folder / name).write_bytes(content)
        assert (build_entry(folder, collect) / "demos.zarr/0").read_bytes() == b"demonstrations"
        (aside,) = cache.glob("demos/lift.damaged-*")
        assert (aside / name).read_bytes() == content
        shutil.rmtree(aside)
    (folder / "notes.txt").write_text("mine")
    assert (build_entry(folder, collect) / "notes.txt").exists()


@pytest.mark.parametrize("is_used_first", [False, True])
def test_demonstrations_of_the_last_release_are_kept_and_checked_from_then_on(cache, is_used_first):
    folder = build_entry(cache / "demos/lift", collect)
    receipt = json.loads((folder / ".made-by-pfp.json").read_text())
    (folder / ".made-by-pfp.json").write_text(json.dumps({key: receipt[key] for key in ("name", "files")}))
    if is_used_first:
        build_entry(folder, lambda _: pytest.fail("They are sound."))
    (folder / "demos.zarr/0").write_bytes(b"DEMONSTRATIONS" if is_used_first else b"demo")
    assert (build_entry(folder, collect) / "demos.zarr/0").read_bytes() == b"demonstrations"
