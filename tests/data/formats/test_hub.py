"""Datasets on the Hub, through huggingface_hub's own client and a stand-in server on loopback."""

import json
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import pfp
from pfp.data.formats.hub import pinned_data_path
from pfp.tasks.loading import TaskData
from tests import datasets
from tests.commands import command, settings
from tests.data.advice import advised
from tests.data.sampling.test_windows import split
from tests.hub import REPOSITORY, stand_in_hub
from tests.recordings import TOP, WRIST, Take, edit_v3_entry, joint_values, numbers_on, write_aloha, write_lerobot

ADDRESS = f"hf://datasets/{REPOSITORY}"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with stand_in_hub(tmp_path, monkeypatch) as server:
        yield server


def test_only_the_episodes_and_cameras_that_are_used_are_fetched(hub, tmp_path):
    local = write_lerobot(
        tmp_path / "data", [Take(number, frames=np.arange(12) + number) for number in (0, 2, 7)], [TOP, WRIST]
    )
    hub.push(local)

    def fingerprint(path):
        choice = ["dataset.exclude_episodes=[0]", f"obs_keys=[observation.state,{TOP}]"]
        task_data = TaskData.open(settings("task=real", f"data_path={path}", *choice))
        return task_data.split(task_data.infer_spec()).fingerprint

    assert fingerprint(ADDRESS) == fingerprint(local)
    used = [
        f"{folder}/episode_00000{number}.{suffix}"
        for folder, suffix in (("data", "parquet"), (f"videos/{TOP}", "mp4"))
        for number in (2, 7)
    ]
    assert hub.sent_data() == used
    assert fingerprint(ADDRESS) == fingerprint(local) and hub.sent_data() == used
    assert len(list((tmp_path / "cache/columns").glob("[!.]*/"))) == 6  # Three for each copy, and none made twice.


def test_a_wrongly_declared_camera_and_a_stale_file_index_are_read_from_the_files(hub, tmp_path):
    local = write_lerobot(tmp_path / "data", [Take(number) for number in range(6)], [TOP], "v3.0")
    info = local / "meta/info.json"
    info.write_text(info.read_text().replace("[32, 64, 3]", "[480, 640, 3]"))
    edit_v3_entry(local, 2, {"data/file_index": 0})
    hub.push(local)
    episodes = pfp.open_episodes(ADDRESS, episodes=[2], columns={"command": "action"})
    np.testing.assert_array_equal(episodes.read("command", 0), joint_values(2, range(1, 13)))
    assert hub.sent_data() == ["data/000.parquet", "data/001.parquet"]
    assert numbers_on(episodes.read(TOP, 0)) == list(range(12))


def test_lerobots_tag_is_read_unless_main_has_other_data(hub, tmp_path):
    hub.push(write_lerobot(tmp_path / "old", [Take(0)]), "v2.0")
    local = write_lerobot(tmp_path / "data", [Take(1)])
    tagged = hub.push(local, "v2.1")
    (local / "README.md").write_text("Cubes.")
    hub.push(local)
    assert pinned_data_path(ADDRESS) == f"{ADDRESS}@{tagged}"

    hub.push(write_lerobot(tmp_path / "more", [Take(1), Take(2)]))
    with pytest.raises(pfp.PfpError, match=r"other data on main than at v2\.1") as refusal:
        pfp.open_episodes(ADDRESS)
    addresses = [word.removeprefix("data_path=") for (word,) in advised(str(refusal.value))]
    assert [pfp.open_episodes(address).numbers for address in addresses] == [[1, 2], [1]]

    commit = hub.push(write_lerobot(tmp_path / "proposed", [Take(3)]), "refs/pr/1")
    revisions = ["@v2.0", "@refs/pr/1", f"@{commit}"]
    assert [pfp.open_episodes(ADDRESS + revision).numbers[0] for revision in revisions] == [0, 3, 3]


def test_a_value_that_was_edited_on_main_is_other_data_also_beside_a_branch(hub, tmp_path):
    hub.kind_of_versions = "branches"
    local = write_lerobot(tmp_path / "data", [Take(0)])
    hub.push(local, "v2.1")
    info = local / "meta/info.json"
    info.write_text(info.read_text().replace('"fps": 30', '"fps": 15'))
    hub.push(local)
    with pytest.raises(pfp.PfpError, match=r"such as meta/info\.json"):
        pfp.open_episodes(ADDRESS)


def test_a_pinned_address_outlasts_a_push_and_needs_no_network(hub, tmp_path, monkeypatch):
    first = hub.push(write_lerobot(tmp_path / "first", [Take(0)]))
    pinned = pinned_data_path([ADDRESS, "local.zarr"])
    assert pinned == [f"{ADDRESS}@{first}", "local.zarr"]
    fingerprint = split(Path(ADDRESS)).fingerprint
    second = hub.push(write_lerobot(tmp_path / "second", [Take(0), Take(1)]))

    requests = hub.requests
    assert split(Path(pinned_data_path(ADDRESS, earlier=pinned))).fingerprint == fingerprint
    assert hub.requests == requests
    assert pinned_data_path(f"{ADDRESS}@main", earlier=pinned) == f"{ADDRESS}@{second}"
    assert pfp.open_episodes(ADDRESS, episodes=[1]).numbers == [1]

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert pfp.open_episodes(ADDRESS, episodes=[1]).read("action", 0).shape == (12, 3)
    with pytest.raises(pfp.PfpError, match="HF_HUB_OFFLINE is set"):
        pfp.open_episodes(ADDRESS)


def test_a_run_continues_on_the_commit_that_it_began_with(hub, tmp_path):
    first = hub.push(write_lerobot(tmp_path / "first", [Take(0), Take(1)]))
    options = ["task=real", f"data_path={ADDRESS}", "obs_mode=state", "run_name=run", f"ckpt_dir={tmp_path}/ckpt"]
    pfp.train([*options, "max_duration=1ba"])
    hub.push(write_lerobot(tmp_path / "second", [Take(2), Take(3)]))
    record = json.loads((pfp.train([*options, "max_duration=2ba"]) / "run.json").read_text())
    assert (record["config"]["data_path"], record["config"]["max_duration"]) == (f"{ADDRESS}@{first}", "2ba")


def test_other_formats_are_fetched_from_a_part_of_a_repository(hub, capsys, tmp_path):
    write_aloha(tmp_path / "data/aloha", [0, 1, 10])
    datasets.write(tmp_path / "data/other/a.zarr", datasets.numbered_episodes([3, 4]))
    hub.push(tmp_path / "data")
    with pytest.raises(pfp.PfpError, match=r"It holds aloha, other. To read a part of it"):
        pfp.open_episodes(ADDRESS)
    arguments = [f"data_path={ADDRESS}@main/aloha", "dataset.exclude_episodes=[0,1]", f"out={tmp_path}/copy.zarr"]
    assert command(capsys, "convert", *arguments).code == 0
    assert hub.sent == ["aloha/episode_10.hdf5"]
    assert numbers_on(pfp.open_episodes(tmp_path / "copy.zarr").read("cam_high", 0))[0] == 100
    assert pfp.open_episodes(f"{ADDRESS}/other/a.zarr").lengths.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://lab/cubes", r"named hf://datasets/OWNER/NAME\[@REVISION\], not hf://lab/cubes"),
        ("hf://datasets/lab/cube", "no dataset lab/cube that you may read"),
        (f"{ADDRESS}@v9", "no branch, tag or commit 'v9'"),
        (f"{ADDRESS}/nowhere", "There are no files at"),
    ],
)
def test_a_wrong_address_is_explained(hub, tmp_path, address, message):
    hub.push(write_lerobot(tmp_path / "data", [Take(0)]))
    with pytest.raises(pfp.PfpError, match=message):
        pfp.open_episodes(address)
