"""Denoising diffusion over action chunks, after Diffusion Policy (Chi et al., 2023)."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import zip_longest
from typing import Any

import torch
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.models.ddim import leading_timesteps, respaced_sampler, trailing_timesteps
from pfp.models.diffusion import declaration
from pfp.models.every_frame import chunk_of_each_frame
from pfp.models.policy import Policy, Tensors
from pfp.models.realtime import ActionPrefix, denoiser_input_shape, guidance_strength
from pfp.nets.denoisers.transformer import TransformerDenoiser

_MAX_ALPHA_BAR_AT_START = 0.15  # Sampling starts from pure noise, so its first timestep must hold little signal.
# A_0 = (A_k - √(1 - ᾱ) ε) / √ᾱ multiplies the error of a predicted ε by 1 / √ᾱ, which is 2,000 at the cosine's end.
_MIN_ALPHA_BAR_FOR_EPSILON = 0.05**2


class DiffusionPolicy(Policy):
    """A DDPM over `train_steps` timesteps, which samples in `steps` of them.

    conf/model/diffusion.yaml explains the settings, and docs/methods/diffusion.md the symbols.
    """

    declare = staticmethod(declaration.declare)
    adjustable_settings = (*Policy.adjustable_settings, "steps", "spacing", "scheduler", "clip")
    continues_chunks = True

    def __init__(
        self,
        spec: Spec,
        denoiser: Callable[..., nn.Module],
        scheduler: str = "ddim",
        steps: int | None = 10,
        spacing: str | None = None,
        train_steps: int = 100,
        betas: str = "squaredcos_cap_v2",
        prediction: str | None = None,
        clip: bool = True,
        every_frame: bool = False,  # The declaration applies it.
        *,
        max_delay: int = 0,
        **shared: Any,
    ) -> None:
        super().__init__(spec, **shared)
        require_choice("model.scheduler", scheduler, ("ddpm", "ddim"))
        require_choice("model.spacing", spacing or "trailing", ("leading", "trailing", "truncated"))
        require_choice("model.betas", betas, ("squaredcos_cap_v2", "linear", "scaled_linear"))
        require_choice("model.prediction", prediction or "sample", ("epsilon", "sample", "v_prediction"))
        require_count("model.train_steps", train_steps)
        steps = train_steps if steps is None else steps
        require_count("model.steps", steps)
        if steps > train_steps:
            raise PfpError(f"model.steps={steps} must be at most model.train_steps={train_steps}.")

        horizon, action_size = self.chunk_shape
        self._earlier_steps = len(spec.obs_offsets) - 1 if spec.earlier_actions else 0
        self._denoised_shape = (self._earlier_steps + horizon, action_size)
        if max_delay and self._earlier_steps:
            raise PfpError("model.max_delay needs model.every_frame=false, whose chunk starts in the past.")
        self.max_delay = max_delay
        self.denoiser = denoiser(
            denoiser_input_shape(self._denoised_shape, max_delay), self.condition_shape, action_size
        )
        if self._earlier_steps and isinstance(self.denoiser, TransformerDenoiser):
            self.denoiser.hide_later_frames()
        if prediction is None:
            # A velocity holds the noise, which a denoiser that is narrower than the chunk cannot pass through.
            prediction = "v_prediction" if getattr(self.denoiser, "carries_noise", False) else "sample"
        if prediction != "sample" and not getattr(self.denoiser, "carries_noise", True):
            self.narrow_denoiser_advice = "It learns better with model.prediction=sample."
        self._prediction = prediction
        self._is_stochastic = scheduler == "ddpm"
        self._clip = clip
        self._noise_scheduler: Any = DDPMScheduler(train_steps, beta_schedule=betas, prediction_type=prediction)
        chosen_spacing = spacing or ("truncated" if prediction == "epsilon" else "trailing")
        self.resolved_settings = {"prediction": prediction, "spacing": chosen_spacing}
        self._timesteps = self._spaced_timesteps(chosen_spacing, steps)
        if spacing != "trailing":  # If asked for, it starts at the last timestep, whatever ᾱ is there.
            self._require_start_in_noise(chosen_spacing, steps)

    def _spaced_timesteps(self, spacing: str, steps: int) -> list[int]:
        """Return the sampling timesteps, in descending order."""
        n_timesteps = len(self._noise_scheduler)
        if spacing == "truncated":
            n_timesteps = max(1, int((self._noise_scheduler.alphas_cumprod >= _MIN_ALPHA_BAR_FOR_EPSILON).sum()))
        return (leading_timesteps if spacing == "leading" else trailing_timesteps)(min(steps, n_timesteps), n_timesteps)

    def _require_start_in_noise(self, spacing: str, steps: int) -> None:
        """Some schedules end short of pure noise. And `leading` spaces upwards, so some counts of steps stop short."""
        train_steps = len(self._noise_scheduler)

        def starts_in_noise(count: int) -> bool:
            first_timestep = self._spaced_timesteps(spacing, count)[0]
            return self._noise_scheduler.alphas_cumprod[first_timestep] < _MAX_ALPHA_BAR_AT_START

        if starts_in_noise(steps):
            return
        divisors = [count for count in range(1, train_steps + 1) if train_steps % count == 0]
        good_counts = [count for count in divisors if starts_in_noise(count)]
        advice = "Raise model.train_steps, or change model.betas."
        if good_counts:
            advice = f"Set model.spacing=null, or take one of these counts: {good_counts}."
        raise PfpError(
            f"With model.steps={steps} of model.train_steps={train_steps}, sampling would start from pure "
            f"noise at a timestep that holds little. {advice}"
        )

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        """The initial noise and, for DDPM, the noise that each step but the last adds."""
        return (len(self._timesteps) if self._is_stochastic else 1, *self._denoised_shape)

    def iterated_networks(self) -> list[nn.Module]:
        return [self.denoiser]

    def forward(self, batch: Tensors) -> Tensor:
        """Return the residual of the denoising loss, for the chunk A_0 and the observation O.

            A_k      = √ᾱ_k A_0 + √(1 - ᾱ_k) ε          ε ~ N(0, I), k ~ U{0, ..., train_steps - 1}
            target   = ε                                with prediction=epsilon
                       A_0                              with prediction=sample
                       √ᾱ_k ε - √(1 - ᾱ_k) A_0          with prediction=v_prediction
            residual = ε_θ(O, A_k, k) - target
            L        = Σ_role w_role · mean(residual[unpadded steps, the role's columns]²)

        `Policy.regression_losses` is the last line. w is `loss_weights`, by default 10 for positions and rotations and
        1 for the rest. With `every_frame`, A_0 starts in the oldest frame. An action prefix has a residual of 0.
        """
        features, a_0, rng_keys = self.training_inputs(batch)
        if self._earlier_steps:
            chunks, _ = chunk_of_each_frame(batch, self.preprocessor, features["anchor"])
            a_0 = torch.cat([chunks[:, :-1, 0], a_0], dim=1)
        epsilon = self.normal(rng_keys, "noise", self._denoised_shape)
        k = (self.uniform(rng_keys, "time") * len(self._noise_scheduler)).long()
        a_k = self._noise_scheduler.add_noise(a_0, epsilon, k)
        if self._prediction == "v_prediction":
            target = self._noise_scheduler.get_velocity(a_0, epsilon, k)
        else:
            target = epsilon if self._prediction == "epsilon" else a_0

        prefix = ActionPrefix.sample(a_0, rng_keys, self.max_delay) if self.max_delay else None
        residual = self._denoise(a_k, k, features["condition"], prefix) - target
        return prefix.mask_loss(residual) if prefix else residual

    def sample_losses(self, outputs: Any, batch: Tensors) -> Tensors:
        if self._earlier_steps:
            batch = {**batch, "recorded": torch.cat([batch["earlier_recorded"], batch["recorded"]], dim=1)}
        return super().sample_losses(outputs, batch)

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        prefix = ActionPrefix.empty(noise[:, 0]) if self.max_delay else None
        chunk = self._sample(self.condition(features, goal), noise, prefix)
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def continue_chunk(
        self, features: Tensors, noise: Tensor, committed: ActionPrefix, goal: Tensors | None = None
    ) -> Tensor:
        prefix = self.normalize_prefix(committed, features["anchor"])
        chunk = self._sample(self.condition(features, goal), noise, prefix)
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def _sample(self, condition: Tensor, noise: Tensor, prefix: ActionPrefix | None) -> Tensor:
        """Return a normalised (B, H, A) chunk. A prefix is inpainted if training had prefixes, and else guides."""
        clipping = {"clip_sample": self._clip, "clip_sample_range": float(self.preprocessor.action_extent)}
        sampler = respaced_sampler(self._noise_scheduler, self._timesteps, **clipping)

        a_k = noise[:, 0]
        for index, (k, next_k) in enumerate(zip_longest(self._timesteps, self._timesteps[1:])):
            if prefix and not self.max_delay:
                output, guidance = self._guided(a_k, k, next_k, condition, prefix)
            else:
                output = self._denoise(a_k, a_k.new_full(a_k.shape[:1], k), condition, prefix)
                guidance = None
            options = {}
            if self._is_stochastic:
                # DDPMScheduler.step insists on drawing its own noise. With these options DDIM's step is the same.
                variance_noise = noise[:, (index + 1) % noise.shape[1]]
                options = {"eta": 1.0, "use_clipped_model_output": True, "variance_noise": variance_noise}
            a_k = sampler.step(output, int(sampler.timesteps[index]), a_k, **options).prev_sample
            if guidance is not None:  # Only now, or the step's clipping would undo it.
                a_k = a_k + guidance
        a_0 = a_k[:, self._earlier_steps :]
        return prefix.inpaint(a_0) if prefix and self.max_delay else a_0

    @torch.enable_grad()
    def _guided(
        self, a_k: Tensor, k: int, next_k: int | None, condition: Tensor, prefix: ActionPrefix
    ) -> tuple[Tensor, Tensor]:
        """Return the network's output, and what real-time chunking's guidance adds to the step to `next_k`.

        It is a flow's guidance: with A_k = alpha A_0 + sigma ε, the point A_k / (alpha + sigma) lies on a straight
        path at t = alpha / (alpha + sigma).
        """
        alpha, sigma = self._alpha_and_sigma(k)
        a_k = a_k.detach().requires_grad_()
        output = self._denoise(a_k, a_k.new_full(a_k.shape[:1], k), condition)
        if self._prediction == "epsilon":
            a_0 = (a_k - sigma * output) / alpha
        else:
            a_0 = output if self._prediction == "sample" else alpha * a_k - sigma * output
        a_0 = a_0[:, self._earlier_steps :]
        if self._clip:  # At the last timesteps an estimate from ε is huge, and so would its correction be.
            a_0 = a_0.clamp(-self.preprocessor.action_extent, self.preprocessor.action_extent)
        (correction,) = torch.autograd.grad(a_0, a_k, prefix.weighted_error(a_0))

        next_alpha, next_sigma = self._alpha_and_sigma(next_k)
        strength = guidance_strength(alpha / (alpha + sigma))
        return output.detach(), (next_alpha * sigma - next_sigma * alpha) * strength * correction

    def _alpha_and_sigma(self, k: int | None) -> tuple[float, float]:
        """Return √ᾱ_k and √(1 - ᾱ_k). None stands for the end of sampling."""
        alpha_bar = 1.0 if k is None else float(self._noise_scheduler.alphas_cumprod[k])
        return math.sqrt(alpha_bar), math.sqrt(1 - alpha_bar)

    def _denoise(self, a_k: Tensor, k: Tensor, condition: Tensor, prefix: ActionPrefix | None = None) -> Tensor:
        return self.denoiser(prefix.inpaint_with_flags(a_k) if prefix else a_k, k.float(), condition).float()
