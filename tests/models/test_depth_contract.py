"""The contract of a policy, on a depth image beside a camera and a cloud."""

import numpy as np

from pfp.testing import PolicyContract


class TestDepthBesideOtherSensors(PolicyContract):
    overrides = ("obs_keys=[robot_state,pcd_xyz,front,depth]", "dataset.depth_size=20", "denoiser.width=32")

    @classmethod
    def episodes(cls):
        episodes = super().episodes()
        for episode in episodes:
            millimetres = 1500 - 3 * episode["side"][..., 0].astype(np.uint16)
            episode["depth"] = np.where(episode["side"][..., 1] < 5, 0, millimetres)
        return episodes
