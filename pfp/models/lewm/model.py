"""LeWorldModel (Maes et al., 2026). An end-to-end JEPA, in which only SIGReg prevents representation collapse."""

from collections.abc import Mapping
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Spec
from pfp.models.decoder_loss import decoder_loss, require_share
from pfp.models.lewm import declaration
from pfp.models.lewm.predictor import Predictor
from pfp.models.lewm.sigreg import sigreg
from pfp.models.model import Tensors
from pfp.models.world_model import Latents, WorldModel, squared_distance
from pfp.nets.pixel_decoder import PixelDecoder
from pfp.tensors.ranks import rows_of_all_ranks

LATENT = "latent"  # The only one, (B, T, latent_size).


class LeWorldModel(WorldModel):
    """conf/model/lewm.yaml explains the settings, and docs/methods/lewm.md the symbols.

    SIGReg and the projector's BatchNorm are statistics of a batch. Both are taken over the samples of all ranks.
    """

    declare = staticmethod(declaration.declare)
    setting_limits = (("directions", 16384), ("projector_size", 16384), ("action_width", 16384))

    def __init__(
        self,
        spec: Spec,
        latent_size: int,
        projector_size: int,
        predictor: Mapping[str, Any],
        sigreg_weight: float,
        directions: int,
        use_decoder: bool,
        decoder: Mapping[str, Any],
        **shared: Any,
    ) -> None:
        super().__init__(spec, **shared)
        require_count("model.latent_size", latent_size)
        require_count("model.projector_size", projector_size)
        require_count("model.directions", directions)
        self._directions_shape = (latent_size, directions)

        self._cameras = sum(pipeline.shape[0] for pipeline in self.preprocessor.images.values())
        tokens = self.backbone.tokens or 1
        if self.backbone.has_class_token:
            tokens = self._cameras + bool(self.preprocessor.vector_size)
        self.projector = nn.Sequential(
            nn.Linear(tokens * self.backbone.feature_size, projector_size, bias=False),
            nn.BatchNorm1d(projector_size),
            nn.GELU(),
            nn.Linear(projector_size, latent_size),
        )
        window_shape = (len(spec.obs_offsets), latent_size)
        self.predictor = Predictor(window_shape, self.step_size * spec.action_size, **predictor)

        decoder_options = dict(decoder)
        self._decoder_share = require_share(decoder_options.pop("share"))
        self.decoders = self._build_decoders(latent_size, decoder_options) if use_decoder else None

    def _build_decoders(self, latent_size: int, options: Mapping[str, Any]) -> nn.ModuleList:
        image_sizes = {pipeline.shape[2:] for pipeline in self.preprocessor.images.values()}
        if len(image_sizes) != 1:
            raise PfpError("The decoder needs images, and crops of one size. Set model.use_decoder=false.")
        size = image_sizes.pop()
        return nn.ModuleList(PixelDecoder((1, latent_size), size, codes=None, **options) for _ in range(self._cameras))

    def _features(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None) -> Tensor:
        """Return (B, T, F): the backbone's vector, or its tokens joined. Of a ViT's, only the class tokens count."""
        features = super().encode(frames, rng_keys)["features"]
        if self.backbone.has_class_token:
            # Each camera's class token comes before its patches, and any token for the vectors comes last.
            image_tokens = features.shape[2] - bool(self.preprocessor.vector_size)
            features = features[:, :, :: image_tokens // self._cameras]
        return features.flatten(2)

    def _project(self, features: Tensor) -> Tensor:
        latents = self.projector(rearrange(features, "b t f -> (b t) f")).float()
        return rearrange(latents, "(b t) d -> b t d", t=features.shape[1])

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Latents:
        return {LATENT: self._project(self._features(frames, rng_keys))}

    def _predict(self, latents: Tensor, actions: Tensor) -> Tensor:
        """Predict the successor of each of (B, T, D) latents, under raw (B, T * step_size, A) actions."""
        grouped = rearrange(self.preprocessor.actions(actions), "b (t step) a -> b t (step a)", step=self.step_size)
        return self.predictor(latents, grouped)

    def predict_next(self, latents: Latents, actions: Tensor) -> Latents:
        return {LATENT: self._predict(latents[LATENT], actions)[:, -1:]}

    def forward(self, batch: Tensors) -> Tensors:
        """Return the (B,) terms of L = L_pred + λ SIGReg(Z) + L_rec. The declaration holds λ, `sigreg_weight`.

            z_t = enc_θ(o_t),  ẑ_{t+1} = pred_φ(z_{≤t}, a_{≤t})
            L_pred    = mean((ẑ - z)²), over channels and predicted frames. There is no stop-gradient.
            SIGReg(Z) = mean over frames and unit directions u of  B ∫ |mean_b exp(i s uᵀz_b) - g(s)|² g(s) ds

        `sigreg` is the last line, with g(s) = exp(-s²/2) and the B samples of all ranks. L_rec is `decoder_loss`, on
        detached z.
        """
        features = self._features(self.window(batch), self.augmentation_keys(batch))
        all_features, local_rows = rows_of_all_ranks(features)
        all_latents = self._project(all_features)
        latents = all_latents[local_rows]

        losses = {"prediction": self._prediction_errors(latents, batch["action"]).mean(dim=1)}
        losses["sigreg"] = self._sigreg(all_latents, batch).expand(len(latents))
        if self.decoders is not None:
            losses["decoder"] = decoder_loss(self, batch, latents, self._decode, self._decoder_share)
        return losses

    def _prediction_errors(self, latents: Tensor, actions: Tensor) -> Tensor:
        """Return (B, frames - 1) errors: teacher-forced from each observed frame, and then of a rollout."""
        history = len(self.spec.obs_offsets)
        context = latents[:, :history]
        predicted = self._predict(context, actions[:, : history * self.step_size])
        if self.imagined_steps > 1:
            rollout = self.imagine_after({LATENT: context}, actions, {LATENT: predicted[:, -1:]})
            predicted = torch.cat([predicted, rollout[LATENT]], dim=1)
        return squared_distance(predicted, latents[:, 1:])

    def _sigreg(self, all_latents: Tensor, batch: Tensors) -> Tensor:
        all_keys, _ = rows_of_all_ranks(batch["key"])
        if "counted" in batch:  # Validation pads a rank that has no sample left.
            are_counted = rows_of_all_ranks(batch["counted"].long())[0].bool()
            all_keys = all_keys[are_counted]
            all_latents = all_latents[are_counted]
        batch_rng_key = all_keys.min()[None]
        return sigreg(all_latents, self.normal(batch_rng_key, "directions", self._directions_shape)[0])

    def _decode(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        assert self.decoders is not None
        tokens = rearrange(latents.detach(), "b t d -> (b t) 1 d")
        images = [decoder(tokens)[0] for decoder in self.decoders]
        return rearrange(images, "cam (b t) c h w -> b t cam c h w", b=len(latents)), latents.new_zeros(len(latents))

    def draw(self, latents: Latents) -> Tensor | None:
        return None if self.decoders is None else self._decode(latents[LATENT])[0]
