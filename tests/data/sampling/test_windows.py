import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pfp
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Observation, Spec
from pfp.data.infer_spec import infer_spec
from pfp.data.observed import infer_obs_keys
from pfp.data.sampling.sampler import ShuffledStream, batch_positions
from pfp.data.sampling.split import open_source, split_sources
from pfp.data.sampling.windows import Windows
from pfp.data.settings import DatasetSettings
from pfp.data.table import Table
from tests import datasets


def split(path, n_obs_steps=2, n_pred_steps=3, obs_mode=None, **options):
    """Split one dataset, or a list of them, with `options` as the `dataset.*` keys."""
    settings = DatasetSettings(**options)
    paths = path if isinstance(path, list) else [path]
    sources = [open_source(data_path, settings) for data_path in paths]
    spec = infer_spec(sources[0].train, infer_obs_keys(sources[0].train, obs_mode), settings, n_obs_steps, n_pred_steps)
    return split_sources(sources, spec, settings)


def everything(windows):
    """Gather all windows as one batch."""
    return windows.gather(np.arange(len(windows)), rng_keys_at(0, np.arange(len(windows))))


@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=5),
    obs_offsets=st.lists(st.integers(-6, 0), min_size=1, max_size=3),
    action_offsets=st.lists(st.integers(0, 12), min_size=1, max_size=4),
    data=st.data(),
)
def test_windows_match_a_naive_version(lengths, obs_offsets, action_offsets, data):
    episodes = datasets.numbered_episodes(lengths)
    chosen = sorted(data.draw(st.sets(st.integers(0, len(lengths) - 1), min_size=1)))
    columns = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    spec = Spec((Observation("state", "vector", (1,)),), "action", 1, tuple(obs_offsets), tuple(action_offsets))
    batch = everything(Windows(Table(columns, np.array(lengths), {}), chosen, spec))
    for name, key, offsets in [("obs/state", "state", obs_offsets), ("action", "action", action_offsets)]:
        naive = [
            [episodes[index][key][min(max(step + offset, 0), lengths[index] - 1)] for offset in offsets]
            for index in chosen
            for step in range(lengths[index])
        ]
        np.testing.assert_array_equal(batch[name], naive)


def test_stride_and_action_offset(tmp_path):
    path = datasets.write(tmp_path / "data", datasets.numbered_episodes([12]))
    batch = everything(split(path, subs_factor=3, action_offset=1, action_layout=["other"]).train)
    assert (batch["obs/state"][5].ravel().tolist(), batch["action"][5].ravel().tolist()) == ([2, 5], [-6, -9, -11])


def test_without_actions_the_targets_are_future_states(arm_data):
    data = split(arm_data, subs_factor=2, train_fraction=1)
    states = datasets.arm_episodes()[0]["robot_state"]
    np.testing.assert_array_equal(everything(data.train)["action"][3], states[[5, 7, 9]])
    assert data.train.parts[0].spec.action_layout.words() == ["position:3", "rot6d:6", "gripper:1"]


def test_a_split_is_by_episode_and_follows_its_seed(tmp_path):
    path = datasets.write(tmp_path / "data", datasets.numbered_episodes([4] * 10))
    data = split(path, train_fraction=0.7)
    train, valid = (set((everything(side)["obs/state"] // 100).ravel()) for side in (data.train, data.valid))
    assert (len(train), len(valid), train & valid) == (7, 3, set())
    assert split(path, train_fraction=0.7, split_seed=1).valid.parts[0].episodes != data.valid.parts[0].episodes
    fewer = split(path, train_fraction=0.7, max_episodes=2)
    assert fewer.train.n_episodes == 2 and fewer.valid.parts[0].episodes == data.valid.parts[0].episodes


def test_train_and_valid_folders_are_used_whole(tmp_path):
    datasets.write(tmp_path / "train", datasets.numbered_episodes([4, 4, 4]))
    datasets.write(tmp_path / "valid", datasets.numbered_episodes([5]))
    data = split(tmp_path)
    assert (len(data.train), len(data.valid)) == (12, 5)


def test_the_fingerprint_follows_the_values_and_not_the_storage(tmp_path):
    episodes = datasets.arm_episodes()
    original = split(datasets.write(tmp_path / "a", episodes)).fingerprint
    doubles = [{key: values.astype(np.float64) for key, values in episode.items()} for episode in episodes]
    assert split(datasets.write(tmp_path / "b", doubles, zarr_format=3)).fingerprint == original
    episodes[2]["pcd_xyz"][3, 4, 0] += 0.01
    assert split(datasets.write(tmp_path / "a", episodes)).fingerprint != original


def test_nan_is_refused_with_its_place(tmp_path):
    episodes = datasets.numbered_episodes([4, 4])
    episodes[1]["action"][2] = np.nan
    with pytest.raises(pfp.PfpError, match=r"'action' of episode 1 has NaN .* step 2"):
        split(datasets.write(tmp_path / "data", episodes))


def test_two_clouds_are_not_guessed_between(tmp_path):
    episodes = [{**episode, "wrist_cloud": episode["pcd_xyz"]} for episode in datasets.arm_episodes()]
    with pytest.raises(pfp.PfpError, match="found pcd_xyz, wrist_cloud"):
        split(datasets.write(tmp_path / "data", episodes))


def test_a_worker_is_not_sent_the_cached_clouds(arm_data):
    windows = split(arm_data).train
    batch = everything(windows)
    pickled = pickle.dumps(windows)
    assert len(pickled) < 87 * 40 * 3 * 4 / 4
    np.testing.assert_equal(everything(pickle.loads(pickled)), batch)


@given(st.integers(2, 40), st.sampled_from([1, 2, 3, 6]))
def test_each_pass_holds_every_window_whatever_the_ranks(size, world_size):
    streams = [ShuffledStream(size, seed=1) for _ in range(world_size)]
    seen = [
        stream[batch_positions(step, 6, rank, world_size)]
        for step in range(size)
        for rank, stream in enumerate(streams)
    ]
    passes = np.concatenate(seen).reshape(6, size)
    np.testing.assert_array_equal(passes.ravel(), ShuffledStream(size, seed=1)[np.arange(6 * size)])
    np.testing.assert_array_equal(np.sort(passes), np.tile(np.arange(size), (6, 1)))
    assert size < 8 or len({tuple(order) for order in passes}) == 6
