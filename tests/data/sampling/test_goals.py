import numpy as np
import pytest

import pfp
from pfp.core.randomness import rng_keys_at
from pfp.training.job import load_job
from tests import datasets
from tests.commands import settings


def job(tmp_path, lengths, labels, *overrides):
    episodes = [
        {**episode, "source": np.full(len(episode["state"]), label)}
        for episode, label in zip(datasets.numbered_episodes(lengths), labels, strict=True)
    ]
    return load_job(settings("task=real", f"data_path={datasets.write(tmp_path / 'data', episodes)}", *overrides))


def test_a_future_goal_keeps_its_gap_and_stays_in_the_episode(tmp_path):
    windows = job(
        tmp_path, [10, 1], [0, 0], "goal.source=future", "goal.min_gap=3", "goal.frames=2", "dataset.train_fraction=1"
    ).data.train

    def goals(index):
        batch = windows.gather(np.full(200, index), rng_keys_at(0, np.arange(200)))
        return np.unique(batch["goal/state"][..., 0], axis=0).tolist()

    assert goals(3) == [[6, 7], [7, 8], [8, 9]] and goals(8) == [[8, 9]] and goals(10) == [[100, 100]]


def test_a_tasks_goal_is_the_end_of_its_first_episode(tmp_path):
    windows = job(
        tmp_path, [2, 3, 2, 2], [7, 5, 7, 5], "goal.source=task", "goal.task_by=source", "dataset.train_fraction=1"
    ).data.train
    goals = windows.gather(np.arange(9), np.arange(9))["goal/state"]
    assert goals.ravel().tolist() == [1, 1, 102, 102, 102, 1, 1, 102, 102]


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_one_source_stay_on_one_side(tmp_path, seed):
    overrides = ["dataset.group_by=source", "dataset.train_fraction=0.75", f"dataset.split_seed={seed}"]
    data = job(tmp_path, [3] * 12, [0, 1, 2, 3] * 3, *overrides).data
    held_out = data.valid.parts[0].episodes
    assert len(held_out) == 3 and len({episode % 4 for episode in held_out}) == 1


def test_an_unknown_label_is_refused(tmp_path):
    with pytest.raises(pfp.PfpError, match=r"dataset\.group_by=sauce is no column .* source"):
        job(tmp_path, [3, 3], [0, 1], "dataset.group_by=sauce")
