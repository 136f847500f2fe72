"""The SO-100 and SO-101 arms without LeRobot's package, whose robots import torch.

The keys, the calibration file, the units and the servos' settings are LeRobot 0.7.1's, so that a policy means the same
poses under both. `make test-lerobot` holds the two against each other.
"""
