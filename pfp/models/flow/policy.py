"""Conditional flow matching over action chunks, after PointFlowMatch (Chisari et al., 2024)."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice
from pfp.core.spec import Spec
from pfp.models.flow.paths import NOISES, Geodesics, Lines, shape_noise, step_sizes
from pfp.models.policy import Policy, Tensors
from pfp.tensors.noise import normal, uniform

_TIME_SCALE = 20.0  # Spreads times from 0 to 1 over several periods of the fastest sinusoid.


class FlowPolicy(Policy):
    """Learns the velocity of paths from noise to demonstrated chunks, and follows it for `steps` steps."""

    adjustable_settings = (*Policy.adjustable_settings, "steps", "schedule")

    def __init__(
        self,
        spec: Spec,
        denoiser: Callable[..., nn.Module],
        steps: int = 10,
        schedule: str = "exp",
        rotations: str = "euclidean",
        prediction: str | None = None,
        times: str = "uniform",
        noise: str = "gaussian",
        **shared: Any,
    ) -> None:
        require_choice("model.rotations", rotations, ("euclidean", "so3"))
        require_choice("model.prediction", prediction or "target", ("velocity", "target"))
        require_choice("model.times", times, ("uniform", "logit_normal"))
        require_choice("model.noise", noise, NOISES)
        _require_rotations(spec, rotations, noise)
        self._noise = "rotations" if (rotations, noise) == ("so3", "gaussian") else noise
        super().__init__(spec, self._noise == "gaussian", **shared)
        self.paths = (Geodesics if rotations == "so3" else Lines)(self.preprocessor.action_form.inner)
        self._step_sizes = step_sizes(schedule, steps)
        self._times = times
        layouts = {"velocity": self.paths.velocity_layout, "target": self.paths.layout}
        output_size = layouts[prediction or "velocity"].size
        self.denoiser = denoiser(self.chunk_shape, self.condition_shape, output_size)
        prediction = prediction or ("velocity" if getattr(self.denoiser, "carries_noise", False) else "target")
        self.settled = {"prediction": prediction}
        self._predicts_target = prediction == "target"
        self.error_layout = layouts[prediction]
        if self.error_layout.size != output_size:
            self.denoiser = denoiser(self.chunk_shape, self.condition_shape, self.error_layout.size)

    def encode(self, frames: Mapping[str, Tensor], keys: Tensor | None = None) -> Tensors:
        features = super().encode(frames, keys)
        if self._noise == "near_current" and (form := self.preprocessor.state_form):
            state = form.encode(frames[str(self.spec.state_key)][:, -1])
            features["rotations"] = torch.stack([state[:, part.span] for part in form.inner.rotations], dim=1)
        return features

    def forward(self, batch: Tensors) -> Tensor:
        features, target, keys = self.training_inputs(batch)
        start = self._start(normal(keys, "noise", self.chunk_shape), features)
        time = uniform(keys, "time") if self._times == "uniform" else normal(keys, "time").sigmoid()
        output = self._denoise(self.paths.between(start, target, time), time, features)
        return output - (target if self._predicts_target else self.paths.velocity(start, target))

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        features = {**features, "condition": self.condition(features, goal)}

        def velocity(point: Tensor, time: Tensor) -> Tensor:
            output = self._denoise(point, time, features)
            if self._predicts_target:  # The way that is left must be covered in the time that is left.
                return self.paths.velocity(point, output) / (1 - time[:, None, None]).clamp(min=1e-6)
            return output

        chunk = self.paths.integrate(velocity, self._start(noise, features), self._step_sizes)
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def _start(self, draws: Tensor, features: Tensors) -> Tensor:
        return shape_noise(draws, self._noise, self.paths.layout, features.get("rotations"))

    def _denoise(self, chunk: Tensor, time: Tensor, features: Tensors) -> Tensor:
        return self.denoiser(chunk, time * _TIME_SCALE, features["condition"]).float()


def _require_rotations(spec: Spec, rotations: str, noise: str) -> None:
    count = len(spec.action_parts.rotations)
    if count == 0 and (rotations == "so3" or noise in ("rotations", "near_current")):
        raise PfpError(
            f"{'model.rotations=so3' if rotations == 'so3' else f'model.noise={noise}'} needs an absolute rotation in "
            f"dataset.action_layout, which is {spec.action_layout.words() if spec.action_layout else 'not declared'}."
        )
    if noise == "near_current" and len(spec.state_layout.rotations if spec.state_layout else []) < count:
        raise PfpError("model.noise=near_current needs a rotation in dataset.state_layout for each of the action's.")
