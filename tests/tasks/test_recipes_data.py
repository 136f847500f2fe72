"""No part of an experiment is dropped in silence when `data_path` or `task=` is typed."""

import pytest
import yaml

import pfp
from pfp.core.config_keys import flatten
from pfp.core.registry import build
from pfp.data.table import REPLAYED_EPISODES
from pfp.tasks.collect import collect
from pfp.tasks.robosuite.task import SquareTask
from pfp.tasks.unused_settings import refuse_dropped_by_data_path
from pfp.training.job import load_job
from tests import datasets
from tests.commands import ROOT, settings

FEW = ["task.demos=2", "task.replays=3", "task.demo_steps=6", "task.image_size=16", "task.goal_steps=2"]


def test_replays_are_made_from_data_path_and_only_once(pusht_data, tmp_path, caplog):
    words = ["+experiment=pusht_lewm", *FEW, "dataset.frameskip=1", "rollout.episodes=0"]
    job = load_job(settings(*words, f"data_path={pusht_data}", "dataset.episodes=[0-3]"))
    given, explored, replays = job.data.train.parts
    assert [len(part.table.lengths) for part in (given, explored, replays)] == [4, 2, 3]
    assert set(replays.table.replayed) == {given.table.short_digest("action", episode) for episode in given.episodes}

    collect(job.task.replaying(pusht_data, 0.5), 2, tmp_path / "replays.zarr", ["img"], num_envs=1)
    assert REPLAYED_EPISODES in pfp.open_episodes(tmp_path / "replays.zarr").metadata
    with caplog.at_level("INFO", "pfp"):
        job = load_job(settings(*words, f"data_path=[{pusht_data},{tmp_path / 'replays.zarr'}]"))
    assert len(job.data.train.parts) == 2 and "task.replays=3 adds none" in caplog.text


@pytest.mark.parametrize(
    ("word", "cause"), [("dataset.max_episodes=1", "the noisy replays show"), ("dataset.weights=[1]", "weights out")]
)
def test_a_split_that_the_replays_rule_out_is_refused_before_they_are_collected(pusht_data, monkeypatch, word, cause):
    monkeypatch.delattr("pfp.tasks.pusht.pose_task.collect_once")
    with pytest.raises(pfp.PfpError, match=cause):
        load_job(settings("+experiment=pusht_lewm", *FEW, f"data_path={pusht_data}", word))


def keys_set_by(name):
    """The `task.*` keys of an experiment's file, and of those that it inherits its task from."""
    content = yaml.safe_load((ROOT / f"conf/experiment/{name}.yaml").read_text())
    keys = {*flatten(content.get("task", {})), *flatten(content.get("protocol", {}).get("task", {}))}
    if any(isinstance(entry, dict) and "override /task" in entry for entry in content["defaults"]):
        return keys
    return keys.union(*(keys_set_by(entry) for entry in content["defaults"] if isinstance(entry, str)))


EXPERIMENTS = [file.stem for file in sorted((ROOT / "conf/experiment").glob("*.yaml"))]


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if keys_set_by(name)])
def test_data_path_replaces_only_the_amount_of_an_experiments_data(name):
    composed = settings(f"+experiment={name}")
    task = build("task", composed.task)
    keys = keys_set_by(name)
    observed = task.keys_of_mode(composed.obs_mode)
    assert keys.isdisjoint(task.unused_settings(observed, has_data_path=False))

    dropped = keys & task.unused_settings(observed, has_data_path=True).keys()
    if name == "square_flow":
        with pytest.raises(pfp.PfpError, match=r"task\.mishaps=null"):
            refuse_dropped_by_data_path(task, composed.task, observed, [])
    else:
        refuse_dropped_by_data_path(task, composed.task, observed, [])
        assert dropped <= (set() if composed.task.get("replays") else {"demos", "demo_steps"})


def test_mishaps_are_refused_unless_the_data_has_them(tmp_path):
    episodes = pfp.open_episodes(datasets.write(tmp_path / "a", datasets.arm_episodes(2)))
    task = SquareTask(mishaps=0.5)
    with pytest.raises(pfp.PfpError, match=r"task\.mishaps=null"):
        refuse_dropped_by_data_path(task, task.config(), ["pcd_xyz"], [episodes])
    episodes.metadata["task_settings"] = {"mishaps": 0.5}
    refuse_dropped_by_data_path(task, task.config(), ["pcd_xyz"], [episodes])


def test_a_protocol_goes_with_its_task():
    other = settings("+experiment=patch_vqbet_paper", "task=lift")
    assert other.task == settings("task=lift").task and other.rollout.metric is None
    assert settings("+experiment=prejepa_paper").task["horizon"] == 50
    assert settings("+experiment=dino_wm_paper", "task=pusht_pose").task["horizon"] == 250
