"""The policy type `pfp` for LeRobot. `pfp export format=lerobot` writes the folder for its `--policy.path`."""

from lerobot_policy_pfp.configuration_pfp import PfpConfig

__all__ = ["PfpConfig"]
