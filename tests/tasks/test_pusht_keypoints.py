"""Diffusion Policy's keypoints, against those in its dataset."""

import numpy as np
import torch
import zarr

from pfp.core.spec import Observation, Spec
from pfp.tasks.pusht.features import BlockKeypoints


def test_the_keypoints_are_the_recorded_ones(real_data):
    data = zarr.open_group(real_data / "pusht_cchi_v7_replay.zarr", mode="r")["data"]
    spec = Spec((Observation("state", "vector", (5,)),), "action", 2, (0,), (0,), state_key="state")
    features = BlockKeypoints(spec)(torch.from_numpy(data["state"][:])).numpy()
    errors = np.abs(features[:, 2:] - data["keypoint"][:].reshape(-1, 18)).max(axis=1)
    assert np.median(errors) < 1e-3 and np.percentile(errors, 99) < 0.1  # px
