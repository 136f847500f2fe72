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
from pfp.models.flow.paths import PRIORS, GeodesicPath, LinearPath, sample_prior, step_sizes
from pfp.models.policy import Policy, Tensors
from pfp.models.realtime import ActionPrefix, denoiser_input_shape, guidance_strength

_TIME_SCALE = 20.0  # Spreads times from 0 to 1 over several periods of the fastest sinusoid.
_MIN_TIME_LEFT = 1e-6


class FlowPolicy(Policy):
    """Regresses a velocity field from the prior (t = 0) to demonstrated chunks (t = 1), and integrates it to act.

    conf/model/flow.yaml explains the settings, and docs/methods/flow.md the symbols.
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
        require_choice("model.noise", noise, PRIORS)
        _require_rotations(spec, rotations, noise)
        if rotations == "so3" and noise == "gaussian":
            noise = "rotations"  # A geodesic must start at a rotation.

        super().__init__(spec, scale_rotations=noise == "gaussian", **shared)
        self.max_delay = max_delay
        input_shape = denoiser_input_shape(self.chunk_shape, max_delay)
        self._prior = noise
        self._time_sampling = times
        self._precondition = precondition
        self._step_sizes = step_sizes(schedule, steps)
        action_layout = self.preprocessor.action_form.network_layout
        self.paths = GeodesicPath(action_layout) if rotations == "so3" else LinearPath(action_layout)

        output_layouts = {"velocity": self.paths.velocity_layout, "target": self.paths.layout}
        output_size = output_layouts[prediction or "velocity"].size
        self.denoiser = denoiser(input_shape, self.condition_shape, output_size)
        if prediction is None:
            # A velocity holds the noise, which a denoiser that is narrower than the chunk cannot pass through.
            prediction = "velocity" if getattr(self.denoiser, "carries_noise", False) else "target"
        self.resolved_settings = {"prediction": prediction}
        self._predicts_target = prediction == "target"
        self.residual_layout = output_layouts[prediction]
        if self.residual_layout.size != output_size:
            self.denoiser = denoiser(input_shape, self.condition_shape, self.residual_layout.size)
        if not (self._predicts_target or getattr(self.denoiser, "carries_noise", True)):
            self.narrow_denoiser_advice = "It learns better with model.prediction=target."

    def iterated_networks(self) -> list[nn.Module]:
        return [self.denoiser]

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Tensors:
        features = super().encode(frames, rng_keys)
        state_form = self.preprocessor.state_form
        if self._prior == "near_current" and state_form:
            state = state_form.encode(frames[str(self.spec.state_key)][:, -1])
            features["rotations"] = torch.stack(
                [state[:, part.span] for part in state_form.network_layout.rotations], dim=1
            )
        return features

    def forward(self, batch: Tensors) -> Tensor:
        """Return the residual of the conditional flow-matching loss, for the chunk z_1 and the observation o.

            z_t      = (1 - t) z_0 + t z_1              z_0 ~ `noise`, t ~ `times`
            residual = v_θ(z_t, t, o) - (z_1 - z_0)     with prediction=velocity
                       f_θ(z_t, t, o) - z_1             with prediction=target
            L        = Σ_role w_role · mean(residual[unpadded steps, the role's columns]²)

        `Policy.regression_losses` is the last line. w is `loss_weights`, by default 10 for positions and rotations and
        1 for the rest. On SO(3), z_t and the velocity are `GeodesicPath`'s. An action prefix has a residual of 0.
        """
        features, z_1, rng_keys = self.training_inputs(batch)
        z_0 = self._sample_prior(self.normal(rng_keys, "noise", self.chunk_shape), features)
        t = self._sample_time(rng_keys)
        z_t = self.paths.interpolate(z_0, z_1, t)
        target = z_1 if self._predicts_target else self.paths.velocity(z_0, z_1)

        prefix = ActionPrefix.sample(z_1, rng_keys, self.max_delay) if self.max_delay else None
        residual = self._denoise(z_t, t, features["condition"], prefix) - target
        return prefix.mask_loss(residual) if prefix else residual

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        prefix = ActionPrefix.empty(noise) if self.max_delay else None
        velocity = partial(self._velocity, condition=self.condition(features, goal), prefix=prefix)
        z_1 = self.paths.integrate(velocity, self._sample_prior(noise, features), self._step_sizes)
        return self.preprocessor.restore_actions(z_1, features["anchor"])

    def continue_chunk(
        self, features: Tensors, noise: Tensor, committed: ActionPrefix, goal: Tensors | None = None
    ) -> Tensor:
        condition = self.condition(features, goal)
        prefix = self.normalize_prefix(committed, features["anchor"])
        z_0 = self._sample_prior(noise, features)
        if self.max_delay:
            velocity = partial(self._velocity, condition=condition, prefix=prefix)
            z_1 = prefix.inpaint(self.paths.integrate(velocity, z_0, self._step_sizes))
        else:
            guided_velocity = partial(self._guided_velocity, condition=condition, prefix=prefix)
            z_1 = self.paths.integrate(guided_velocity, z_0, self._step_sizes)
        return self.preprocessor.restore_actions(z_1, features["anchor"])

    def _velocity(self, z_t: Tensor, t: Tensor, condition: Tensor, prefix: ActionPrefix | None = None) -> Tensor:
        """Return v_θ. With prediction=target, that is (f_θ - z_t) / (1 - t)."""
        output = self._denoise(z_t, t, condition, prefix)
        if not self._predicts_target:
            return output
        time_left = rearrange(1 - t, "b -> b 1 1").clamp(min=_MIN_TIME_LEFT)
        return self.paths.velocity(z_t, output) / time_left

    @torch.enable_grad()
    def _guided_velocity(self, z_t: Tensor, t: Tensor, condition: Tensor, prefix: ActionPrefix) -> Tensor:
        """Real-time chunking's guidance: v + strength(t) · (W (prefix - ẑ_1))ᵀ ∂ẑ_1/∂z_t, with ẑ_1 = z_t + (1 - t) v.

        The Jacobian is taken in the tangent space at z_t, so that it holds on SO(3) too.
        """
        tangent = z_t.new_zeros(*z_t.shape[:2], self.paths.velocity_layout.size, requires_grad=True)
        z_t = self.paths.move(z_t, tangent)
        velocity = self._velocity(z_t, t, condition)
        z_1 = self.paths.move(z_t, rearrange(1 - t, "b -> b 1 1") * velocity)
        (correction,) = torch.autograd.grad(z_1, tangent, prefix.weighted_error(z_1))
        return velocity.detach() + guidance_strength(float(t[0])) * correction

    def _sample_time(self, rng_keys: Tensor) -> Tensor:
        if self._time_sampling == "logit_normal":
            return self.normal(rng_keys, "time").sigmoid()
        uniform = self.uniform(rng_keys, "time")
        return uniform**3 if self._time_sampling == "early" else uniform

    def _sample_prior(self, noise: Tensor, features: Tensors) -> Tensor:
        """Turn standard normal (B, H, A) noise into z_0."""
        return sample_prior(noise, self._prior, self.paths.layout, features.get("rotations"))

    def _denoise(self, z_t: Tensor, t: Tensor, condition: Tensor, prefix: ActionPrefix | None = None) -> Tensor:
        if self._precondition:  # At t = 0 the input is all noise, which a network would have to learn to ignore.
            z_t = z_t * rearrange(t, "b -> b 1 1")
        return self.denoiser(prefix.inpaint_with_flags(z_t) if prefix else z_t, t * _TIME_SCALE, condition).float()


def _require_rotations(spec: Spec, rotations: str, noise: str) -> None:
    action_rotations = spec.action_parts.rotations
    if not action_rotations and (rotations == "so3" or noise in ("rotations", "near_current", "near_identity")):
        setting = "model.rotations=so3" if rotations == "so3" else f"model.noise={noise}"
        layout = spec.action_layout.words() if spec.action_layout else "not declared"
        raise PfpError(f"{setting} needs an absolute rotation in dataset.action_layout, which is {layout}.")

    state_rotations = spec.state_layout.rotations if spec.state_layout else []
    if noise == "near_current" and len(state_rotations) < len(action_rotations):
        raise PfpError("model.noise=near_current needs a rotation in dataset.state_layout for each of the action's.")
