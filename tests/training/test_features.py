import shutil
from unittest import mock

import numpy as np
import pytest
from safetensors import safe_open

import pfp
from pfp.data.episodes import Episodes
from pfp.nets.frozen_network import FrozenNetwork
from pfp.testing.model import synthetic_episodes
from tests import datasets, pretrained
from tests.commands import last_state, metrics, train

FRAME = {key: values[0] for key, values in synthetic_episodes()[0].items()}


@pytest.fixture
def options(tmp_path):
    pretrained.save("dinov2", tmp_path / "net")
    backbone = ["backbone=dinov2", f"backbone.source={tmp_path}/net", "backbone.resolution=16", "denoiser=transformer"]
    windows = ["dataset.subs_factor=2", "dataset.action_offset=2", "obs_mode=rgb", "max_duration=3ba"]
    return ["task=real", f"data_path={datasets.write(tmp_path / 'data', synthetic_episodes())}", *backbone, *windows]


def act(run):
    return pfp.Controller(pfp.load(run)).act(FRAME)


def test_cached_and_live_features_train_the_same_policy_and_a_hit_computes_nothing(tmp_path, options):
    first = train(tmp_path / "first", *options)
    with mock.patch.object(FrozenNetwork, "__call__") as embed, mock.patch.object(Episodes, "blocks") as decode:
        again = train(tmp_path / "again", *options)
    assert (embed.call_count, decode.call_count) == (0, 0) and metrics(again) == metrics(first)
    np.testing.assert_allclose(act(train(tmp_path / "live", *options, "backbone.cache=false")), act(first), atol=1e-3)


def test_bundles_embed_the_backbone_unless_told_not_to_and_checkpoints_never_do(tmp_path, options):
    whole, light = (
        train(tmp_path / "whole", *options),
        train(tmp_path / "light", *options, "bundle.embed_backbone=false"),
    )
    names = [set(safe_open(run / "final/model.safetensors", "pt").keys()) for run in (whole, light)]
    assert names[0] > names[1] == set(last_state(whole)["model"])
    expected = act(light)
    np.testing.assert_array_equal(act(whole / "latest-rank0.pt"), expected)

    with pytest.raises(pfp.PfpError, match="lacks its frozen backbone"):
        pfp.load(shutil.copytree(light / "final", tmp_path / "sent"))

    pretrained.save("dinov2", tmp_path / "net", seed=1)
    with pytest.raises(pfp.PfpError, match="no longer holds the weights"):
        pfp.load(light)
    with pytest.raises(pfp.PfpError, match="began with other weights"):
        train(whole, *options, "max_duration=4ba")
    shutil.rmtree(tmp_path / "net")
    np.testing.assert_array_equal(act(whole), expected)


@pytest.mark.parametrize("augmentation", ["crop=0.9", "hue=0.1"])
def test_augmenting_cached_features_is_refused(tmp_path, options, augmentation):
    with pytest.raises(pfp.PfpError, match=r"backbone\.cache=false"):
        train(tmp_path / "run", *options, f"model.images.{augmentation}")
    assert not (tmp_path / "run").exists()


def test_features_of_compressed_frames_are_cached_apart(tmp_path, options):
    raw = train(tmp_path / "raw", *options, "max_duration=1ba")
    assert metrics(train(tmp_path / "jpeg", *options, "max_duration=1ba", "dataset.compress=true")) != metrics(raw)
