"""Denoising diffusion over action chunks, after Diffusion Policy (Chi et al., 2023)."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.models.ddim import leading_levels, respaced_sampler, trailing_levels
from pfp.models.diffusion import declaration
from pfp.models.every_frame import chunk_of_each_frame
from pfp.models.policy import Policy, Tensors
from pfp.models.realtime import Committed, denoiser_input_shape, guidance_strength
from pfp.nets.denoisers.transformer import TransformerDenoiser

_MOST_SIGNAL_AT_START = 0.15  # The share of the variance that is the clean chunk's, at the first level of sampling.
# x_0 = (x_t - √(1 - ᾱ) ε) / √ᾱ multiplies the error of a predicted ε by 1 / √ᾱ, which is 2,000 at the cosine's end.
_LEAST_SIGNAL_FOR_EPSILON = 0.05**2  # ᾱ


class DiffusionPolicy(Policy):
    """Learns to undo `train_steps` levels of noise, and visits `steps` of them to act.

    conf/model/diffusion.yaml explains the settings.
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
        self._noising: Any = DDPMScheduler(train_steps, beta_schedule=betas, prediction_type=prediction)
        chosen_spacing = spacing or ("truncated" if prediction == "epsilon" else "trailing")
        self.settled = {"prediction": prediction, "spacing": chosen_spacing}
        self._levels = self._spaced(chosen_spacing, steps)
        if spacing != "trailing":  # Whoever names it takes the noisiest level that there is.
            self._require_start_in_noise(chosen_spacing, steps)

    def _spaced(self, spacing: str, steps: int) -> list[int]:
        """Return the levels that sampling visits, noisiest first."""
        n_levels = len(self._noising)
        if spacing == "truncated":
            n_levels = max(1, int((self._noising.alphas_cumprod >= _LEAST_SIGNAL_FOR_EPSILON).sum()))
        return (leading_levels if spacing == "leading" else trailing_levels)(min(steps, n_levels), n_levels)

    def _require_start_in_noise(self, spacing: str, steps: int) -> None:
        """Some schedules end short of pure noise. And `leading` spaces upwards, so some counts of steps stop short."""
        train_steps = len(self._noising)

        def starts_in_noise(count: int) -> bool:
            return self._noising.alphas_cumprod[self._spaced(spacing, count)[0]] < _MOST_SIGNAL_AT_START

        if starts_in_noise(steps):
            return
        divisors = [count for count in range(1, train_steps + 1) if train_steps % count == 0]
        good_counts = [count for count in divisors if starts_in_noise(count)]
        advice = "Raise model.train_steps, or change model.betas."
        if good_counts:
            advice = f"Set model.spacing=null, or take one of these counts: {good_counts}."
        raise PfpError(
            f"With model.steps={steps} of model.train_steps={train_steps}, sampling would start from pure "
            f"noise at a level that holds little. {advice}"
        )

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        """The chunk that sampling starts from and, for DDPM, the noise that each step but the last adds."""
        return (len(self._levels) if self._is_stochastic else 1, *self._denoised_shape)

    def iterated_networks(self) -> list[nn.Module]:
        return [self.denoiser]

    def forward(self, batch: Tensors) -> Tensor:
        features, target, rng_keys = self.training_inputs(batch)
        if self._earlier_steps:
            chunks, _ = chunk_of_each_frame(batch, self.preprocessor, features["anchor"])
            target = torch.cat([chunks[:, :-1, 0], target], dim=1)
        noise = self.normal(rng_keys, "noise", self._denoised_shape)
        level = (self.uniform(rng_keys, "time") * len(self._noising)).long()
        shown = Committed.drawn(target, rng_keys, self.max_delay) if self.max_delay else None
        output = self._denoise(self._noising.add_noise(target, noise, level), level, features["condition"], shown)
        if self._prediction == "v_prediction":
            errors = output - self._noising.get_velocity(target, noise, level)
        else:
            errors = output - (noise if self._prediction == "epsilon" else target)
        return shown.left_out_of(errors) if shown else errors

    def sample_losses(self, outputs: Any, batch: Tensors) -> Tensors:
        if self._earlier_steps:
            batch = {**batch, "recorded": torch.cat([batch["earlier_recorded"], batch["recorded"]], dim=1)}
        return super().sample_losses(outputs, batch)

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        committed = Committed.nothing(noise[:, 0]) if self.max_delay else None
        chunk = self._sample(self.condition(features, goal), noise, committed)
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def continue_chunk(
        self, features: Tensors, noise: Tensor, committed: Committed, goal: Tensors | None = None
    ) -> Tensor:
        chunk = self._sample(
            self.condition(features, goal), noise, self.normalize_committed(committed, features["anchor"])
        )
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def _sample(self, condition: Tensor, noise: Tensor, committed: Committed | None) -> Tensor:
        """Return a normalised (B, H, A) chunk. Committed actions are shown if the model knows them, and else guide."""
        largest_target = float(self.preprocessor.action_extent)
        levels = self._levels
        sampler = respaced_sampler(self._noising, levels, clip_sample=self._clip, clip_sample_range=largest_target)

        chunk = noise[:, 0]
        for index, (level, next_level) in enumerate(zip(levels, [*levels[1:], None], strict=True)):
            if committed and not self.max_delay:
                output, guidance = self._guided(chunk, level, next_level, condition, committed)
            else:
                output = self._denoise(chunk, chunk.new_full(chunk.shape[:1], level), condition, committed)
                guidance = None
            options = {}
            if self._is_stochastic:
                # DDPMScheduler.step insists on drawing its own noise. With these options DDIM's step is the same.
                added_noise = noise[:, (index + 1) % noise.shape[1]]
                options = {"eta": 1.0, "use_clipped_model_output": True, "variance_noise": added_noise}
            chunk = sampler.step(output, int(sampler.timesteps[index]), chunk, **options).prev_sample
            if guidance is not None:  # Only now, or the step's clipping would undo it.
                chunk = chunk + guidance
        chunk = chunk[:, self._earlier_steps :]
        return committed.written_into(chunk) if committed and self.max_delay else chunk

    @torch.enable_grad()
    def _guided(
        self, chunk: Tensor, level: int, next_level: int | None, condition: Tensor, committed: Committed
    ) -> tuple[Tensor, Tensor]:
        """Return the network's output, and what guidance adds to the step to `next_level`.

        It guides as a flow is guided: with x = a x0 + s ε, the point x / (a + s) lies on a flow at time a / (a + s).
        """
        signal, spread = self._signal_and_spread(level)
        chunk = chunk.detach().requires_grad_()
        output = self._denoise(chunk, chunk.new_full(chunk.shape[:1], level), condition)
        if self._prediction == "epsilon":
            clean = (chunk - spread * output) / signal
        else:
            clean = output if self._prediction == "sample" else signal * chunk - spread * output
        clean = clean[:, self._earlier_steps :]
        if self._clip:  # At the noisiest levels an estimate from ε is huge, and so would its correction be.
            clean = clean.clamp(-self.preprocessor.action_extent, self.preprocessor.action_extent)
        (correction,) = torch.autograd.grad(clean, chunk, committed.error_of(clean))

        next_signal, next_spread = self._signal_and_spread(next_level)
        strength = guidance_strength(signal / (signal + spread))
        return output.detach(), (next_signal * spread - next_spread * signal) * strength * correction

    def _signal_and_spread(self, level: int | None) -> tuple[float, float]:
        """Return the factors a and s of the clean chunk and of the noise. None stands for the end of sampling."""
        signal_share = 1.0 if level is None else float(self._noising.alphas_cumprod[level])
        return math.sqrt(signal_share), math.sqrt(1 - signal_share)

    def _denoise(self, chunk: Tensor, level: Tensor, condition: Tensor, shown: Committed | None = None) -> Tensor:
        return self.denoiser(shown.shown_in(chunk) if shown else chunk, level.float(), condition).float()
