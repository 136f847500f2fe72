"""A world model that predicts how the backbone's features change under the actions."""

import torch
from torch import nn

import pfp


@pfp.register("model", "residual_world")
class ResidualWorldModel(pfp.WorldModel):
    def __init__(self, spec, width: int, **shared):
        super().__init__(spec, **shared)
        size = self.backbone.feature_size
        input_size = size + self.step_size * spec.action_size
        self.change = nn.Sequential(nn.Linear(input_size, width), nn.ReLU(), nn.Linear(width, size))

    def predict_next(self, latents, actions):
        newest = latents["features"][:, -1]
        last_actions = self.preprocessor.actions(actions[:, -self.step_size :]).flatten(1)
        following = newest + self.change(torch.cat([newest, last_actions], dim=1))
        return {"features": following[:, None]}

    def forward(self, batch):
        features = self.encode(self.window(batch))["features"]  # (B, n_obs_steps + 1, D)
        predicted = self.predict_next({"features": features[:, :-1]}, batch["action"])["features"]
        errors = predicted - features[:, -1:].detach()
        return {"prediction": errors.square().mean(dim=(1, 2))}
