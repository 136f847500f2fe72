import numpy as np
import pytest

import pfp
from pfp.tasks.collect import collect
from tests.toy import ReachTask, start_of


def test_collected_data_holds_the_first_successes_whatever_the_workers(tmp_path):
    stores = []
    for num_envs in (1, 3):
        collect(ReachTask(unfair=True), 5, tmp_path / str(num_envs), num_envs=num_envs)
        episodes = pfp.open_episodes(tmp_path / str(num_envs))
        stores.append([{key: episodes.read(key, index) for key in episodes.columns} for index in range(len(episodes))])
    np.testing.assert_equal(stores[0], stores[1])
    assert [episode["seed"][0] for episode in stores[0]] == [1, 2, 4, 5, 7]
    first_demo = stores[0][0]
    assert first_demo["state"][0] == np.float32(start_of(1))
    np.testing.assert_array_equal(first_demo["state"][1:], first_demo["action"][:-1])
    assert episodes.metadata["demonstrator"] == "scripted"


def test_demonstrations_may_not_take_evaluation_seeds(tmp_path):
    with pytest.raises(pfp.PfpError, match="kept for evaluation"):
        collect(ReachTask(), 5, tmp_path / "out", first_seed=100_000)
