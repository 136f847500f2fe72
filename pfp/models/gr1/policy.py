"""GR-1 (Wu et al., 2024), as Unified World Models (Zhu et al., 2025) runs it.

A transformer predicts an action chunk and the frames that follow it, so that action-free videos can train it too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Spec
from pfp.data.sampling.windows import Mixture
from pfp.models.gr1 import declaration
from pfp.models.gr1.patch_decoder import PatchDecoder
from pfp.models.gr1.resampler import Resampler
from pfp.models.metrics import mean_over_recorded
from pfp.models.model import ValidationReport, image_grid
from pfp.models.motion import motion_weights, require_motion_share
from pfp.models.policy import Policy, Tensors
from pfp.nets.blocks import TransformerBlocks, learned_embedding, require_sizes
from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD

_IMAGE_ERRORS = ("image_error", "image_error_of_last_frame")
_VISUALIZED_SAMPLES = 8


@dataclass(frozen=True)
class Predictions:
    """Of a training batch. The images are (B, F, cameras, 3, height, width), from 0 to 1."""

    action_residual: Tensor  # â - a, normalised, (B, H, A).
    images: Tensor
    true_images: Tensor


class GR1Policy(Policy):
    """Its sequence is each image's tokens, the state's, a query for each action, and queries for each future image.

    conf/model/gr1.yaml explains the settings, and docs/methods/gr1.md the symbols.
    """

    declare = staticmethod(declaration.declare)
    mean: Tensor
    spread: Tensor
    setting_limits = (("latents", 16384),)

    def __init__(
        self,
        spec: Spec,
        future_frames: int,
        width: int,
        layers: int,
        heads: int,
        resampler: Mapping[str, Any],
        decoder: Mapping[str, int],
        image_weight: float,  # The declaration applies it.
        motion_share: float = 0.0,
        **shared: Any,
    ) -> None:
        super().__init__(spec, **shared)
        require_count("model.future_frames", future_frames)
        require_sizes("model", width, layers, heads)
        if self._draws != 1:
            raise PfpError("model=gr1 needs model.draws=1: it draws no noise.")
        image_shapes = [pipeline.shape for pipeline in self.preprocessor.images.values()]
        image_sizes = {shape[2:] for shape in image_shapes}
        if not self.backbone.tokens or len(image_sizes) != 1:
            raise PfpError(
                "model=gr1 needs images of one size and a backbone that makes tokens of them. Set obs_mode=rgb, with "
                "backbone=vit or backbone=dinov2."
            )
        self._motion_share = require_motion_share(motion_share)

        self.selection_metric = "action_error" if spec.has_actions else "image_error"
        self._cameras = sum(shape[0] for shape in image_shapes)
        frames, _, feature_size = self.condition_shape
        horizon, action_size = self.chunk_shape
        has_state = bool(self.preprocessor.vector_size)

        self.resampler = Resampler(feature_size, **resampler)
        self.first_token = nn.Linear(feature_size, width)
        self.latents = nn.Linear(feature_size, width)
        # A FiLM for each frame and camera serves as the image tokens' position embedding.
        self.scales = nn.Parameter(torch.zeros(frames, self._cameras, 1, width))
        self.shifts = nn.Parameter(torch.zeros(frames, self._cameras, 1, width))
        self.state_token = nn.Linear(feature_size, width) if has_state else None
        self.state_shifts = learned_embedding(frames, width) if has_state else None
        self.action_queries = learned_embedding(horizon, width)
        self.image_queries = learned_embedding(future_frames, self._cameras, 1 + resampler["latents"], width)
        self.blocks = TransformerBlocks(width, layers, heads)

        hidden = max(1, width // 2)
        self.action_head = nn.Sequential(
            nn.Linear(width, hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
            nn.Linear(hidden, action_size),
        )
        self.decoder = PatchDecoder(width, image_sizes.pop(), **decoder)
        self.register_buffer("mean", rearrange(torch.tensor(IMAGENET_MEAN), "c -> c 1 1"), persistent=False)
        self.register_buffer("spread", rearrange(torch.tensor(IMAGENET_SPREAD), "c -> c 1 1"), persistent=False)

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        return (0,)

    def forward(self, batch: Tensors) -> Tensors:
        return self._losses(self._predictions(batch), batch)

    def _losses(self, predictions: Predictions, batch: Tensors) -> Tensors:
        """Return the (B,) terms of L = L_action + image_weight · L_video. The declaration holds that weight.

            L_action = Σ_role w_role · mean((â - a)[unpadded steps, the role's columns]²)
            L_video  = mean(W · ((ô - o) / ImageNet's std)²), over the pixels of the unpadded future frames o

        `Policy.action_loss` is the first line, and is 0 for action-free samples. w is `loss_weights`, by default 10 for
        positions and rotations and 1 for the rest. W is `motion_weights`, which are 1 with motion_share=0.
        """
        action_loss = self.action_loss(predictions.action_residual, batch)
        squared_errors = ((predictions.images - predictions.true_images) / self.spread).square()
        if self._motion_share:
            weights = motion_weights(self._current_images(batch), predictions.true_images, self._motion_share)
            squared_errors = squared_errors * weights
        return {"actions": action_loss, "images": mean_over_recorded(squared_errors, batch["future_recorded"])}

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        actions, _ = self._transform(self.condition(features, goal))
        return self.preprocessor.restore_actions(actions, features["anchor"])

    def _transform(self, condition: Tensor, has_actions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the normalised actions (B, H, A), and the future images' tokens (B, F, cameras, tokens, width).

        Args:
            condition: The backbone's (B, T, tokens, D). With a state, each frame's last token is the state's.
            has_actions: (B,) flags. In an action-free sample, the state and the action queries are masked as keys.
        """
        batch_size = condition.shape[0]
        state_tokens = []
        if self.state_token is not None:
            state_tokens = [self.state_token(condition[:, :, -1]) + self.state_shifts]
            condition = condition[:, :, :-1]
        image_tokens = self._resample_images(condition)
        action_queries = repeat(self.action_queries, "horizon d -> b horizon d", b=batch_size)
        future_queries = repeat(self.image_queries, "future cam token d -> b (future cam token) d", b=batch_size)

        sequence = torch.cat([image_tokens, *state_tokens, action_queries, future_queries], dim=1)
        future_start = -self.image_queries.shape[:3].numel()
        action_start = future_start - self.chunk_shape[0]
        key_mask = None
        if has_actions is not None:
            key_mask = torch.ones(sequence.shape[:2], dtype=torch.bool, device=sequence.device)
            key_mask[:, image_tokens.shape[1] : future_start] = has_actions[:, None]
        hidden = self.blocks(sequence, key_mask)

        actions = self.action_head(hidden[:, action_start:future_start]).float()
        future_tokens = rearrange(
            hidden[:, future_start:],
            "b (future cam token) d -> b future cam token d",
            future=len(self.spec.future_offsets),
            cam=self._cameras,
        )
        return actions, future_tokens

    def _resample_images(self, patches: Tensor) -> Tensor:
        """Turn (B, T, cameras * patches, D) into a few tokens for each image, (B, tokens, width)."""
        images = rearrange(patches, "b t (cam patch) d -> b t cam patch d", cam=self._cameras)
        latents = self.resampler(rearrange(images, "b t cam patch d -> (b t cam) patch d"))
        latents = rearrange(latents, "(b t cam) token d -> b t cam token d", t=images.shape[1], cam=self._cameras)
        tokens = torch.cat([self.first_token(images[..., :1, :]), self.latents(latents)], dim=-2)
        return rearrange(tokens * (1 + self.scales) + self.shifts, "b t cam token d -> b (t cam token) d")

    def _predictions(self, batch: Tensors) -> Predictions:
        features, target, _ = self.training_inputs(batch)
        actions, future_tokens = self._transform(features["condition"], batch["labelled"])
        images = self.decoder(rearrange(future_tokens, "b future cam token d -> (b future cam) token d"))
        images = rearrange(images, "(b future cam) c h w -> b future cam c h w", b=len(actions), cam=self._cameras)
        images = images.float() * self.spread + self.mean
        future = slice(len(self.spec.obs_offsets), None)
        return Predictions(actions - target, images, self.pixels(batch, future))

    def _current_images(self, batch: Tensors) -> Tensor:
        observed = len(self.spec.obs_offsets)
        return self.pixels(batch, slice(observed - 1, observed))

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        predictions = self._predictions(batch)

        def error_of(images: Tensor) -> Tensor:
            return mean_over_recorded((images - predictions.true_images).square(), batch["future_recorded"])

        return {
            **super().eval_forward(batch, self._losses(predictions, batch)),
            "image_error": error_of(predictions.images.clamp(0, 1)),
            "image_error_of_last_frame": error_of(self._current_images(batch)),
        }

    def metric_names(self) -> list[str]:
        return [*super().metric_names(), *_IMAGE_ERRORS]

    def metric_weights(self, batch: Tensors, name: str) -> Tensor:
        if name in ("loss_images", *_IMAGE_ERRORS):
            return batch["future_recorded"].sum(dim=1)
        return super().metric_weights(batch, name)

    def validation_report(self, train: Mixture, valid: Mixture) -> ValidationReport:
        """Draw a column for each sample. Each camera has three rows: the newest frame, the prediction, the target."""
        batch = self.evenly_spaced_batch(valid, _VISUALIZED_SAMPLES)
        predictions = self._predictions(batch)
        rows = [images[:, -1] for images in (self._current_images(batch), predictions.images, predictions.true_images)]
        return ValidationReport(picture=image_grid(rearrange(rows, "row b cam c h w -> (cam row) b c h w")))
