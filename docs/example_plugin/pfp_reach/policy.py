"""Behaviour cloning by plain regression, on any backbone."""

import math

from torch import nn

import pfp


@pfp.register("model", "regression")
class RegressionPolicy(pfp.Policy):
    noise_shape = (0,)  # It draws nothing.

    def __init__(self, spec, width: int, **shared):
        super().__init__(spec, **shared)
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(math.prod(self.condition_shape), width),
            nn.ReLU(),
            nn.Linear(width, math.prod(self.chunk_shape)),
            nn.Unflatten(1, self.chunk_shape),
        )

    def forward(self, batch):
        features, target, _ = self.training_inputs(batch)
        return self.head(features["condition"]) - target

    def predict(self, features, noise, goal=None):
        return self.preprocessor.restore_actions(self.head(self.condition(features, goal)), features["anchor"])
