"""The Unified World Model (Zhu et al., 2025).

The actions and the future frames each have their own diffusion timestep. Timestep 0 conditions on a modality, and the
last marginalises it. So one network is a policy, forward and inverse dynamics, and a video prediction model.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from diffusers.schedulers.scheduling_ddim import DDIMScheduler
from torch import Tensor

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.sampling.windows import PIXELS_PREFIX, Mixture, frames_of
from pfp.models.ddim import leading_timesteps, respaced_sampler, trailing_timesteps
from pfp.models.model import Tensors, ValidationReport
from pfp.models.motion import motion_weights, require_motion_share
from pfp.models.policy import Policy
from pfp.models.uwm import declaration, validation
from pfp.models.uwm.dynamics import Dynamics
from pfp.models.uwm.frame_space import FrameSpace
from pfp.models.uwm.paper_transformer import PaperTransformer
from pfp.models.uwm.timesteps import TimestepSampler
from pfp.models.uwm.transformer import CompactTransformer, Context, Pair
from pfp.nets.backbones.base import Backbone, required_images

_TRANSFORMERS = {"compact": CompactTransformer, "paper": PaperTransformer}
_MIN_FIRST_TIMESTEP = 0.75  # As a share of the last. There ᾱ is a seventh.
_SPACINGS = {"trailing": trailing_timesteps, "leading": leading_timesteps}


class UnifiedWorldModel(Policy):
    """Its backbone reads only the images, so that the state can be masked.

    conf/model/uwm.yaml explains the settings, and docs/methods/uwm.md the symbols.
    """

    declare = staticmethod(declaration.declare)
    accepts_encoded_frames = True
    adjustable_settings = (*Policy.adjustable_settings, "steps", "frame_steps", "spacing", "acts_by", "planning")
    setting_limits = (("registers", 256), ("frame_steps", 16384), ("frame_size", 16384))

    def __init__(
        self,
        spec: Spec,
        future_frames: int,
        frame_size: int,
        vae: Mapping[str, Any],
        patch: int,
        shortcuts: bool,
        width: int,
        layers: int,
        heads: int,
        registers: int,
        prediction: str,
        train_steps: int,
        steps: int,
        frame_steps: int,
        uses: Mapping[str, float],
        motion_share: float,
        planning: Mapping[str, Any],
        image_weight: float,  # The declaration applies these two.
        acts_by: str,
        network: str = "compact",
        spacing: str = "trailing",
        *,
        backbone: Callable[..., Backbone],
        **shared: Any,
    ) -> None:
        required_images(spec)
        if spec.sensors != spec.of_kind("image") or spec.goal:
            raise PfpError("model=uwm observes images and vectors. It takes no clouds or depths, and no goal.source.")

        def image_backbone(observed: Spec, vector_size: int) -> Backbone:
            cameras = tuple(observed.of_kind("image"))
            return backbone(replace(observed, observations=cameras, state_key=None, state_layout=None), 0)

        super().__init__(spec, backbone=image_backbone, **shared)
        require_choice("model.prediction", prediction, ("sample", "epsilon"))
        require_choice("model.network", network, _TRANSFORMERS)
        require_choice("model.spacing", spacing, _SPACINGS)
        require_count("model.train_steps", train_steps)
        for name, count in {"model.steps": steps, "model.frame_steps": frame_steps}.items():
            require_count(name, count)
            if count > train_steps:
                raise PfpError(f"{name}={count} must be at most model.train_steps={train_steps}.")
            first_timestep = _SPACINGS[spacing](count, train_steps)[0]
            if first_timestep < _MIN_FIRST_TIMESTEP * (train_steps - 1):
                raise PfpError(
                    f"With {name}={count}, sampling would start from pure noise at timestep {first_timestep} of "
                    f"{train_steps}. Set model.spacing=trailing, or take a larger count that divides {train_steps}."
                )
        image_shapes = [pipeline.shape for pipeline in self.preprocessor.images.values()]
        if len({shape[2:] for shape in image_shapes}) > 1:
            raise PfpError("model=uwm needs crops of one size. Set model.images.size and model.images.crop.")

        self._spaced_timesteps = _SPACINGS[spacing]
        self._steps = steps
        self._frame_steps = frame_steps
        self._has_skip_connections = shortcuts
        self._predicts_sample = prediction == "sample"
        self._motion_share = require_motion_share(motion_share)
        self._timestep_sampler = TimestepSampler(uses, train_steps)
        self._last_timestep = train_steps - 1
        self._noise_scheduler: Any = DDIMScheduler(
            train_steps, beta_schedule="squaredcos_cap_v2", prediction_type=prediction
        )

        self.space = FrameSpace(frame_size, vae)
        self._frames_shape = (future_frames, sum(shape[0] for shape in image_shapes), *self.space.shape)
        context_sizes = (math.prod(self.condition_shape), len(spec.obs_offsets) * self.preprocessor.vector_size)
        self.transformer = _TRANSFORMERS[network](
            self.chunk_shape, self._frames_shape, context_sizes, patch, shortcuts, width, layers, heads, registers
        )
        self.dynamics = Dynamics(self, planning, shared.get("images"))
        self.dynamics.cannot_plan = _why_it_cannot_plan(spec, shared.get("relative", False))

    def as_world_model(self) -> Dynamics:
        self.dynamics.description = self.description
        return self.dynamics

    def prepare(self, windows: Mixture) -> None:
        super().prepare(windows)
        self.space.prepare()
        if windows.labelled():
            self.dynamics.preprocessor.fit(windows.labelled().with_spec(self.dynamics.preprocessor.spec))

    def adapt_to(self, windows: Mixture) -> None:
        super().adapt_to(windows)
        if windows.labelled():
            self.dynamics.adapt_to(windows.labelled())

    def reusable_keys(self) -> list[str]:
        return [] if self._has_skip_connections else super().reusable_keys()

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        """The chunk's noise, and then that of the marginalised frames."""
        return (math.prod(self.chunk_shape) + math.prod(self._frames_shape),)

    # Encoding

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Tensors:
        return self._encode(frames, frames, rng_keys)

    def encode_batch(self, batch: Tensors) -> tuple[Tensors, Tensors | None]:
        return self.observed(batch), None

    def observed(self, batch: Tensors) -> Tensors:
        """Encode a batch. A video has no state, so its placeholder is masked."""
        frames = frames_of(batch)
        history = len(self.spec.obs_offsets)
        pixels = {key: images[:, :history] for key, images in frames_of(batch, PIXELS_PREFIX).items()}
        observed = self._encode(frames, pixels or frames, self.augmentation_keys(batch))
        if "labelled" in batch:
            observed["state"] = observed["state"] * batch["labelled"][:, None]
        return observed

    def _encode(self, frames: Mapping[str, Tensor], pixels: Mapping[str, Tensor], rng_keys: Tensor | None) -> Tensors:
        """`pixels` holds the raw images, where `frames` may hold their cached features."""
        anchor = self.preprocessor.anchor(frames)
        vectors, sensors = self.preprocessor(frames, anchor, rng_keys)
        observed = {
            "condition": self.backbone(vectors[..., :0], sensors),
            "state": self.perturbed(vectors, rng_keys).flatten(1),
            "anchor": anchor,
        }
        if self._has_skip_connections:
            newest = [
                sensors[key][:, -1:] if key in sensors else self.preprocessor.sensor(key, pixels[key][:, -1:], anchor)
                for key in self.preprocessor.images
            ]
            observed["present"] = self.space.encode(torch.cat(newest, dim=2))
        return observed

    def _future(self, batch: Tensors) -> Tensor:
        return self.space.encode(self.pixels(batch, slice(len(self.spec.obs_offsets), None)))

    # Training

    def _denoise(self, noisy: Pair, timesteps: Pair, observed: Tensors) -> Pair:
        present = observed["present"] if self._has_skip_connections else None
        context = Context(observed["condition"].flatten(1), observed["state"], present)
        output = self.transformer(noisy, timesteps, context)
        if present is not None and self._predicts_sample:  # A residual on the current frame.
            return Pair(output.actions, present + output.frames)
        return output

    def forward(self, batch: Tensors) -> Tensors:
        """Return the (N,) terms of L = L_a + image_weight · L_o'. The declaration holds that weight.

        The chunk a and the future frames' latents o' are noised separately, to x_t = √ᾱ_t x + √(1 - ᾱ_t) ε.

            (ε̂_a, ε̂_o') = s_θ(o, a_t, o'_t, t_a, t_o')
            L_a  = Σ_role w_role · mean((ε̂_a - ε_a)[unpadded steps, the role's columns]²)
            L_o' = mean(W · (ε̂_o' - ε_o')²), over the unpadded future frames

        With prediction=sample, the targets are a and o' in place of ε. `Policy.action_loss` is L_a, and is 0 for
        action-free samples. w is `loss_weights`, by default 10 for positions and rotations and 1 for the rest. W is
        `motion_weights`, or 1 without `shortcuts`.
        """
        observed, chunk, rng_keys = self.training_inputs(batch)
        has_actions = self.for_each_draw(batch["labelled"])
        clean = Pair(chunk * has_actions[:, None, None], self.for_each_draw(self._future(batch)))
        epsilon = self._split_noise(self.normal(rng_keys, "noise", self.noise_shape))
        timesteps = self._timestep_sampler.sample(rng_keys, has_actions)
        noisy = Pair(
            self._noise_scheduler.add_noise(clean.actions, epsilon.actions, timesteps.actions),
            self._noise_scheduler.add_noise(clean.frames, epsilon.frames, timesteps.frames),
        )
        output = self._denoise(noisy, timesteps, observed)

        target = clean if self._predicts_sample else epsilon
        squared_errors = (output.frames - target.frames).square()
        if self._motion_share and self._has_skip_connections:
            squared_errors = squared_errors * motion_weights(observed["present"], clean.frames, self._motion_share)
        return {
            "actions": self.action_loss(output.actions - target.actions, batch),
            "images": self.mean_over_recorded(squared_errors, batch["future_recorded"]),
        }

    def validation_report(self, train: Mixture, valid: Mixture) -> ValidationReport:
        return validation.report(self, valid)

    # The four inference modes

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        return self._sample_actions(features, self._split_noise(noise), self._last_timestep)

    def infer_actions(self, batch: Tensors) -> Tensor:
        """Inverse dynamics: return the raw (B, H, A) actions that lead from a batch's frames to its future frames."""
        noise = self._split_noise(self.normal(batch["key"], "sampling", self.noise_shape))
        return self._sample_actions(self.observed(batch), Pair(noise.actions, self._future(batch)), frames_timestep=0)

    def predict_frames(self, frames: Mapping[str, Tensor], actions: Tensor | None = None) -> Tensor:
        """Return the (B, F, cameras, 3, size, size) images after raw (B, H, A) `actions`, by forward dynamics.

        With no actions, it is video prediction. `frames` are raw, (B, T, ...) by column. The images run from 0 to 1.
        """
        observed = self.encode(frames)
        chunk = None if actions is None else self.preprocessor.normalize_actions(actions, observed["anchor"])
        return self.space.decode(self.imagine_frames(observed, chunk))

    def imagine_frames(self, observed: Tensors, chunk: Tensor | None) -> Tensor:
        """Denoise the future frames' latents, given a normalised chunk or none.

        The noise is fixed (common random numbers), so that two chunks' futures differ only by what the chunks do.
        """
        zeros = observed["state"].new_zeros(len(observed["state"]), dtype=torch.long)
        noise = self._split_noise(self.normal(zeros[:1], "sampling", self.noise_shape).expand(len(zeros), -1))
        actions = noise.actions if chunk is None else chunk
        actions_timestep = zeros + (self._last_timestep if chunk is None else 0)

        def denoise(frames: Tensor, timestep: Tensor) -> Tensor:
            return self._denoise(Pair(actions, frames), Pair(actions_timestep, timestep), observed).frames

        return self._sample(denoise, noise.frames, self._frame_steps, clip_sample=self.space.is_bounded)

    def _sample_actions(self, observed: Tensors, start: Pair, frames_timestep: int) -> Tensor:
        def denoise(chunk: Tensor, timestep: Tensor) -> Tensor:
            timesteps = Pair(timestep, torch.full_like(timestep, frames_timestep))
            return self._denoise(Pair(chunk, start.frames), timesteps, observed).actions

        chunk = self._sample(
            denoise, start.actions, self._steps, clip_sample_range=float(self.preprocessor.action_extent)
        )
        return self.preprocessor.restore_actions(chunk, observed["anchor"])

    def _sample(
        self, denoise: Callable[[Tensor, Tensor], Tensor], values: Tensor, steps: int, **clipping: Any
    ) -> Tensor:
        timesteps = self._spaced_timesteps(steps, len(self._noise_scheduler))
        sampler = respaced_sampler(self._noise_scheduler, timesteps, **clipping)
        for index, timestep in zip(sampler.timesteps.tolist(), timesteps, strict=True):
            output = denoise(values, values.new_full(values.shape[:1], timestep))
            values = sampler.step(output, index, values).prev_sample
        return values

    def _split_noise(self, noise: Tensor) -> Pair:
        chunk_size = math.prod(self.chunk_shape)
        actions = noise[:, :chunk_size].reshape(-1, *self.chunk_shape)
        return Pair(actions, noise[:, chunk_size:].reshape(-1, *self._frames_shape))


def _why_it_cannot_plan(spec: Spec, relative: bool) -> str | None:
    if not spec.has_actions:
        return "This model was trained on videos alone, so it cannot plan. Fine-tune it with load_path=."
    if spec.language:
        return "A model=uwm that follows instructions can neither plan nor rank."
    if relative or spec.stride > 1 or spec.action_offsets[0]:
        return "To plan or rank, model=uwm needs model.relative=false, and neither subs_factor nor action_offset."
    return None
