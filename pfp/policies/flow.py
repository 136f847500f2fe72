"""Conditional flow matching over action chunks, after PointFlowMatch (Chisari et al., 2024)."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from pfp.data.windows import frames_of
from pfp.nets.flow import integrate, step_sizes
from pfp.nets.noise import normal, uniform
from pfp.policies.base import Policy, Tensors
from pfp.spec import Spec

_TIME_SCALE = 20.0  # Spreads times from 0 to 1 over several periods of the fastest sinusoid.


class FlowPolicy(Policy):
    """Learns the velocity of straight lines from noise to demonstrated chunks, and follows it for `steps` steps."""

    adjustable_settings = (*Policy.adjustable_settings, "steps", "schedule")

    def __init__(
        self,
        spec: Spec,
        backbone: Callable[..., nn.Module],
        denoiser: Callable[..., nn.Module],
        n_action_steps: int,
        relative: bool = False,
        features: Callable[..., nn.Module] | None = None,
        loss_weights: Mapping[str, float] | None = None,
        steps: int = 10,
        schedule: str = "exp",
    ) -> None:
        super().__init__(spec, backbone, n_action_steps, relative, features, loss_weights or {})
        self.denoiser = denoiser(self.chunk_shape, self.condition_shape)
        self._step_sizes = step_sizes(schedule, steps)

    def forward(self, batch: Tensors) -> Tensor:
        features = self.encode(frames_of(batch))
        target = self.preprocessor.normalize_actions(batch["action"], features["anchor"])
        noise, time = normal(batch["key"], "noise", self.chunk_shape), uniform(batch["key"], "time")
        velocity = self._velocity(torch.lerp(noise, target, time[:, None, None]), time, features)
        return (velocity - (target - noise)).square()

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        chunk = integrate(lambda point, time: self._velocity(point, time, features), noise, self._step_sizes)
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def _velocity(self, chunk: Tensor, time: Tensor, features: Tensors) -> Tensor:
        return self.denoiser(chunk, time * _TIME_SCALE, features["condition"]).float()
