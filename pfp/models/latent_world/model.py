"""A world model in a backbone's latent space, after DINO-WM (Zhou et al., 2024) and PreJEPA."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.sampling.windows import FUTURE_PREFIX, PIXELS_PREFIX, Mixture, frames_of
from pfp.models.latent_world import validation
from pfp.models.latent_world.image_metrics import ImageMetrics
from pfp.models.latent_world.pixel_decoder import PixelDecoder
from pfp.models.latent_world.predictor import Predictor
from pfp.models.latent_world.tokens import ACTION, VISUAL, Embedders, Latents
from pfp.models.metrics import mean_of
from pfp.models.model import Model, Review, Tensors, decay_groups
from pfp.nets.backbones.base import Backbone
from pfp.processing.preprocessing import Preprocessor
from pfp.runs import bundle
from pfp.tensors.precision import without_autocast

_PARTS = {"encoder": "backbone", "embedders": "embedders", "predictor": "predictor", "decoder": "decoder"}
_SAMPLES_FOR_STATISTICS = 256


class LatentWorldModel(Model):
    """Frame i of a window, with the actions that follow it, predicts frame i + `prediction_offset`.

    The settings are explained in conf/model/dino_wm.yaml. `planning` is kept for the controller.
    """

    adjustable_settings = ("planning",)
    replaceable = {"predictor": ("predictor.", "embedders."), "decoder": ("decoder.",)}  # noqa: RUF012
    selection_metric = "loss"
    visual_mean: Tensor
    visual_spread: Tensor

    def __init__(
        self,
        spec: Spec,
        backbone: Callable[..., Backbone],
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
        open_loop_steps: int,
        lpips: str | None,
        planning: Mapping[str, Any],
        scaling: str = "standard",
        images: Mapping[str, Any] | None = None,
        random_encoder: bool = False,
    ) -> None:
        super().__init__()
        require_count("model.open_loop_steps", open_loop_steps)
        if spec.of_kind("cloud") or not spec.of_kind("image") or {VISUAL, ACTION} & set(spec.keys):
            raise PfpError(
                f"A world model observes images, and vectors with other names than {VISUAL}: set obs_mode=rgb."
            )
        self.spec, self.planning, self.open_loop_steps = spec, planning, open_loop_steps
        self._offset, self._standardize, self.needs_pixels = prediction_offset, standardize, use_decoder
        self.step_size = prediction_offset * int(spec.action_group or 1)  # Raw actions in one step of the model.
        # Every frame and action is scaled alike, wherever it stands in a window.
        one_step = replace(spec, obs_offsets=(0,), action_offsets=(0,), future_offsets=(), action_group=None)
        self.preprocessor = Preprocessor(
            replace(one_step, state_layout=None, action_layout=None), False, None, scaling, images=images
        )
        seen = self.preprocessor.output_spec
        self.backbone = backbone(replace(seen, observations=tuple(seen.of_kind("image"))), 0)
        self.backbone.require_readable(spec)
        self._cameras = sum(item.shape[0] for item in seen.of_kind("image")) if self.backbone.tokens else 1
        tokens = (self.backbone.tokens or 1) - self._cameras * self.backbone.has_class_token
        self._columns = {item.key: math.prod(item.shape) for item in spec.of_kind("vector")}
        columns, shape = (
            {**self._columns, ACTION: self.step_size * spec.action_size},
            (tokens, self.backbone.feature_size),
        )
        self.embedders = Embedders(shape, columns, join, embedding_size, embedding_sizes, repeats)
        self.predictor = (
            Predictor((len(spec.obs_offsets), *self.embedders.shape), **predictor) if use_predictor else None
        )
        self.register_buffer("visual_mean", torch.zeros(shape))
        self.register_buffer("visual_spread", torch.ones(()))

        options, self.decoder = dict(decoder), None
        self._decoder_source = options.pop("source", None) if use_decoder else None
        if use_decoder:
            sizes, own_tokens = {item.shape[2:] for item in seen.of_kind("image")}, tokens // self._cameras
            if (
                len(sizes) > 1
                or math.isqrt(own_tokens) ** 2 != own_tokens
                or self._cameras != sum(item.shape[0] for item in seen.of_kind("image"))
            ):
                raise PfpError("The decoder needs a square of tokens for each camera, and crops of one size.")
            self.decoder = PixelDecoder((own_tokens, shape[1]), sizes.pop(), **options)
        self.image_metrics = ImageMetrics(lpips)
        self._rates = self._freeze(rates)
        is_untrained = any(True for _ in self.backbone.parameters()) and not getattr(self.backbone, "_pretrained", None)
        if is_untrained and "backbone" not in self._rates and not random_encoder:
            self.lacks_weights = (
                "The encoder would stay frozen at random weights. Train it (model.rates.encoder=null), bring weights "
                "(load_path=, or backbone=dinov2), or keep it so as a baseline (model.random_encoder=true)."
            )

    def _freeze(self, rates: Mapping[str, float | None]) -> dict[str, float | None]:
        """Returns the rates of the parts that are trained. Without a predictor, nothing trains what feeds it."""
        for name, rate in rates.items():
            require_choice("A key of model.rates", name, _PARTS)
            if not (rate is None or (isinstance(rate, int | float) and rate >= 0)):
                raise PfpError(f"model.rates.{name} must be null, 0 or a learning rate, but is {rate!r}.")
        trained = {}
        for name, attribute in _PARTS.items():
            part = getattr(self, attribute)
            if part is not None and (rates.get(name) == 0 or (self.predictor is None and name != "decoder")):
                part.requires_grad_(False)
            if part is not None and any(parameter.requires_grad for parameter in part.parameters()):
                trained[attribute] = rates.get(name)
        if rates.get("encoder") and "backbone" not in trained:
            raise PfpError("model.rates.encoder needs a predictor and a trainable backbone, such as dinov2_trainable.")
        if not trained:
            raise PfpError("Nothing would be trained. Check model.rates, model.use_predictor and model.use_decoder.")
        return trained

    def train(self, mode: bool = True) -> "LatentWorldModel":
        super().train(mode)
        for name in set(_PARTS.values()) - set(self._rates):
            if (part := getattr(self, name)) is not None:
                part.eval()
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups = [
            decay_groups(getattr(self, name), **({"lr": rate} if rate else {})) for name, rate in self._rates.items()
        ]
        return [group for own in groups for group in own if group["params"]]

    @torch.no_grad()
    def prepare(self, windows: Mixture) -> None:
        self.backbone.prepare()
        _ = self.image_metrics.perceptual  # Any download is now, not at the first validation.
        self.preprocessor.fit(windows.with_spec(self.preprocessor.spec))
        if self._standardize:
            batch = frames_of(self.spread_batch(windows.with_spec(self.preprocessor.spec), _SAMPLES_FOR_STATISTICS))
            blocks = zip(*(values.split(16) for values in batch.values()), strict=True)
            visual = torch.cat([self.encode(dict(zip(batch, own, strict=True)))[VISUAL][:, 0] for own in blocks])
            self.visual_mean, self.visual_spread = (
                visual.mean(dim=0),
                (visual - visual.mean(dim=0)).std().clamp(min=1e-6),
            )
        if self.decoder is not None and self._decoder_source is not None:
            source = bundle.locate(Path(self._decoder_source).expanduser())
            description, weights = bundle.read(source)
            if description["model"]["backbone"].get("identity") != self.description["model"]["backbone"].get(
                "identity"
            ):
                raise PfpError(f"model.decoder.source={source} was trained on the features of another backbone.")
            own = {name.removeprefix("decoder."): item for name, item in weights.items() if name.startswith("decoder.")}
            bundle.assign_weights(self.decoder, own, source)

    def adapt_to(self, windows: Mixture) -> None:
        super().adapt_to(windows.with_spec(self.preprocessor.spec))

    def encode(self, frames: Mapping[str, Tensor], keys: Tensor | None = None) -> Latents:
        """Raw frames, (B, T, ...) by key, to latents. No frame's depend on a later one. (B,) `keys` augment."""
        vectors, sensors = self.preprocessor(frames, self.preprocessor.anchor(frames), keys)
        if self.backbone.reads_clips:
            visual = self.backbone(vectors[..., :0], sensors)
        else:
            singly = {key: own.flatten(0, 1)[:, None] for key, own in sensors.items()}
            visual = self.backbone(vectors.flatten(0, 1)[:, None, :0], singly)[:, 0].unflatten(0, vectors.shape[:2])
        visual = visual.reshape(*vectors.shape[:2], self._cameras, -1, visual.shape[-1])
        visual = visual[:, :, :, int(self.backbone.has_class_token) :].flatten(2, 3).float()
        columns = zip(self._columns, vectors.split(list(self._columns.values()), dim=-1), strict=False)
        embedded = {name: self.embedders.embed(name, values) for name, values in columns}
        return {VISUAL: (visual - self.visual_mean) / self.visual_spread, **embedded}

    def predict(self, latents: Latents, actions: Tensor) -> Latents:
        """T frames' latents, and the raw actions (B, steps, A) from the first of them to the last frame predicted.

        Returns what `Embedders.split` does, for the frame `prediction_offset` after each.
        """
        if self.predictor is None:
            raise PfpError("This world model has no predictor, so it cannot imagine or plan.")
        following = self.preprocessor.actions(actions).unfold(1, self.step_size, self.step_size // self._offset)
        tokens = self.embedders.join(latents, self.embedders.embed(ACTION, following.mT.flatten(2)))
        return self.embedders.split(self.predictor(tokens))

    def imagine(self, latents: Latents, actions: Tensor) -> Latents:
        """From up to `n_obs_steps` frames' latents, and raw actions (B, steps, A) that start at the first of those,
        the latents after each further `step_size` actions."""
        skip, imagined = self.step_size // self._offset, []
        history = len(self.spec.obs_offsets) if self._offset == 1 else 1  # Later frames must be as far apart.
        for end in range((latents[VISUAL].shape[1] - 1) * skip + self.step_size, actions.shape[1] + 1, self.step_size):
            start = end - self.step_size - (latents[VISUAL].shape[1] - 1) * skip
            newest = {name: own[:, -1:] for name, own in self.predict(latents, actions[:, start:end]).items()}
            imagined.append({name: own if name == VISUAL else own.mean(dim=2) for name, own in newest.items()})
            latents = {name: torch.cat([latents[name], own], dim=1)[:, -history:] for name, own in imagined[-1].items()}
        return {name: torch.cat([own[name] for own in imagined], dim=1) for name in latents}

    def decode(self, visual: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, N, D) to images (B, T, cameras, 3, height, width), and the (B,) loss of quantising."""
        assert self.decoder is not None
        tokens = (visual.detach() * self.visual_spread + self.visual_mean).unflatten(2, (self._cameras, -1))
        images, loss = self.decoder(tokens.flatten(0, 2))
        return images.unflatten(0, tokens.shape[:3]), loss.reshape(visual.shape[0], -1).mean(dim=1)

    def window(self, batch: Tensors) -> Tensors:
        """A batch's observed and future frames in one."""
        future = frames_of(batch, FUTURE_PREFIX)
        with without_autocast():  # It cannot join the cache's half precision.
            return {key: torch.cat([own, future[key]], dim=1) for key, own in frames_of(batch).items()}

    def pixels(self, batch: Tensors, frames: slice = slice(None)) -> Tensor:
        """(B, frames, cameras, 3, height, width) from 0 to 1, of a batch's window."""
        raw, keys = frames_of(batch, PIXELS_PREFIX) or self.window(batch), batch["key"] if self.training else None
        return torch.cat([own(raw[key][:, frames], keys) for key, own in self.preprocessor.images.items()], dim=2)

    def errors(self, batch: Tensors) -> tuple[Latents, Latents, Tensors]:
        """The window's latents, the predictions, and each modality's (B, T) mean squared errors."""
        window, frames = self.window(batch), len(self.spec.obs_offsets)
        latents = self.encode(window, batch["key"] if self.training else None)
        if self.predictor is None:
            return latents, {}, {}
        predicted, errors = self.predict({name: own[:, :frames] for name, own in latents.items()}, batch["action"]), {}
        for name, own in predicted.items():
            target = latents[name][:, self._offset :].detach()
            errors[name] = (own - (target if name == VISUAL else target[:, :, None])).square().mean(dim=(2, 3))
        return latents, predicted, errors

    @property
    def loss_names(self) -> list[str]:
        return [*(self.embedders.shares if self.predictor else ()), *["decoder"] * self.needs_pixels]

    def forward(self, batch: Tensors) -> Tensor:
        """(B, len(loss_names))."""
        latents, _, errors = self.errors(batch)
        return self.losses(batch, latents, errors)

    def losses(self, batch: Tensors, latents: Latents, errors: Tensors) -> Tensor:
        losses = [own.mean(dim=1) for own in errors.values()]
        if self.decoder is not None:
            newest = slice(len(self.spec.obs_offsets) - 1, len(self.spec.obs_offsets))  # Each frame is that once.
            images, quantising = self.decode(latents[VISUAL][:, newest])
            losses.append((images - self.pixels(batch, newest)).square().flatten(1).mean(dim=1) + quantising)
        return torch.stack(losses, dim=1)

    def sample_losses(self, outputs: Tensor, batch: Tensors) -> Tensors:
        weights = outputs.new_tensor([self.embedders.shares.get(name, 1.0) for name in self.loss_names])
        return {
            **dict(zip(self.loss_names, outputs.unbind(dim=1), strict=True)),
            "total": (outputs * weights).sum(dim=1),
        }

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        return validation.measure(self, batch)

    def get_metrics(self, is_train: bool = False) -> dict[str, Metric]:
        return {} if is_train else {name: mean_of(name) for name in validation.metric_names(self)}

    def review_validation(self, train: Mixture, valid: Mixture) -> Review:
        return validation.review(self, train, valid)
