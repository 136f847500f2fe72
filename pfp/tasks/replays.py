"""Reading the episodes that are replayed with noise."""

import numpy as np

from pfp.core.errors import PfpError
from pfp.data.cache import digest_of
from pfp.data.kinds.vector import read_vectors
from pfp.data.sampling.holdout import HoldOut
from pfp.data.sampling.split import Source, split_order
from pfp.data.settings import DatasetSettings
from pfp.data.table import SHORT_DIGEST_LENGTH
from pfp.sim.replays import Replays

USUAL_REPLAY_NOISE = 0.6


def read_replays(source: Source, steps: int, noise: float) -> Replays:
    """Read the episodes that the default split trains on, so that the others are left to give goals."""
    if not (isinstance(noise, int | float) and noise >= 0):
        raise PfpError(f"The noise of replays must be at least 0, but is {noise!r}.")
    episodes = source.train
    actions = [read_vectors(episodes, "action", episode) for episode in range(len(episodes))]
    digests = [digest_of([rows]) for rows in actions]

    held_out: set[int] = set()
    if source.valid is None:
        defaults = DatasetSettings()
        order = split_order(len(episodes), defaults.split_seed)
        held_out = HoldOut(defaults.train_fraction, seen=()).choose(order, digests, None)
    long_enough = np.flatnonzero(episodes.lengths >= steps).tolist()
    chosen = [episode for episode in long_enough if episode not in held_out]
    if not chosen:
        raise PfpError(f"{episodes.path} has no training episode of task.demo_steps={steps} steps. Lower that.")

    return Replays(
        recorded=[(read_vectors(episodes, "state", episode), actions[episode]) for episode in chosen],
        digests=[digests[episode][:SHORT_DIGEST_LENGTH] for episode in chosen],
        steps=steps,
        most_noise=noise * np.concatenate([actions[episode] for episode in chosen]).std(axis=0),
    )
