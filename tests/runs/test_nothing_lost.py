"""pfp deletes only what it made, copies keep everything, and a run outlives a kill and a damaged bundle."""

import json
import os
import shutil
from importlib.resources import files
from unittest import mock

import h5py
import numpy as np
import pytest
import yaml
import zarr

import pfp
from pfp.data.cache_entries import build_entry
from pfp.runs import bundle
from tests import datasets
from tests.commands import command, train, train_until_killed
from tests.data.formats.test_formats import FIXTURES, whole, write_robomimic
from tests.data.sampling.test_windows import split
from tests.data.writing.test_recorder import record

TRAIN_CONFIG = files("pfp.conf") / "train.yaml"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_clearing_the_cache_keeps_all_that_pfp_did_not_make(tmp_path, monkeypatch, capsys, pusht_data):
    def build(folder):
        folder.mkdir()
        (folder / "demos.bin").write_text("made by pfp")

    monkeypatch.setenv("PFP_CACHE", str(tmp_path))
    split(pusht_data)
    plain, annotated = sorted(tmp_path.glob("columns/[!.]*"))
    collected, added_to = (build_entry(tmp_path / "demos" / name, build) for name in ("lift-1-a", "lift-2-b"))
    kept = [
        annotated,
        added_to,
        tmp_path / "demos/kitchen",
        tmp_path / "columns" / ("a" * 24),
        tmp_path / "downloads/a",
    ]
    for folder in kept:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "notes.txt").write_text("mine")
    kept.append(shutil.copytree(collected, tmp_path / "demos/my-copy"))
    before = [contents(folder) for folder in kept]
    assert command(capsys, "cache", "clear", "all").code == 0
    assert [contents(folder) for folder in kept] == before and not plain.exists() and not collected.exists()


@pytest.fixture
def recording(tmp_path):
    with pfp.Recorder(tmp_path / "a.zarr") as recorder:
        for value in range(3):
            record(recorder, value)
            recorder.end_episode()
    return tmp_path / "a.zarr"


def test_a_recorder_keeps_every_row_of_a_copy_that_lacks_any_one_file(recording, tmp_path):
    expected = whole(pfp.open_episodes(recording), "state")
    for number, file in enumerate(contents(recording)):
        copy = shutil.copytree(recording, tmp_path / f"copy{number}")
        (copy / file.relative_to(recording)).unlink()
        before = contents(copy)
        try:
            with pfp.Recorder(copy) as recorder:
                assert len(recorder) == 3
        except pfp.PfpError:
            assert contents(copy) == before
        shutil.copy(file, copy / file.relative_to(recording))
        with pfp.Recorder(copy) as recorder:
            np.testing.assert_array_equal(whole(pfp.open_episodes(copy), "state"), expected)


def test_rows_past_a_stale_list_of_ends_are_set_aside(recording):
    zarr.open_array(recording / "meta/episode_ends").resize((1,))
    with pfp.Recorder(recording) as recorder:
        assert len(recorder) == 1
    assert zarr.open_array(next(recording.glob("unfinished/*/state")))[:, 0].tolist() == [1, 1, 1, 2, 2, 2]


def through(capsys, source, *names):
    for name in names:
        outcome = command(capsys, "convert", f"data_path={source}", f"out={name}")
        assert outcome.code == 0, outcome
        source = name
    return source


@pytest.mark.parametrize("name", ["lerobot_v2.1_av1", "lerobot_v3.0_h264"])
def test_instructions_and_names_survive_both_formats(capsys, tmp_path, name):
    original = pfp.open_episodes(FIXTURES / name)
    copy = pfp.open_episodes(
        through(capsys, FIXTURES / name, tmp_path / "a.zarr", tmp_path / "b.hdf5", tmp_path / "c.zarr")
    )
    tasks = [[episodes.episode_metadata(number)["tasks"] for number in range(3)] for episodes in (original, copy)]
    assert tasks[0] == tasks[1] and tasks[0][0] == [copy.metadata["tasks"]["0"]]
    assert copy.metadata["names"] == original.metadata["names"]


def test_a_robomimic_file_comes_back_from_zarr_with_every_value(capsys, tmp_path):
    source = write_robomimic(tmp_path / "a.hdf5", [0, 1], problem_info='{"language_instruction": "open it"}')
    with h5py.File(source, "a") as file:
        for number, demo in enumerate(file["data"].values()):
            demo.pop("next_obs", None)
            demo["next_obs/robot0_eef_pos"] = np.full((4, 3), 7.0 + number)
            demo["obs/note"] = ["grüß", "a", "", "b"]
            demo.attrs.update(model_file="<mujoco/>", init_state=np.arange(3.0))
    back = through(capsys, source, tmp_path / "b.zarr", tmp_path / "c.hdf5")
    assert "next_obs/robot0_eef_pos" not in pfp.open_episodes(tmp_path / "b.zarr").columns
    with h5py.File(source) as original, h5py.File(back) as copy:
        assert copy["data"].attrs["problem_info"] == original["data"].attrs["problem_info"]
        for name, demo in original["data"].items():
            for key in ("next_obs/robot0_eef_pos", "obs/robot0_eef_pos", "obs/note", "actions"):
                np.testing.assert_array_equal(copy["data"][name][key], demo[key])
            for key, value in demo.attrs.items():
                np.testing.assert_array_equal(copy["data"][name].attrs[key], value)


def test_a_copy_that_would_lose_values_is_refused(capsys, tmp_path):
    images = np.random.default_rng(0).random((3, 8, 8, 3))
    source = datasets.write(tmp_path / "a", [{"action": np.ones((3, 1)), "front_image": images}])
    assert "would lose values" in command(capsys, "convert", f"data_path={source}", f"out={tmp_path}/b.hdf5").err
    (source / "data/front_image/.zarray").write_text("{")
    assert "keep=" in command(capsys, "convert", f"data_path={source}", f"out={tmp_path}/b.zarr").err


def saved_steps(run):
    return sorted(int(path.name.split("-")[1][2:]) for path in run.glob("ep*.pt"))


def test_a_kill_costs_a_tenth_of_a_run_or_three_minutes_at_most(pusht_data, tmp_path):
    options = ["task=real", f"data_path={pusht_data}", "denoiser.width=8", "validation.interval=1dur"]
    options.append(f"save_each_n_epochs={yaml.safe_load(TRAIN_CONFIG.read_text())['save_each_n_epochs'] or 'null'}")
    train_until_killed(tmp_path / "short", 33, *options, "max_duration=40ba")
    assert saved_steps(tmp_path / "short") == [24, 28, 32]
    a_minute_a_look = mock.Mock(monotonic=mock.Mock(side_effect=range(0, 10**6, 60)))
    with mock.patch("pfp.training.callbacks.checkpoints.time", a_minute_a_look):
        train_until_killed(tmp_path / "long", 10, *options, "max_duration=100000ba")
    assert saved_steps(tmp_path / "long") == [4, 8]


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: os.truncate(run / "final/model.safetensors", 1000),
        lambda run: (run / "final/model.json").unlink(),
        lambda run: shutil.rmtree(run / "final"),
        lambda run: os.truncate(run / "best/model.safetensors", 1000),
        lambda run: [os.truncate(run / name, 1000) for name in ("final/model.safetensors", "latest-rank0.pt")],
    ],
)
def test_a_finished_runs_damaged_bundle_is_made_again(arm_run, arm_data, tmp_path, damage):
    run = shutil.copytree(arm_run, tmp_path / "run", symlinks=True)
    damage(run)
    train(run, "task=real", f"data_path={arm_data}", "max_duration=20ba")
    for name in ("final", "best"):
        assert bundle.read_notes(run / name) == bundle.read_notes(arm_run / name)
        assert bundle.model_hash(pfp.load(run / name)) == bundle.model_hash(pfp.load(arm_run / name))


@pytest.mark.parametrize("cache", ["true", "false"])
@pytest.mark.parametrize("change", ["replaced", "added to"])
def test_changed_data_is_noticed_and_the_way_on_works(tmp_path, cache, change):
    episodes = datasets.pusht_episodes(7)
    options = [
        "task=real",
        "save_each_n_epochs=null",
        f"data_path={datasets.write(tmp_path / 'data', episodes[:6])}",
        "max_duration=4ba",
    ]
    train_until_killed(tmp_path / "run", 3, *options, f"dataset.cache={cache}")
    if change == "replaced":
        episodes[2]["state"][3, 0] += 1
    datasets.write(tmp_path / "data", episodes[:6] if change == "replaced" else episodes)
    with pytest.raises(pfp.PfpError, match="replaced or added to") as refusal:
        train(tmp_path / "run", *options, f"dataset.cache={cache}")
    way_on = str(refusal.value).split()[-1].removesuffix(".")
    assert json.loads((train(tmp_path / "next", *options, way_on) / "run.json").read_text())["finished"]
