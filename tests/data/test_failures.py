"""Episodes that are marked as failed are not imitated."""

import h5py
import numpy as np
import pytest

import pfp
from pfp.core.storage import read_json
from pfp.data.sampling.split import open_sources
from pfp.data.settings import DatasetSettings
from pfp.models.declaration import Declaration, DynamicsWindow
from pfp.runs.migrations import upgraded
from pfp.tasks.loading import TaskData
from tests import datasets
from tests.commands import ROOT, command, settings
from tests.data.formats.test_formats import write_robomimic
from tests.data.formats.test_lerobot_damage import listing_three_of_five
from tests.recordings import Take, add_column, joint_values, write_aloha, write_lerobot


def record(path, marks, first=0, name="success"):
    with pfp.Recorder(path, 10) as recorder:
        for number, mark in enumerate(marks, first):
            poses = joint_values(number, range(13))
            for step in range(12):
                recorder.add({"state": poses[step]}, poses[step + 1])
            recorder.end_episode(**({} if mark is None else {name: mark}))
    return path


def used(path, *overrides, **keywords):
    sources = TaskData.open(settings("task=real", f"data_path={path}", *overrides), **keywords).sources
    return [side.numbers for source in sources for side in (source.train, source.valid) if side]


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("success", [True, False, None, False]),
        ("success", [None, False, None, False]),
        ("is_success", [1, 0, 0.5, 0.0]),
        ("episode_success", ["success", "failure", "unsure", "False"]),
        ("success", ["Yes", "no", "", "N"]),
        ("success", [1, -1, 1, -1]),
        ("success", [10, 0, -1, 0]),
    ],
)
def test_marked_failures_are_left_out_and_counted(tmp_path, caplog, name, marks):
    path = record(tmp_path / "a", marks, name=name)
    assert used(path) == [[0, 2]]
    assert "2 of 4 episodes are marked as failed, and left out: 1, 3" in caplog.text
    assert used(path, "dataset.failures=keep") == used(path, imitates=False) == [[0, 1, 2, 3]]
    assert used(path, "dataset.episodes=[1-3]") == [[2]]
    assert pfp.open_episodes(path).numbers == [0, 1, 2, 3]


def test_a_mark_may_be_null_until_the_last_step(tmp_path):
    path = write_lerobot(tmp_path, [Take(number) for number in range(3)])
    add_column(path, "next.success", lambda number: np.array([None] * 11 + [number != 1], object))
    assert used(path) == [[0, 2]]


def test_an_attribute_of_another_name_can_be_the_mark(tmp_path):
    path = record(tmp_path / "a", ["success", "failure", None], name="outcome")
    assert used(path) == [[0, 1, 2]] and used(path, "dataset.columns.success=outcome") == [[0, 2]]


def test_a_word_that_may_mean_a_failure_is_refused(tmp_path):
    path = record(tmp_path / "a", ["success", "timeout", "timeout", "success"])
    with pytest.raises(pfp.PfpError, match=r"'success' is 'timeout' in the episodes 1.*2.*dataset\.failures=keep"):
        used(path)
    assert used(path, "dataset.failures=keep", "dataset.exclude_episodes=[1-2]") == [[0, 3]]


def test_the_marks_of_other_formats_are_read_also_from_a_copy(tmp_path, capsys):
    with h5py.File(write_robomimic(tmp_path / "lab.hdf5"), "a") as file:
        for name, demo in file["data"].items():
            demo.attrs["success"] = np.bool_(name != "demo_2")
    with h5py.File(write_aloha(tmp_path / "aloha", [0, 2, 10]) / "episode_2.hdf5", "a") as file:
        file.attrs["success"] = False
    lerobot = write_lerobot(tmp_path / "lerobot", [Take(number) for number in (0, 2, 10)])
    add_column(lerobot, "next.success", lambda number: (np.arange(12) == 9) & (number != 2))
    for path in (tmp_path / "lab.hdf5", tmp_path / "aloha", lerobot):
        assert used(path) == [[0, 10]]
        assert command(capsys, "convert", f"data_path={path}", f"out={path}.zarr").code == 0
        assert used(f"{path}.zarr") == [[0, 2]]


@pytest.mark.parametrize(
    ("name", "values"),
    [("next.success", [0, 0, 0]), ("next.reward", [1, 0, 1]), ("next.done", [1, 0, 1]), ("success", [1, 0, 0.4])],
)
def test_placeholders_rewards_and_scores_mark_nothing(tmp_path, name, values):
    path = write_lerobot(tmp_path, [Take(number) for number in range(3)])
    add_column(path, name, lambda number: np.full(12, float(values[number])))
    assert used(path) == [[0, 1, 2]]


def test_a_mark_of_another_name_is_named_with_dataset_columns(tmp_path):
    path = write_lerobot(tmp_path, [Take(number) for number in range(3)])
    add_column(path, "solved", lambda number: np.full(12, number > 0))
    assert used(path, "+dataset.columns.success=solved") == [[1, 2]]


def test_each_side_and_each_dataset_loses_its_own(tmp_path):
    record(tmp_path / "split/train", [True, False, True])
    record(tmp_path / "split/valid", [False, True], first=3)
    record(tmp_path / "other", [False, True], first=5)
    assert used(f"[{tmp_path}/split,{tmp_path}/other]") == [[0, 2], [1], [1]]
    record(tmp_path / "bad/train", [True, True])
    record(tmp_path / "bad/valid", [False], first=3)
    assert used(tmp_path / "bad") == [[0, 1]]


def test_only_what_imitates_skips_them(tmp_path):
    assert Declaration(columns=("reward",)).imitates
    assert not Declaration(window=DynamicsWindow()).imitates and not Declaration(columns=("success",)).imitates
    frames = np.zeros((4, 8, 8, 3), np.uint8)
    videos = datasets.write(
        tmp_path / "videos", [{"cam": frames, "success": np.full(4, mark)} for mark in (True, False)]
    )
    assert used(videos, allow_videos=True) == [[0, 1]]
    explored = datasets.pusht_episodes(2)
    for number, episode in enumerate(explored):
        episode["success"] = np.full(len(episode["state"]), number == 0)
    path = datasets.write(tmp_path / "explored", explored)
    assert (used(path, "task=pusht"), used(path, "task=pusht_pose")) == ([[0]], [[0, 1]])


def test_failures_neither_train_nor_validate(tmp_path):
    path = record(tmp_path / "a", [True, False] * 5)
    task_data = TaskData.open(settings("task=real", f"data_path={path}", "dataset.train_fraction=0.6"))
    data = task_data.split(task_data.infer_spec())
    sides = [side.parts[0] for side in (data.train, data.valid)]
    assert sorted(side.table.number_of(episode) for side in sides for episode in side.episodes) == [0, 2, 4, 6, 8]


def test_data_in_which_all_failed_is_refused_but_can_be_inspected(tmp_path, terminal, capsys):
    path = record(tmp_path / "a", [False] * 3)
    words = [
        "backbone=state",
        f"data_path=[{record(tmp_path / 'b', [None], first=3)},{path}]",
        "dataset.train_fraction=1",
    ]
    (model,) = terminal.after_each_advice(*words, match="All 3 chosen episodes of .*/a are marked as failed")
    assert model.description["data"]["training_episodes"] == 4
    assert command(capsys, "inspect", f"data_path={path}", f"out={tmp_path}/seen").code == 0


def test_a_stored_run_reads_its_data_as_its_release_did(tmp_path):
    file = ROOT / "tests/fixtures/release_5/runs/flow/run.json"
    stored = DatasetSettings(**upgraded("run", read_json(file), file)["config"]["dataset"])
    paths = [record(tmp_path / "a", [True, False]), listing_three_of_five(tmp_path / "b", "v3.0", 5)]
    sources = open_sources(paths, stored, is_imitated=lambda episodes: True)
    assert [source.train.numbers for source in sources] == [[0, 1], [0, 1, 2]]
    assert stored.validate_on_model_labels
