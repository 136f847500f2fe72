"""A world model in a backbone's latent space, after DINO-WM (Zhou et al., 2024) and PreJEPA."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from pfp.core.config_keys import flatten
from pfp.core.errors import PfpError, require_choice
from pfp.core.spec import Spec
from pfp.data.sampling.windows import Mixture, frames_of
from pfp.models.declaration import require_weight
from pfp.models.decoder_loss import decoder_loss, require_share
from pfp.models.latent_world import declaration
from pfp.models.latent_world.image_metrics import ImageMetrics
from pfp.models.latent_world.learning_rates import PARTS, freeze_untrained, optimizer_groups
from pfp.models.latent_world.predictor import Predictor
from pfp.models.latent_world.slow_features import SlowFeatures
from pfp.models.latent_world.tokens import ACTION, VISUAL, Embedders
from pfp.models.model import Tensors
from pfp.models.world_model import Latents, WorldModel, squared_distance
from pfp.nets.backbones.base import Backbone
from pfp.nets.pixel_decoder import PixelDecoder
from pfp.runs import bundle
from pfp.tensors.constants import constant

_FRAMES_FOR_STATISTICS = 256
_PAIRS_FOR_SLOW_FEATURES = 2**15
_ENCODING_BATCH_SIZE = 16
_CACHED_BATCH_SIZE = 256
_MIN_STD = 1e-6


@dataclass(frozen=True)
class TeacherForced:
    """A window's latents z, and the predictions ẑ from each of its T observed frames."""

    latents: Latents
    context: Latents  # The observed frames' latents, with any `latent_noise`.
    predicted: Latents


class LatentWorldModel(WorldModel):
    """Frame i of a window, with the actions that follow it, predicts the latents of frame i + `prediction_offset`.

    conf/model/dino_wm.yaml explains the settings, and docs/methods/dino_wm.md the symbols.
    """

    declare = staticmethod(declaration.declare)
    visual_mean: Tensor
    visual_spread: Tensor
    setting_limits = (("prediction_offset", 256), ("embedding_size", 16384))

    def __init__(
        self,
        spec: Spec,
        prediction_offset: int,
        join: str,
        embedding_size: int,
        embedding_sizes: Mapping[str, int],
        repeats: Mapping[str, int],
        standardize: bool,
        use_predictor: bool,
        predictor: Mapping[str, Any],
        use_decoder: bool,
        decoder: Mapping[str, Any],
        rates: Mapping[str, float | None],
        lpips: str | None,
        random_encoder: bool = False,
        components: int | None = None,
        decayed: str = "weights",
        latent_noise: float = 0.0,
        **shared: Any,
    ) -> None:
        if not spec.sensors or spec.sensors != spec.of_kind("image") or {VISUAL, ACTION} & set(spec.keys):
            raise PfpError(
                f"A world model observes images, and vectors with other names than {VISUAL}: set obs_mode=rgb."
            )
        super().__init__(spec, **shared)
        require_choice("model.decayed", decayed, ("weights", "dynamics"))
        self._decayed = decayed
        self._latent_noise = require_weight("model.latent_noise", latent_noise)
        self._offset = prediction_offset
        self._standardize = standardize
        self._cached_projections: Tensors = {}
        self._vector_sizes = {vector.key: math.prod(vector.shape) for vector in spec.vectors}

        # A backbone without tokens gives one vector for all cameras together.
        self._cameras = self._count_cameras() if self.backbone.tokens else 1
        class_tokens = self._cameras if self.backbone.has_class_token else 0
        visual_shape = ((self.backbone.tokens or 1) - class_tokens, self.backbone.feature_size)

        columns = {**self._vector_sizes, ACTION: self.step_size * spec.action_size}
        self.compaction = None if components is None else SlowFeatures(visual_shape, components)
        latent_shape = visual_shape if components is None else (1, components)
        sizes = flatten(embedding_sizes)  # The dots in a column's name make sections of it.
        self.embedders = Embedders(latent_shape, columns, join, embedding_size, sizes, flatten(repeats))
        window_shape = (len(spec.obs_offsets), *self.embedders.shape)
        self.predictor = Predictor(window_shape, **predictor) if use_predictor else None
        self.register_buffer("visual_mean", torch.zeros(visual_shape))
        self.register_buffer("visual_spread", torch.ones(()))

        decoder_options = dict(decoder)
        self._decoder_source = decoder_options.pop("source", None)
        self._decoder_share = require_share(decoder_options.pop("share", 1))
        self.decoder = self._build_decoder(visual_shape, decoder_options) if use_decoder else None
        self.image_metrics = ImageMetrics(lpips)
        self._rates = freeze_untrained(self, rates)

        if not use_predictor:
            self.cannot_plan = "This world model has no predictor, so it cannot plan. Train it with rollout.episodes=0."
        has_random_weights = bool(list(self.backbone.parameters())) and not self.backbone.has_pretrained_weights
        if has_random_weights and "backbone" not in self._rates and not random_encoder:
            self.lacks_weights = (
                "The encoder would stay frozen at random weights. Train it (model.rates.encoder=null), bring weights "
                "(load_path=, or backbone=dinov2), or keep it so as a baseline (model.random_encoder=true)."
            )

    def build_backbone(self, backbone: Callable[..., Backbone]) -> Backbone:
        """Build a backbone for the images alone, since the vectors have embeddings of their own."""
        spec = self.preprocessor.output_spec
        return backbone(replace(spec, observations=tuple(spec.of_kind("image"))), 0)

    def _count_cameras(self) -> int:
        return sum(pipeline.shape[0] for pipeline in self.preprocessor.images.values())

    def _build_decoder(self, visual_shape: tuple[int, int], options: Mapping[str, Any]) -> PixelDecoder:
        tokens, feature_size = visual_shape
        camera_tokens = tokens // self._cameras
        image_sizes = {pipeline.shape[2:] for pipeline in self.preprocessor.images.values()}
        is_square = math.isqrt(camera_tokens) ** 2 == camera_tokens
        if len(image_sizes) > 1 or not is_square or self._cameras != self._count_cameras():
            raise PfpError("The decoder needs a square of tokens for each camera, and crops of one size.")
        return PixelDecoder((camera_tokens, feature_size), image_sizes.pop(), **options)

    def train(self, mode: bool = True) -> "LatentWorldModel":
        """Frozen parts stay in evaluation mode."""
        super().train(mode)
        for attribute in PARTS.values():
            part = getattr(self, attribute)
            if part is not None and attribute not in self._rates:
                part.eval()
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        return optimizer_groups(self, self._rates, self._decayed)

    @torch.no_grad()
    def prepare(self, windows: Mixture) -> None:
        super().prepare(windows)
        _ = self.image_metrics.perceptual  # Any download is now, not at the first validation.
        if self._standardize:
            single_frames = windows.with_spec(self.preprocessor.spec)
            visual = torch.cat(list(self._sample_tokens(single_frames, _FRAMES_FOR_STATISTICS)))[:, 0]
            self.visual_mean = visual.mean(dim=0)
            self.visual_spread = (visual - self.visual_mean).std().clamp(min=_MIN_STD)
        if self.compaction is not None:
            pairs = replace(self.spec, obs_offsets=(0,), action_offsets=(0,), future_offsets=(self.step_size,))
            self.compaction.fit(self._sample_tokens(windows.with_spec(pairs), _PAIRS_FOR_SLOW_FEATURES))
        if self.decoder is not None and self._decoder_source is not None:
            self._load_decoder(self.decoder, bundle.locate(Path(self._decoder_source).expanduser()))

    def _sample_tokens(self, windows: Mixture, count: int) -> Iterator[Tensor]:
        """Yield the (B, frames, tokens, D) tokens of `count` evenly spaced windows, a few at a time."""
        batch_size = _CACHED_BATCH_SIZE if self.backbone.caches_features else _ENCODING_BATCH_SIZE
        for batch in self.evenly_spaced_batches(windows, count, batch_size):
            frames = self.window(batch) if "future_recorded" in batch else frames_of(batch)
            yield self._vectors_and_tokens(frames, None)[1]

    def _load_decoder(self, decoder: PixelDecoder, source: Path) -> None:
        description, weights = bundle.read(source)
        trained_on = description["model"].get("backbone", {})
        backbone = self.description["model"]["backbone"]
        if any(trained_on.get(key) != backbone.get(key) for key in ("identity", "pixel_range")):
            raise PfpError(f"model.decoder.source={source} was trained on the features of another backbone.")
        names = [name for name in weights if name.startswith("decoder.")]
        bundle.assign_weights(decoder, {name.removeprefix("decoder."): weights[name] for name in names}, source)

    def _vectors_and_tokens(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the normalised (B, T, size) vectors, and the images' standardised (B, T, tokens, D) tokens."""
        vectors, sensors = self.preprocessor(frames, self.preprocessor.anchor(frames), rng_keys)
        features = self.backbone_features(vectors[..., :0], sensors)
        if not self.backbone.tokens:
            features = rearrange(features, "b t d -> b t 1 d")
        by_camera = rearrange(features, "b t (cam token) d -> b t cam token d", cam=self._cameras)
        patches = by_camera[:, :, :, 1:] if self.backbone.has_class_token else by_camera
        visual = rearrange(patches, "b t cam token d -> b t (cam token) d").float()
        return vectors, (visual - self.visual_mean) / self.visual_spread

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Latents:
        vectors, visual = self._vectors_and_tokens(frames, rng_keys)
        columns = vectors.split(list(self._vector_sizes.values()), dim=-1)
        embedded = {name: self.embedders.embed(name, columns[index]) for index, name in enumerate(self._vector_sizes)}
        return {VISUAL: visual if self.compaction is None else self.compaction(visual), **embedded}

    def predict(self, latents: Latents, actions: Tensor) -> Latents:
        """Predict, for each of T frames, the one `prediction_offset` later, in the form of `Embedders.split`.

        `actions` are raw (B, steps, A), from the oldest frame to the last one that is predicted.
        """
        if self.predictor is None:
            raise PfpError("This world model has no predictor, so it cannot imagine or plan.")
        frameskip = self.step_size // self._offset
        following = self.preprocessor.actions(actions).unfold(1, self.step_size, frameskip)
        embedded_actions = self.embedders.embed(ACTION, rearrange(following, "b t action step -> b t (step action)"))
        return self.embedders.split(self.predictor(self.embedders.join(latents, embedded_actions)))

    def predict_next(self, latents: Latents, actions: Tensor) -> Latents:
        return self._newest(self.predict(latents, actions))

    def _newest(self, predicted: Latents) -> Latents:
        vectors = {name: predicted[name][:, -1:].mean(dim=2) for name in self._vector_sizes}
        return {VISUAL: predicted[VISUAL][:, -1:], **vectors}

    def check_planning(self) -> None:
        entries = self.planning.get("proprio_entries")
        count = sum(self._vector_sizes.values())
        if not (entries is None or (isinstance(entries, list) and entries and set(entries) <= set(range(count)))):
            raise PfpError(f"planner.proprio_entries must list some of the {count} observed entries, but is {entries}.")
        for name, size in self._vector_sizes.items() if entries else ():
            if size > self.embedders.sizes[name]:
                raise PfpError(
                    f"planner.proprio_entries cannot tell the {size} entries of {name!r} apart in a shorter embedding. "
                    f"Train with model.embedding_size={size}."
                )

    def goal_cost(self, imagined: Latents, goal: Latents) -> Tensor:
        """Return C = mean((ẑ - z_g)²) of the visual latents, plus `proprio_weight` times that of each vector's."""
        cost = squared_distance(imagined[VISUAL], goal[VISUAL])
        projections = self._cached_projections or self._projections()
        for name in self._vector_sizes:
            difference = imagined[name] - goal[name]
            if projections:
                difference = difference @ projections[name]
            cost = cost + difference.square().mean(dim=2) * self.planning["proprio_weight"]
        return cost

    def _projections(self) -> Tensors:
        """Return, by vector, the matrix that keeps only `planner.proprio_entries` of a difference. Empty for all."""
        entries = self.planning.get("proprio_entries")
        if entries is None:
            return {}
        projections = {}
        first_entry = 0
        for name, size in self._vector_sizes.items():
            are_kept = [first_entry + entry in entries for entry in range(size)]
            projections[name] = self.embedders.projection_onto(name, are_kept)
            first_entry += size
        return projections

    @contextmanager
    def with_fixed_weights(self) -> Iterator[None]:
        self._cached_projections = self._projections()
        try:
            yield
        finally:
            self._cached_projections = {}

    def draw(self, latents: Latents) -> Tensor | None:
        return None if self.decoder is None else self.decode(latents[VISUAL])[0]

    def decode(self, visual: Tensor) -> tuple[Tensor, Tensor]:
        """Turn (B, T, tokens, D) into images (B, T, cameras, 3, height, width), and the (B,) VQ loss."""
        assert self.decoder is not None
        standardized = visual if self.compaction is None else self.compaction.restore(visual)
        features = standardized.detach() * self.visual_spread + self.visual_mean
        tokens = rearrange(features, "b t (cam token) d -> (b t cam) token d", cam=self._cameras)
        images, losses = self.decoder(tokens)
        images = rearrange(images, "(b t cam) c h w -> b t cam c h w", b=len(visual), cam=self._cameras)
        return images, rearrange(losses, "(b image) -> b image", b=len(visual)).mean(dim=1)

    def forward(self, batch: Tensors) -> Tensors:
        """Return the (B,) terms of L = Σ_m w_m L_m + L_rec. A modality m is the visual tokens, or an observed vector.

            z_t = enc(o_t),  ẑ_{t+1} = p_θ(z_{≤t}, φ(a_{≤t}))       a step is `prediction_offset` frames
            L_m = mean((ẑ^m - stop_gradient(z^m))²)                  over channels, tokens and predicted frames

        The predicted frames are one for each observed frame, teacher-forced, and then `imagined_steps - 1` of an
        autoregressive rollout. w_m is m's share of the predicted channels. L_rec is `decoder_loss`, on detached z.
        """
        step = self._teacher_force(batch)
        return self._losses(step, self._prediction_errors(step, batch), batch)

    def _teacher_force(self, batch: Tensors) -> TeacherForced:
        latents = self.encode(self.window(batch), self.augmentation_keys(batch))
        if self.predictor is None:
            return TeacherForced(latents, {}, {})

        context = {name: z[:, : len(self.spec.obs_offsets)] for name, z in latents.items()}
        if self.training and self._latent_noise:
            noise = self.normal(batch["key"], "latent noise", context[VISUAL].shape[1:])
            context[VISUAL] = context[VISUAL] + self._latent_noise * noise
        actions = batch["action"][:, : -self.spec.obs_offsets[0] + self.step_size]
        return TeacherForced(latents, context, self.predict(context, actions))

    def _prediction_errors(self, step: TeacherForced, batch: Tensors) -> Tensors:
        """Return each modality's (B, T + imagined_steps - 1) mean squared errors, one for each predicted frame."""
        history = len(self.spec.obs_offsets)
        errors = {}
        for name, z_hat in step.predicted.items():
            z = step.latents[name][:, self._offset : self._offset + history].detach()
            if name != VISUAL:
                z = rearrange(z, "b t d -> b t 1 d")  # Every estimate of a vector has the same target.
            errors[name] = (z_hat - z).square().mean(dim=(2, 3))
        if errors and self.imagined_steps > 1:
            rollout = self.imagine_after(step.context, batch["action"], self._newest(step.predicted))
            later_frames = slice(history - 1 + 2 * self._offset, None, self._offset)
            for name, z_hat in rollout.items():
                z = step.latents[name][:, later_frames].detach()
                errors[name] = torch.cat([errors[name], squared_distance(z_hat, z)], dim=1)
        return errors

    def _losses(self, step: TeacherForced, errors: Tensors, batch: Tensors) -> Tensors:
        losses = {name: values.mean(dim=1) for name, values in errors.items()}
        if self.decoder is not None:
            losses["decoder"] = decoder_loss(self, batch, step.latents[VISUAL], self.decode, self._decoder_share)
        return losses

    def sample_losses(self, outputs: Tensors, batch: Tensors) -> Tensors:
        losses = torch.stack(list(outputs.values()), dim=1)
        weights = constant([self.embedders.loss_weights.get(name, 1.0) for name in outputs], losses)
        return {**outputs, "total": (losses * weights).sum(dim=1)}

    @property
    def loss_names(self) -> list[str]:
        return [*self._predicted_names, "decoder"] if self.decoder else self._predicted_names

    @property
    def _predicted_names(self) -> list[str]:
        return list(self.embedders.loss_weights) if self.predictor else []

    @property
    def _error_spans(self) -> dict[str, slice]:
        """Of the teacher-forced predictions: all, those of frames past the history, and the first of those."""
        history = len(self.spec.obs_offsets)
        first = max(0, history - self._offset)
        return {"window": slice(history), "predicted": slice(first, history), "next": slice(first, first + 1)}

    @property
    def _decoded_kinds(self) -> list[str]:
        if self.decoder is None:
            return []
        return ["reconstructed", "imagined"] if self.predictor else ["reconstructed"]

    def metric_names(self) -> list[str]:
        return [
            *super().metric_names(),
            *(f"{name}_error_{span}" for name in self._predicted_names for span in self._error_spans),
            *(f"{kind}_{name}" for kind in self._decoded_kinds for name in self.image_metrics.names),
        ]

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        step = self._teacher_force(batch)
        prediction_errors = self._prediction_errors(step, batch)
        metrics = super().eval_forward(batch, self._losses(step, prediction_errors, batch))
        for name, errors in prediction_errors.items():
            for span, frames in self._error_spans.items():
                metrics[f"{name}_error_{span}"] = errors[:, frames].mean(dim=1)

        frames_up_to_target = len(self.spec.obs_offsets) + self._offset
        target = slice(frames_up_to_target - 1, frames_up_to_target)
        for kind in self._decoded_kinds:
            visual = step.latents[VISUAL][:, target] if kind == "reconstructed" else step.predicted[VISUAL][:, -1:]
            images, _ = self.decode(visual)
            for name, values in self.image_metrics(images, self.pixels(batch, target)).items():
                metrics[f"{kind}_{name}"] = values
        return metrics
