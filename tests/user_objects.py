"""Composer objects such as a user would write."""

import random

import numpy as np
import torch
from composer.core import Algorithm, Callback, Event

from pfp.testing.runs import Killed


class BatchCounter(Callback):
    def __init__(self, increment=1):
        self.increment = increment
        self.count = 0

    def batch_end(self, state, logger):
        self.count += self.increment
        logger.log_metrics({f"count_by_{self.increment}": self.count, "note": "text is for other loggers"})

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class DriftingNoise(Algorithm):
    """Adds noise to the targets, from all three global generators, at a scale that is its state."""

    def __init__(self):
        self.scale = np.ones(1, np.float32)

    def match(self, event, state):
        return event == Event.AFTER_DATALOADER

    def apply(self, event, state, logger):
        self.scale *= 0.5 + 0.25 * (random.random() + np.random.random())
        actions = state.batch["action"]
        actions += 0.01 * self.scale.item() * torch.randn_like(actions)

    def state_dict(self):
        return {"scale": self.scale}

    def load_state_dict(self, state):
        self.scale = state["scale"]


class KillAt(Callback):
    def __init__(self, step):
        self.step = step

    def batch_start(self, state, logger):
        if state.timestamp.batch == self.step:
            raise Killed
