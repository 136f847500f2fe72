"""`pfp run record_format=lerobot`, on a made-up robot."""

import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from filelock import FileLock

import pfp
from pfp.cli.config.compose import compose
from pfp.core.storage import lock_path
from pfp.data.failures import episode_outcomes
from pfp.data.writing.lerobot import pending
from pfp.deploy.robot.settings import RunSettings
from pfp.deploy.trial.settings import TrialSettings
from tests.deploy.robot.world import World, default_settings

CAMERA = "observation.images.front"


@pytest.fixture(autouse=True)
def _a_real_camera(monkeypatch):
    monkeypatch.setattr("tests.deploy.robot.world.PICTURE", (8, 8, 3))


def record(path, world=None, **keys):
    world = world or World(has_camera=True)
    world.drive(**{"record": str(path), "record_format": "lerobot", "seconds": 0.2, **keys})
    return world


@pytest.fixture
def recorded(tmp_path):
    record(tmp_path / "runs")
    return tmp_path / "runs"


def test_repeating_the_command_adds_files_and_an_episode_that_was_cut_short_is_kept(tmp_path):
    path = tmp_path / "runs"
    first = World(has_camera=True)
    write = pending.write_dataset

    def write_once_released(*arguments):
        assert first.events == ["connect", "limp"]
        write(*arguments)

    with mock.patch.object(pending, "write_dataset", write_once_released):
        record(path, first, episodes=2, instruction="Wave.")
    stored = {file: file.stat().st_mtime_ns for file in path.glob("[dv]*/**/file-*")}
    with pytest.raises(pfp.PfpError, match="refused"):
        record(path, World(has_camera=True, fault="policy raises", fault_step=5), seconds=1)

    episodes = pfp.open_episodes(path)
    assert len(stored) == 2 and all(file.stat().st_mtime_ns == time for file, time in stored.items())
    assert episode_outcomes([episodes]) == [True, True, False] and not pending.pending_folder(path).exists()
    assert [episodes.episode_metadata(episode).get("stopped_by") for episode in range(3)] == [None, None, "refused"]
    assert [episodes.episode_metadata(episode)["tasks"] for episode in range(3)] == [["Wave."], ["Wave."], [""]]
    assert episodes.metadata["names"]["observation.state"] == episodes.metadata["names"]["action"] == first.commands
    assert episodes.read("index", 2)[0] == 8 and episodes.read(CAMERA, 2).shape[1:] == (8, 8, 3)
    assert episodes.read("intervention", 0).tolist() == [[False]] * 4
    assert all((np.float32(first.issued) == action).all(axis=1).any() for action in episodes.read("action", 1))


@pytest.mark.parametrize("has_dataset", [False, True])
def test_a_kill_at_any_point_of_the_writing_loses_and_repeats_nothing(tmp_path, has_dataset):
    """The folders are copied before each rename and each deletion, as a kill there would leave them."""
    path = tmp_path / "live/runs"
    if has_dataset:
        record(path)
    remains = []

    def after_a_copy(function):
        def call(first, *others):
            if ".pending" in str(first) and "episodes.zarr/" not in str(first) and ".zarr." not in str(first):
                remains.append(shutil.copytree(path.parent, tmp_path / str(len(remains))) / "runs")
            return function(first, *others)

        return call

    with (
        mock.patch.object(Path, "replace", after_a_copy(Path.replace)),
        mock.patch.object(pending, "remove", after_a_copy(pending.remove)),
    ):
        record(path)

    expected = pfp.open_episodes(path)
    assert len(expected) == 1 + has_dataset and len(remains) > 5
    for left in remains:
        if has_dataset:
            pfp.open_episodes(left).read(CAMERA, -1)
        with pending.PendingEpisodes(left).recording():
            episodes = pfp.open_episodes(left)
        assert len(episodes) == len(expected) and not pending.pending_folder(left).exists()
        np.testing.assert_array_equal(episodes.read("action", -1), expected.read("action", -1))


def test_episodes_that_could_not_be_written_are_added_by_the_next_run(recorded):
    full_disk = mock.patch.object(pending, "write_dataset", side_effect=OSError("No space left"))
    with full_disk, pytest.raises(pfp.PfpError, match=r"are safe.*No space left"):
        record(recorded)
    assert len(pfp.open_episodes(recorded)) == 1
    record(recorded)
    assert len(pfp.open_episodes(recorded)) == 3


def test_what_could_not_be_added_is_refused_before_the_policy_moves_the_robot(recorded, tmp_path):
    def refusal(world, path=recorded, **keys):
        with pytest.raises(pfp.PfpError) as refused:
            record(path, world, **keys)
        assert len(pfp.open_episodes(recorded)) == 1
        return str(refused.value), world.events[:1]

    problem, events = refusal(World(has_camera=True, hz=10))
    assert "control_hz=20" in problem and not events
    assert "names=" in refusal(World(has_camera=True, joints={"a": "a"}))[0]
    assert "but a step has action" in refusal(World())[0]
    assert "set record_format=lerobot" in refusal(World(), record_format="zarr")[0]
    assert "nothing is overwritten" in refusal(World(), tmp_path)[0]
    with FileLock(lock_path(recorded)):
        assert "Another process" in refusal(World())[0]
    (tmp_path / "other.pending").mkdir()
    (tmp_path / "other.pending/notes.txt").touch()
    assert "nothing is overwritten" in refusal(World(), tmp_path / "other")[0]
    (recorded / "meta/pfp.json").unlink()
    assert "not recorded by pfp run" in refusal(World())[0]


def test_the_key_is_refused_where_it_has_no_effect():
    for name, kind, keys in (("run", RunSettings, []), ("trial", TrialSettings, ["run_names=[a,b]"])):
        composed = compose(name, ["record_format=lerobot", *keys])
        with pytest.raises(pfp.PfpError, match="record_format has no effect"):
            composed.settings(kind).refuse_unused(composed.typed)
    with pytest.raises(pfp.PfpError, match="ends like zarr"):
        replace(default_settings(), record="runs.zarr", record_format="lerobot")
