"""Recordings of three named joints, each in a unit of its own."""

import numpy as np

import pfp
from pfp.data.writing.writer import write_zarr
from tests.commands import TYPED_TINY

NAMES = ["pan/base [0]", "$lift$", "grip"]
SPEEDS = np.array([3.0, 0.001, 40.0])  # Of each joint, in every step.
STEPS = 12


def record_joints(path, seeds=range(16)):
    episodes = []
    for seed in seeds:
        moves = (np.random.default_rng(seed).uniform(-5, 5, 3) + np.arange(STEPS + 1)[:, None]) * SPEEDS
        episodes.append({"state": moves[:-1], "action": moves[1:]})
    write_zarr(path, episodes, {"names": {"state": NAMES, "action": NAMES}})
    return path


def train_on_joints(data, name, *words, **objects):
    small = ["task=real", "denoiser.width=16", "denoiser.blocks=1", "n_pred_steps=4", "n_action_steps=2", *TYPED_TINY]
    keys = ["max_duration=4ba", "dataset.train_fraction=0.5", "dataset.action_layout=[angle_deg,other:2]"]
    return pfp.train(
        [*small, *keys, f"data_path={data}", f"ckpt_dir={data.parent}", f"run_name={name}", *words], **objects
    )
