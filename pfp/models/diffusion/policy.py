"""Denoising diffusion over action chunks, after Diffusion Policy (Chi et al., 2023)."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from diffusers.schedulers.scheduling_ddim import DDIMScheduler
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.models.diffusion import declaration
from pfp.models.every_frame import chunk_of_each_frame
from pfp.models.policy import Policy, Tensors
from pfp.models.realtime import Committed, denoiser_input_shape, guidance_strength
from pfp.nets.denoisers.transformer import TransformerDenoiser

_MOST_SIGNAL_AT_START = 0.15  # The share of the variance that is the clean chunk's, at the first level of sampling.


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
        spacing: str = "leading",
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
        require_choice("model.spacing", spacing, ("leading", "trailing"))
        require_choice("model.betas", betas, ("squaredcos_cap_v2", "linear", "scaled_linear"))
        require_choice("model.prediction", prediction or "sample", ("epsilon", "sample", "v_prediction"))
        require_count("model.train_steps", train_steps)
        self._steps = train_steps if steps is None else steps
        require_count("model.steps", self._steps)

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
        self.settled = {"prediction": prediction}
        self._prediction = prediction
        self._is_stochastic = scheduler == "ddpm"
        self._clip = clip
        self._schedule: dict[str, Any] = {
            "num_train_timesteps": train_steps,
            "beta_schedule": betas,
            "prediction_type": prediction,
            "timestep_spacing": spacing,
        }
        self._noising: Any = DDPMScheduler(**self._schedule)
        if spacing == "leading":
            self._require_start_in_noise(train_steps)
        elif train_steps % self._steps:  # diffusers would step to other levels than those that it then visits.
            raise PfpError(f"With model.spacing=trailing, model.steps={steps} must divide train_steps={train_steps}.")

    def _require_start_in_noise(self, train_steps: int) -> None:
        """`leading` spaces the levels evenly upwards from 0, so some counts of steps never reach the noisy ones."""

        def starts_in_noise(steps: int) -> bool:
            first_level = (steps - 1) * (train_steps // steps)
            return steps <= train_steps and self._noising.alphas_cumprod[first_level] < _MOST_SIGNAL_AT_START

        if starts_in_noise(self._steps):
            return
        divisors = [steps for steps in range(1, train_steps + 1) if train_steps % steps == 0]
        good_counts = [steps for steps in divisors if starts_in_noise(steps)]
        advice = f"These would do: {good_counts}." if good_counts else "Raise model.train_steps, or change model.betas."
        raise PfpError(
            f"With model.steps={self._steps} of model.train_steps={train_steps}, sampling would start from pure "
            f"noise at a level that holds little. {advice}"
        )

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        """The chunk that sampling starts from and, for DDPM, the noise that each step but the last adds."""
        return (self._steps if self._is_stochastic else 1, *self._denoised_shape)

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
        sampler: Any = DDIMScheduler(**self._schedule, clip_sample=self._clip, clip_sample_range=largest_target)
        sampler.set_timesteps(self._steps)
        levels = sampler.timesteps.tolist()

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
            chunk = sampler.step(output, level, chunk, **options).prev_sample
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
