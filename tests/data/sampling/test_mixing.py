"""Datasets are mixed by the names of their joints and cameras, or refused."""

import json
import pickle

import numpy as np
import pytest

import pfp
from pfp.data.writing.writer import write_zarr
from pfp.tasks.loading import TaskData
from tests import datasets
from tests.commands import settings
from tests.recordings import JOINTS, TOP, WRIST, Take, joint_values, numbers_on, write_lerobot

AS_STORED = ["dataset.train_fraction=1", "dataset.action_offset=0"]
ROTATED = ("claw", "shoulder", "elbow")


def mixed(folder, *overrides):
    paths = ",".join(str(path) for path in sorted(folder.iterdir()))
    task_data = TaskData.open(settings("task=real", f"data_path=[{paths}]", *AS_STORED, *overrides))
    spec = task_data.infer_spec()
    return task_data, task_data.split(spec), spec


def write_pair(folder, cameras=((), ()), **second):
    write_lerobot(folder / "a", [Take(0)], cameras[0])
    write_lerobot(folder / "b", [Take(1)], cameras[1], **second)
    return folder


@pytest.mark.parametrize("declared", [list(ROTATED), {"motors": ROTATED}, {"elbow": 2, "claw": 0, "shoulder": 1}])
def test_joints_are_put_in_the_first_datasets_order(tmp_path, declared):
    info = write_pair(tmp_path, joints=ROTATED) / "b/meta/info.json"
    info.write_text(info.read_text().replace(json.dumps(ROTATED), json.dumps(declared)))
    for overrides, order in (((), JOINTS), (["dataset.mix_by_position=true"], ROTATED)):
        task_data, data, _ = mixed(tmp_path, *overrides)
        table = data.train.parts[1].table
        np.testing.assert_array_equal(table.episode("observation.state", 0), joint_values(1, range(12), order))
        np.testing.assert_array_equal(table.episode("action", 0), joint_values(1, range(1, 13), order))
        sent_to_a_worker = pickle.loads(pickle.dumps(task_data.sources[1].train))
        np.testing.assert_array_equal(sent_to_a_worker.read("action", 0), table.episode("action", 0))


def test_names_follow_a_column_that_is_renamed_or_cut(tmp_path):
    write_pair(tmp_path, joints=ROTATED)
    _, data, _ = mixed(tmp_path, "+dataset.columns.state=observation.state")
    np.testing.assert_array_equal(data.train.parts[1].table.episode("state", 0), joint_values(1, range(12)))
    _, data, _ = mixed(tmp_path, "+dataset.columns.arm='observation.state[0:2]'", "obs_keys=[arm]")
    np.testing.assert_array_equal(data.train.parts[1].table.episode("arm", 0), joint_values(1, range(12))[:, :2])


def test_a_slice_is_refused_where_a_dataset_lacks_one_of_its_joints(tmp_path):
    write_pair(tmp_path, joints=("wrist", "shoulder", "claw"))
    with pytest.raises(pfp.PfpError, match=r"named \[wrist, shoulder\], and in .* \[shoulder, elbow\]"):
        mixed(tmp_path, "+dataset.columns.action='action[0:2]'")


def test_other_joints_are_refused_with_the_key_that_accepts_them(tmp_path):
    write_pair(tmp_path, joints=("shoulder", "elbow", "wrist"))
    with pytest.raises(pfp.PfpError, match=r"\[shoulder, elbow, wrist\].*dataset.mix_by_position=true"):
        mixed(tmp_path)
    assert mixed(tmp_path, "dataset.mix_by_position=true")[1].train.n_episodes == 2


@pytest.mark.parametrize("cameras", [([TOP], [TOP, WRIST]), ([TOP, WRIST], [TOP])])
def test_a_camera_that_only_one_dataset_has_is_refused_in_either_order(tmp_path, cameras):
    write_pair(tmp_path, cameras)
    shared = f"obs_keys=[observation.state,{TOP}]"
    with pytest.raises(pfp.PfpError) as refusal:
        mixed(tmp_path)
    assert shared in str(refusal.value) and WRIST in str(refusal.value)
    assert mixed(tmp_path, shared)[2].keys == ("observation.state", TOP)


def test_a_camera_with_two_names_is_renamed_where_it_has_the_other(tmp_path):
    write_pair(tmp_path, ([TOP], ["overhead"]))
    _, data, spec = mixed(tmp_path, f"+dataset.columns.overhead={TOP}")
    assert spec.keys == ("observation.state", "overhead")
    assert [numbers_on(part.table.episode("overhead", 0))[-1] for part in data.train.parts] == [11, 11]
    with pytest.raises(pfp.PfpError, match="no column 'command'"):
        mixed(tmp_path, "+dataset.columns.action=command")


def test_other_rates_are_refused_with_the_reason(tmp_path):
    write_pair(tmp_path, fps=15)
    with pytest.raises(pfp.PfpError, match=r"\[30.0\] in .*\[15.0\] in .*would stand for different times"):
        mixed(tmp_path)


def test_each_dataset_has_its_own_choice_of_episodes(tmp_path):
    for name in "abc":
        write_lerobot(tmp_path / name, [Take(number) for number in range(4)])
    task_data, _, _ = mixed(tmp_path, "dataset.episodes=[[0-1,3],null,[2]]", "dataset.exclude_episodes=[[],[1-2],null]")
    assert [source.train.numbers for source in task_data.sources] == [[0, 1, 3], [0, 3], [2]]
    with pytest.raises(pfp.PfpError, match="has 2 entries, but takes a list or null for each dataset"):
        mixed(tmp_path, "dataset.episodes=[[0],null]")


def test_model_labelled_episodes_train_but_do_not_validate(tmp_path):
    episodes = [{"state": joint_values(n, range(12)), "action": joint_values(n, range(1, 13))} for n in range(8)]
    datasets.write(tmp_path / "a", episodes[:4])
    write_zarr(tmp_path / "b", episodes[4:], {"model_labelled": {"column": "action"}})
    _, data, _ = mixed(tmp_path, "dataset.train_fraction=0.75")
    assert [len(part.episodes) for part in data.train.parts] == [3, 4]
    assert [part.table.position_in_mix for part in data.valid.parts] == [0]
    assert (
        mixed(tmp_path, "dataset.train_fraction=0.75", "dataset.validate_on_model_labels=true")[1].valid.n_episodes == 2
    )


@pytest.mark.parametrize(("factor", "is_refused"), [(3, False), (180 / np.pi, True)])
def test_degrees_are_not_mixed_with_radians(tmp_path, factor, is_refused):
    for name, scale in (("a", 1), ("b", factor)):
        angles = scale * joint_values(0, range(31))
        datasets.write(tmp_path / name, [{"state": angles[:-1], "action": angles[1:]}])
    task_data, data, spec = mixed(tmp_path)
    assert any("57.3 times as large in dataset 2" in fault for fault in task_data.faults(data, spec)) == is_refused
    assert bool(task_data.faults(data, spec)) == is_refused
