"""Ordinary variants of a dataset give the same tensors, and ambiguous ones are refused."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from einops import rearrange

import pfp
from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.sampler import WeightedStream
from pfp.data.sampling.windows import frames_of
from tests import datasets
from tests.commands import train
from tests.data.sampling.test_windows import everything, split


def clean():
    generator = np.random.default_rng(0)
    return [
        {
            "state": generator.normal(size=(length, 2)).astype(np.float32),
            "action": generator.normal(size=(length, 2)).astype(np.float32),
            "img": generator.integers(0, 256, (length, 8, 10, 3), dtype=np.uint8),
            "pcd_xyz": generator.normal(size=(length, 20, 3)).astype(np.float32),
            "pcd_color": generator.integers(0, 256, (length, 20, 3), dtype=np.uint8),
        }
        for length in (2, 9, 5)
    ]


def changed(**changes):
    """Return the clean episodes, with a function applied to each of the named columns."""
    episodes = clean()
    for episode in episodes:
        for key, change in changes.items():
            episode[key] = change(episode[key])
    return episodes


def padded(value):
    return lambda column: np.concatenate([np.full((len(column), 7, 3), value, column.dtype), column], axis=1)


def tensors(path, episodes, **options):
    path = datasets.write(path, episodes)
    images = everything(split(path, obs_mode="rgb", train_fraction=1, **options).train)
    return {**images, **everything(split(path, use_pc_color=True, n_points=12, train_fraction=1, **options).train)}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return tensors(tmp_path_factory.mktemp("clean") / "data", clean())


VARIANTS = {
    "float64": dict.fromkeys(("state", "action", "pcd_xyz"), np.float64),
    "float images to 255": {"img": np.float32},
    "float images to 1": {"img": lambda column: column / np.float32(255)},
    "channels first": {"img": lambda column: rearrange(column, "step h w c -> step c h w")},
    "with alpha": {"img": lambda column: np.concatenate([column, column[..., :1]], axis=-1)},
    "float colours to 255": {"pcd_color": np.float32},
    "float colours to 1": {"pcd_color": lambda column: column / np.float32(255)},
    "NaN padding": {"pcd_xyz": padded(np.nan), "pcd_color": padded(0)},
    "zero padding": {"pcd_xyz": padded(0), "pcd_color": padded(0)},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_tensors(expected, tmp_path, name):
    actual = tensors(tmp_path / "Zoë's démos, 2", changed(**VARIANTS[name]))
    for key, column in expected.items():
        np.testing.assert_array_equal(actual[key], column, strict=True)


def test_colours_in_the_clouds_own_column_and_mapped_names(expected, tmp_path):
    episodes = [
        {"x": episode["state"][:, 0], "y": episode["state"][:, 1:], "cmd": episode["action"], "img": episode["img"]}
        | {"cloud": np.concatenate([episode["pcd_xyz"], episode["pcd_color"]], axis=-1)}
        for episode in clean()
    ]
    columns = {"state": ["x", "y"], "action": "cmd", "pcd_xyz": "cloud"}
    np.testing.assert_equal(tensors(tmp_path / "data", episodes, columns=columns), expected)


def test_without_the_cache_the_tensors_are_the_same_in_a_worker_too(expected, tmp_path, monkeypatch):
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    np.testing.assert_equal(tensors(tmp_path / "data", clean(), cache=False), expected)
    uncached = split(tmp_path / "data", cache=False)
    np.testing.assert_equal(everything(pickle.loads(pickle.dumps(uncached.train))), everything(uncached.train))
    assert not (tmp_path / "cache").exists() and uncached.fingerprint == split(tmp_path / "data").fingerprint


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"img": lambda column: column / 127.5 - 1}, "'img' of episode 0 has colours from -1"),
        ({"img": lambda column: column[:, :3, :, :]}, "expected images, found none"),
        ({"pcd_xyz": np.zeros_like}, "'pcd_xyz' of episode 0 has, at step 0, no points"),
        ({"pcd_color": lambda column: column * np.float32(257)}, "'pcd_color' of episode 0 has colours"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(tmp_path, changes, message):
    with pytest.raises(pfp.PfpError, match=message):
        tensors(tmp_path / "data", changed(**changes))


def test_actions_under_another_name_are_not_passed_over_for_future_states(tmp_path):
    episodes = [{"state": episode["state"], "actions_abs": episode["action"]} for episode in clean()]
    with pytest.raises(pfp.PfpError, match=r"dataset\.columns\.action=actions_abs"):
        split(datasets.write(tmp_path / "data", episodes))


def test_one_episode_trains_without_validation_and_says_so(tmp_path, caplog):
    run = train(tmp_path / "run", "task=real", f"data_path={datasets.write(tmp_path / 'd', clean()[:1])}", "epochs=2")
    assert "No validation" in caplog.text and (run / "final").exists()


def test_the_controller_and_the_dataset_give_the_network_the_same_cropped_cloud(tmp_path):
    path = datasets.write(tmp_path / "data", clean())
    box = [-1, -1, -1, 1, 1, 5]
    options = ["dataset.use_pc_color=true", f"dataset.crop_box={box}".replace(" ", ""), "n_obs_steps=1", "epochs=1"]
    model = pfp.load(train(tmp_path / "run", "task=real", f"data_path={path}", *options))
    received = []
    model.preprocessor.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0]))
    with mock.patch.object(model, "encode_sensor", wraps=model.encode_sensor) as encode:
        pfp.Controller(model, seed=4).act({key: column[1] for key, column in clean()[0].items()})
    given = {"state": received[0]["state"], **dict(call.args for call in encode.call_args_list)}
    windows = split(path, n_obs_steps=1, n_points=16, use_pc_color=True, crop_box=box, train_fraction=1).train
    from_dataset = frames_of(windows.gather(np.array([1]), rng_keys_at(4, [0])))
    as_tensors = {key: torch.from_numpy(frames) for key, frames in from_dataset.items()}
    torch.testing.assert_close(given, as_tensors, rtol=0, atol=0)
    assert np.abs(from_dataset["pcd_xyz"][..., :2]).max() <= 1 < np.abs(clean()[0]["pcd_xyz"][1, :, :2]).max()


def test_a_mixture_keeps_each_datasets_windows(tmp_path):
    paths = [
        datasets.write(tmp_path / "a", clean()),
        datasets.write(tmp_path / "b", changed(**VARIANTS["NaN padding"])[1:]),
    ]
    mixed = split(paths, train_fraction=1).train
    alone = split(paths[0], train_fraction=1).train
    indices = np.array([20, 3, 29, 16])
    rng_keys = rng_keys_at(0, indices)
    batches = [mixed.gather(indices, rng_keys), alone.gather(np.array([6, 3, 15, 2]), rng_keys)]
    for batch in batches:  # They say where a sample is from.
        del batch["dataset"], batch["episode"]
    np.testing.assert_equal(*batches)


def test_weights_are_shares_of_the_samples_and_every_window_has_its_turn():
    seen = WeightedStream([90, 10], [1, 3], seed=0)[np.arange(3600)]
    assert set(np.bincount(seen)[:90]) == {10} and set(np.bincount(seen)[90:]) == {270}
    np.testing.assert_array_equal(WeightedStream([90, 10], [1, 3], seed=0)[np.arange(777, 800)], seen[777:800])


@pytest.mark.parametrize("seed", range(6))
def test_duplicates_stay_on_one_side_even_across_datasets(tmp_path, seed):
    episodes = datasets.numbered_episodes([3] * 5)
    paths = [datasets.write(tmp_path / "a", episodes + episodes[:3]), datasets.write(tmp_path / "b", episodes[::-1])]
    data = split(paths, train_fraction=0.6, split_seed=seed)
    train_actions = set(everything(data.train)["action"].ravel())
    valid_actions = set(everything(data.valid)["action"].ravel())
    assert train_actions and valid_actions and not train_actions & valid_actions
