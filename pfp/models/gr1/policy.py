"""GR-1 (Wu et al., 2024) as Unified World Models (Zhu et al., 2025) runs it: a transformer predicts an action chunk
and the frames that follow it, so that videos without actions can train it too."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Spec
from pfp.data.sampling.windows import FUTURE_PREFIX, Mixture, frames_of
from pfp.models.gr1.patch_decoder import PatchDecoder
from pfp.models.gr1.resampler import Resampler
from pfp.models.metrics import mean_of, mean_over_recorded
from pfp.models.model import Review, picture_of
from pfp.models.policy import Policy, Tensors
from pfp.nets.blocks import Blocks, learned, require_sizes
from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD

_IMAGE_METRICS = ("image_error", "image_error_of_last_frame")
_PICTURED_SAMPLES = 8


class GR1Policy(Policy):
    """The sequence is each image's tokens, any state's, a query for each action, and each future image's queries."""

    replaceable = {  # noqa: RUF012
        "actions": ("action_head.", "action_queries", "preprocessor.action"),
        "cameras": ("scales", "shifts", "image_queries"),
        "state": ("backbone.state.", "state_", "preprocessor.vectors.", "preprocessor.input_ranges."),
    }
    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        spec: Spec,
        future_frames: int,
        width: int,
        layers: int,
        heads: int,
        resampler: Mapping[str, int],
        decoder: Mapping[str, int],
        image_weight: float,
        **shared: Any,
    ) -> None:
        super().__init__(spec, **shared)
        require_count("model.future_frames", future_frames)
        require_sizes("model", width, layers, heads)
        shapes = [pipeline.shape for pipeline in self.preprocessor.images.values()]
        if not self.backbone.tokens or getattr(self.backbone, "cache", False) or len({own[1:] for own in shapes}) != 1:
            raise PfpError(
                "model=gr1 needs images of one size and a backbone that makes tokens of them as it trains. Set "
                "obs_mode=rgb, with backbone=vit, or with backbone=dinov2 backbone.cache=false."
            )
        if not image_weight >= 0 or self._draws != 1:
            raise PfpError("model=gr1 needs a model.image_weight of at least 0, and model.draws=1: it draws no noise.")
        self._cameras, self._image_weight = sum(shape[0] for shape in shapes), image_weight
        self.selection_metric = "action_error" if spec.has_actions else "image_error"
        frames, size = self.condition_shape[0], self.condition_shape[-1]
        self.resampler = Resampler(size, **resampler)
        self.first_token, self.latents = nn.Linear(size, width), nn.Linear(size, width)
        self.scales, self.shifts = (nn.Parameter(torch.zeros(frames, self._cameras, 1, width)) for _ in range(2))
        self.state_token = nn.Linear(size, width) if self.preprocessor.vector_size else None
        self.state_shifts = learned(frames, width) if self.state_token else None
        self.action_queries = learned(self.chunk_shape[0], width)
        self.image_queries = learned(future_frames, self._cameras, 1 + resampler["latents"], width)
        self.blocks = Blocks(width, layers, heads)
        hidden = max(1, width // 2)
        self.action_head = nn.Sequential(
            *(nn.Linear(width, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()),
            nn.Linear(hidden, self.chunk_shape[1]),
        )
        self.decoder = PatchDecoder(width, shapes[0][2:], **decoder)
        for name, values in {"mean": IMAGENET_MEAN, "spread": IMAGENET_SPREAD}.items():
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        return (0,)

    def prepare(self, windows: Mixture) -> None:
        self.backbone.prepare()
        if labelled := windows.labelled():
            self.preprocessor.fit(labelled)

    def adapt_to(self, windows: Mixture) -> None:
        if labelled := windows.labelled():
            super().adapt_to(labelled)

    def _transform(self, condition: Tensor, labelled: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(B, T, tokens, D) to normalised actions (B, H, A) and the future images' tokens (B, F, cameras, N, width).

        In a sample that is not `labelled` (B,), nothing attends to the state or the action queries.
        """
        size, states = condition.shape[0], []
        if self.state_token is not None:
            condition, states = condition[:, :, :-1], [self.state_token(condition[:, :, -1]) + self.state_shifts]
        images = condition.unflatten(2, (self._cameras, -1))
        latents = self.resampler(images.flatten(0, 2)).unflatten(0, images.shape[:3])
        seen = torch.cat([self.first_token(images[..., :1, :]), self.latents(latents)], dim=-2)
        seen = (seen * (1 + self.scales) + self.shifts).flatten(1, 3)
        queries = [own.expand(size, -1, -1) for own in (self.action_queries, self.image_queries.flatten(0, 2))]
        tokens, visible = torch.cat([seen, *states, *queries], dim=1), None
        end = -self.image_queries.shape[:3].numel()
        if labelled is not None:
            visible = torch.ones(tokens.shape[:2], dtype=torch.bool, device=tokens.device)
            visible[:, seen.shape[1] : end] = labelled[:, None]
        hidden = self.blocks(tokens, visible)
        actions = self.action_head(hidden[:, end - self.chunk_shape[0] : end]).float()
        return actions, hidden[:, end:].unflatten(1, self.image_queries.shape[:3])

    def _images(self, batch: Tensors, frames: Tensors) -> Tensor:
        """(B, F, cameras, 3, height, width) from 0 to 1, under the crop and jitter of the sample's observed frames."""
        keys, agent = batch["key"] if self.training else None, self.preprocessor.anchor(frames_of(batch))[:, 1:]
        return torch.cat([own(frames[key], keys, agent) for key, own in self.preprocessor.images.items()], dim=2)

    def _outputs(self, batch: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """The normalised actions' errors, and the predicted and true future images."""
        features, target, _ = self.training_inputs(batch)
        actions, tokens = self._transform(features["condition"], batch["labelled"])
        predicted = self.decoder(tokens.flatten(0, 2)).unflatten(0, tokens.shape[:3]).float() * self.spread + self.mean
        return actions - target, predicted, self._images(batch, frames_of(batch, FUTURE_PREFIX))

    def forward(self, batch: Tensors) -> Tensor:
        """(B, 2): the action loss, which is 0 without labels, and the image loss."""
        return self._losses(batch, *self._outputs(batch))

    def _losses(self, batch: Tensors, errors: Tensor, predicted: Tensor, true: Tensor) -> Tensor:
        actions = super().sample_losses(errors, batch)["total"] * batch["labelled"]
        images = mean_over_recorded(((predicted - true) / self.spread).square(), batch["future_recorded"])
        return torch.stack([actions, images], dim=1)

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        actions = self._transform(self.condition(features, goal))[0]
        return self.preprocessor.restore_actions(actions, features["anchor"])

    @property
    def loss_names(self) -> list[str]:
        return ["actions", "images"]

    def sample_losses(self, outputs: Tensor, batch: Tensors) -> Tensors:
        actions, images = outputs.unbind(dim=1)
        return {"actions": actions, "images": images, "total": actions + self._image_weight * images}

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        errors, predicted, true = self._outputs(batch)
        guesses = predicted.clamp(0, 1), self._images(batch, frames_of(batch))[:, -1:]
        differences = [mean_over_recorded((guess - true).square(), batch["future_recorded"]) for guess in guesses]
        shared = super().eval_forward(batch, self._losses(batch, errors, predicted, true))
        return {**shared, **dict(zip(_IMAGE_METRICS, differences, strict=True))}

    def get_metrics(self, is_train: bool = False) -> dict[str, Metric]:
        own = {} if is_train else {**super().get_metrics(), **{name: mean_of(name) for name in _IMAGE_METRICS}}
        return {name: metric for name, metric in own.items() if self.spec.has_actions or "action" not in name}

    def metric_weights(self, batch: Tensors, name: str) -> Tensor:
        if "action" in name:
            return super().metric_weights(batch, name) * batch["labelled"]
        return batch["future_recorded"].sum(dim=1) if "image" in name else torch.ones_like(batch["key"])

    def review_validation(self, train: Mixture, valid: Mixture) -> Review:
        """A column for each sample. For each camera, the rows are the last frame, the prediction and the truth."""
        batch = self.spread_batch(valid, _PICTURED_SAMPLES)
        rows = self._images(batch, frames_of(batch)), *self._outputs(batch)[1:]
        return Review(
            picture=picture_of(torch.stack([own[:, -1] for own in rows], dim=2).flatten(1, 2).transpose(0, 1))
        )
