"""A policy with a second loss: it also predicts the features of the frame that follows its chunk."""

import math

from torch import nn

import pfp


def mlp(input_size, width, output_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(input_size, width), nn.ReLU(), nn.Linear(width, output_size))


@pfp.register("model", "foresight")
class ForesightPolicy(pfp.Policy):
    noise_shape = (0,)  # It draws nothing.

    @staticmethod
    def declare(settings):
        return pfp.Declaration(
            window=pfp.ChunkWindow(future_frames=1),
            losses={"actions": 1.0, "future": settings["future_weight"]},
        )

    def __init__(self, spec, width: int, future_weight: float, **shared):
        super().__init__(spec, **shared)
        input_size = math.prod(self.condition_shape)
        self.action_head = mlp(input_size, width, math.prod(self.chunk_shape))
        self.future_head = mlp(input_size, width, self.backbone.feature_size)

    def forward(self, batch):
        features, target, _ = self.training_inputs(batch)
        action_errors = self._chunk(features["condition"]) - target

        true_future = self.encode_future(batch).detach()  # (N, 1, D)
        future_errors = self.future_head(features["condition"])[:, None] - true_future
        return {
            "actions": self.action_loss(action_errors, batch),
            "future": self.mean_over_recorded(future_errors.square(), batch["future_recorded"]),
        }

    def predict(self, features, noise, goal=None):
        chunk = self._chunk(self.condition(features, goal))
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def _chunk(self, condition):
        return self.action_head(condition).unflatten(1, self.chunk_shape)
