"""Conditional flow matching over action chunks, after PointFlowMatch (Chisari et al., 2024)."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice
from pfp.core.spec import Spec
from pfp.models.flow import declaration
from pfp.models.flow.paths import NOISES, Geodesics, Lines, shape_noise, step_sizes
from pfp.models.policy import Policy, Tensors
from pfp.models.realtime import Committed, denoiser_input_shape, guidance_strength

_TIME_SCALE = 20.0  # Spreads times from 0 to 1 over several periods of the fastest sinusoid.
_LEAST_TIME_LEFT = 1e-6


class FlowPolicy(Policy):
    """Learns the velocity along paths from noise (time 0) to demonstrated chunks (time 1), and follows it to act.

    conf/model/flow.yaml explains the settings.
    """

    declare = staticmethod(declaration.declare)
    accepts_encoded_frames = True
    adjustable_settings = (*Policy.adjustable_settings, "steps", "schedule")
    continues_chunks = True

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
        *,
        precondition: bool = False,
        max_delay: int = 0,
        **shared: Any,
    ) -> None:
        require_choice("model.rotations", rotations, ("euclidean", "so3"))
        require_choice("model.prediction", prediction or "target", ("velocity", "target"))
        require_choice("model.times", times, ("uniform", "logit_normal", "early"))
        require_choice("model.noise", noise, NOISES)
        _require_rotations(spec, rotations, noise)
        if rotations == "so3" and noise == "gaussian":
            noise = "rotations"  # A geodesic must start at a rotation.

        super().__init__(spec, scale_rotations=noise == "gaussian", **shared)
        self.max_delay = max_delay
        input_shape = denoiser_input_shape(self.chunk_shape, max_delay)
        self._noise = noise
        self._times = times
        self._precondition = precondition
        self._step_sizes = step_sizes(schedule, steps)
        action_layout = self.preprocessor.action_form.network_layout
        self.paths = Geodesics(action_layout) if rotations == "so3" else Lines(action_layout)

        output_layouts = {"velocity": self.paths.velocity_layout, "target": self.paths.layout}
        output_size = output_layouts[prediction or "velocity"].size
        self.denoiser = denoiser(input_shape, self.condition_shape, output_size)
        if prediction is None:
            # A velocity holds the noise, which a denoiser that is narrower than the chunk cannot pass through.
            prediction = "velocity" if getattr(self.denoiser, "carries_noise", False) else "target"
        self.settled = {"prediction": prediction}
        self._predicts_target = prediction == "target"
        self.error_layout = output_layouts[prediction]
        if self.error_layout.size != output_size:
            self.denoiser = denoiser(input_shape, self.condition_shape, self.error_layout.size)
        if not (self._predicts_target or getattr(self.denoiser, "carries_noise", True)):
            self.narrow_denoiser_advice = "It learns better with model.prediction=target."

    def iterated_networks(self) -> list[nn.Module]:
        return [self.denoiser]

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Tensors:
        features = super().encode(frames, rng_keys)
        state_form = self.preprocessor.state_form
        if self._noise == "near_current" and state_form:
            state = state_form.encode(frames[str(self.spec.state_key)][:, -1])
            features["rotations"] = torch.stack(
                [state[:, part.span] for part in state_form.network_layout.rotations], dim=1
            )
        return features

    def forward(self, batch: Tensors) -> Tensor:
        features, target, rng_keys = self.training_inputs(batch)
        start = self._path_start(self.normal(rng_keys, "noise", self.chunk_shape), features)
        time = self._draw_times(rng_keys)
        shown = Committed.drawn(target, rng_keys, self.max_delay) if self.max_delay else None
        output = self._denoise(self.paths.between(start, target, time), time, features["condition"], shown)
        errors = output - (target if self._predicts_target else self.paths.velocity(start, target))
        return shown.left_out_of(errors) if shown else errors

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        shown = Committed.nothing(noise) if self.max_delay else None
        velocity = partial(self._velocity, condition=self.condition(features, goal), shown=shown)
        chunk = self.paths.integrate(velocity, self._path_start(noise, features), self._step_sizes)
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def continue_chunk(
        self, features: Tensors, noise: Tensor, committed: Committed, goal: Tensors | None = None
    ) -> Tensor:
        condition = self.condition(features, goal)
        committed = self.normalize_committed(committed, features["anchor"])
        start = self._path_start(noise, features)
        if self.max_delay:
            shown = partial(self._velocity, condition=condition, shown=committed)
            chunk = committed.written_into(self.paths.integrate(shown, start, self._step_sizes))
        else:
            guided = partial(self._guided_velocity, condition=condition, committed=committed)
            chunk = self.paths.integrate(guided, start, self._step_sizes)
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def _velocity(self, point: Tensor, time: Tensor, condition: Tensor, shown: Committed | None = None) -> Tensor:
        output = self._denoise(point, time, condition, shown)
        if not self._predicts_target:
            return output
        time_left = rearrange(1 - time, "b -> b 1 1").clamp(min=_LEAST_TIME_LEFT)
        return self.paths.velocity(point, output) / time_left

    @torch.enable_grad()
    def _guided_velocity(self, point: Tensor, time: Tensor, condition: Tensor, committed: Committed) -> Tensor:
        """Add the nudge to the point that most brings the path's estimated end towards the committed actions."""
        nudge = point.new_zeros(*point.shape[:2], self.paths.velocity_layout.size, requires_grad=True)
        nudged = self.paths.move(point, nudge)
        velocity = self._velocity(nudged, time, condition)
        end = self.paths.move(nudged, rearrange(1 - time, "b -> b 1 1") * velocity)
        (correction,) = torch.autograd.grad(end, nudge, committed.error_of(end))
        return velocity.detach() + guidance_strength(float(time[0])) * correction

    def _draw_times(self, rng_keys: Tensor) -> Tensor:
        if self._times == "logit_normal":
            return self.normal(rng_keys, "time").sigmoid()
        times = self.uniform(rng_keys, "time")
        return times**3 if self._times == "early" else times

    def _path_start(self, draws: Tensor, features: Tensors) -> Tensor:
        """Turn standard normal (B, H, A) draws into the chosen kind of noise."""
        return shape_noise(draws, self._noise, self.paths.layout, features.get("rotations"))

    def _denoise(self, chunk: Tensor, time: Tensor, condition: Tensor, shown: Committed | None = None) -> Tensor:
        if self._precondition:  # At time 0 the chunk is all noise, which a network would have to learn to ignore.
            chunk = chunk * rearrange(time, "b -> b 1 1")
        return self.denoiser(shown.shown_in(chunk) if shown else chunk, time * _TIME_SCALE, condition).float()


def _require_rotations(spec: Spec, rotations: str, noise: str) -> None:
    action_rotations = spec.action_parts.rotations
    if not action_rotations and (rotations == "so3" or noise in ("rotations", "near_current", "near_identity")):
        setting = "model.rotations=so3" if rotations == "so3" else f"model.noise={noise}"
        layout = spec.action_layout.words() if spec.action_layout else "not declared"
        raise PfpError(f"{setting} needs an absolute rotation in dataset.action_layout, which is {layout}.")

    state_rotations = spec.state_layout.rotations if spec.state_layout else []
    if noise == "near_current" and len(state_rotations) < len(action_rotations):
        raise PfpError("model.noise=near_current needs a rotation in dataset.state_layout for each of the action's.")
