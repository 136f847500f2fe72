import numpy as np

from pfp.testing import PolicyContract


class TestTactile(PolicyContract):
    overrides = ("plugins=[pfp_reach.tactile]", "backbone=tactile", "obs_keys=[robot_state,front,tactile]")

    @classmethod
    def episodes(cls):
        generator = np.random.default_rng(0)
        episodes = super().episodes()
        for episode in episodes:
            episode["tactile"] = generator.uniform(0, 40, (len(episode["robot_state"]), 10, 14, 3))
        return episodes
