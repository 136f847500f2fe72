"""Denoising diffusion over action chunks, after Diffusion Policy (Chi et al., 2023)."""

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
from pfp.nets.denoisers.transformer import TransformerDenoiser

_MOST_SIGNAL_AT_START = 0.15  # The share of the variance that is the clean chunk's, at the first level of sampling.


class DiffusionPolicy(Policy):
    """Learns to undo `train_steps` levels of noise, and visits `steps` of them to act.

    conf/model/diffusion.yaml explains the settings.
    """

    declare = staticmethod(declaration.declare)
    adjustable_settings = (*Policy.adjustable_settings, "steps", "spacing", "scheduler", "clip")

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
        self.denoiser = denoiser(self._denoised_shape, self.condition_shape, action_size)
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

    def forward(self, batch: Tensors) -> Tensor:
        features, target, rng_keys = self.training_inputs(batch)
        if self._earlier_steps:
            chunks, _ = chunk_of_each_frame(batch, self.preprocessor, features["anchor"])
            target = torch.cat([chunks[:, :-1, 0], target], dim=1)
        noise = self.normal(rng_keys, "noise", self._denoised_shape)
        level = (self.uniform(rng_keys, "time") * len(self._noising)).long()
        output = self._denoise(self._noising.add_noise(target, noise, level), level, features["condition"])
        if self._prediction == "v_prediction":
            return output - self._noising.get_velocity(target, noise, level)
        return output - (noise if self._prediction == "epsilon" else target)

    def sample_losses(self, outputs: Any, batch: Tensors) -> Tensors:
        if self._earlier_steps:
            batch = {**batch, "recorded": torch.cat([batch["earlier_recorded"], batch["recorded"]], dim=1)}
        return super().sample_losses(outputs, batch)

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        condition = self.condition(features, goal)
        largest_target = float(self.preprocessor.action_extent)
        sampler: Any = DDIMScheduler(**self._schedule, clip_sample=self._clip, clip_sample_range=largest_target)
        sampler.set_timesteps(self._steps)

        chunk = noise[:, 0]
        for index, level in enumerate(sampler.timesteps.tolist()):
            output = self._denoise(chunk, chunk.new_full(chunk.shape[:1], level), condition)
            options = {}
            if self._is_stochastic:
                # DDPMScheduler.step insists on drawing its own noise. With these options DDIM's step is the same.
                added_noise = noise[:, (index + 1) % noise.shape[1]]
                options = {"eta": 1.0, "use_clipped_model_output": True, "variance_noise": added_noise}
            chunk = sampler.step(output, level, chunk, **options).prev_sample
        return self.preprocessor.restore_actions(chunk[:, self._earlier_steps :], features["anchor"])

    def _denoise(self, chunk: Tensor, level: Tensor, condition: Tensor) -> Tensor:
        return self.denoiser(chunk, level.float(), condition).float()
