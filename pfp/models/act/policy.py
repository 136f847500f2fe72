"""ACT: a conditional VAE over action chunks, whose decoder is the policy."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from einops import pack, rearrange, repeat
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Spec
from pfp.models.act import declaration
from pfp.models.act.layers import Decoder, Encoder, LayerSizes, grid_sinusoids, sinusoids
from pfp.models.labelling import vector_labels
from pfp.models.policy import Policy, Tensors
from pfp.nets.blocks import require_sizes
from pfp.nets.labels import FeatureLabels, TensorLabels


class StyleEncoder(nn.Module):
    """The CVAE encoder q_φ(z | a, ō): a Gaussian over the style variable z, given the chunk and the vectors."""

    positions: Tensor

    def __init__(
        self, sizes: LayerSizes, layers: int, vector_size: int, chunk_shape: tuple[int, int], latent_size: int
    ) -> None:
        super().__init__()
        horizon, action_size = chunk_shape
        self.summary = nn.Parameter(torch.randn(sizes.width))  # The [CLS] token.
        self.state = nn.Linear(vector_size, sizes.width) if vector_size else None
        self.actions = nn.Linear(action_size, sizes.width)
        self.encoder = Encoder(sizes, layers)
        self.head = nn.Linear(sizes.width, 2 * latent_size)
        tokens = 1 + (1 if vector_size else 0) + horizon
        self.register_buffer("positions", sinusoids(torch.arange(tokens), sizes.width), persistent=False)

    def forward(self, vectors: Tensor, chunk: Tensor, action_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, latent) mean and log-variance, for (N, size) vectors, a chunk and its (N, H) mask."""
        leading = [repeat(self.summary, "d -> n d", n=len(chunk))]
        if self.state is not None:
            leading.append(self.state(vectors).float())
        tokens, _ = pack([*leading, self.actions(chunk).float()], "n * d")
        key_mask = torch.cat([action_mask.new_ones(len(chunk), len(leading)), action_mask], dim=1)
        cls_token = self.encoder(tokens, self.positions, key_mask, read=1)[:, 0]
        mean, log_variance = self.head(cls_token).float().chunk(2, dim=-1)
        return mean, log_variance


class ACTPolicy(Policy):
    """Predicts a whole chunk in one pass. It acts with the prior's mean, z = 0, and so is deterministic.

    conf/model/act.yaml explains the settings, and docs/methods/act.md the symbols.
    """

    declare = staticmethod(declaration.declare)
    accepts_encoded_frames = True
    adjustable_settings = (*Policy.adjustable_settings, "ensemble_decay")
    cell_positions: Tensor
    setting_limits = (("encoder_layers", 256), ("decoder_layers", 256), ("style_layers", 256))

    def __init__(
        self,
        spec: Spec,
        width: int,
        heads: int,
        mlp_size: int,
        encoder_layers: int,
        decoder_layers: int,
        style_layers: int,
        latent_size: int,
        dropout: float,
        ensemble_decay: float,
        kl_weight: float,  # The declaration applies it.
        **shared: Any,
    ) -> None:
        super().__init__(spec, **shared)
        require_sizes("model", width, 1, heads)
        counts = {"encoder_layers": encoder_layers, "decoder_layers": decoder_layers, "style_layers": style_layers}
        for name, count in {**counts, "mlp_size": mlp_size, "latent_size": latent_size}.items():
            require_count(f"model.{name}", count)
        if width % 4 or not 0 <= dropout < 1:
            raise PfpError(f"model.width ({width}) must be a multiple of 4, and model.dropout ({dropout}) below 1.")
        if not abs(ensemble_decay) <= 1:
            raise PfpError(f"model.ensemble_decay must be from -1 to 1, but is {ensemble_decay}.")
        self._latent_size = latent_size
        self._ensemble_decay = ensemble_decay

        sizes = LayerSizes(width, heads, mlp_size, dropout)
        horizon, action_size = self.chunk_shape
        self.style = StyleEncoder(sizes, style_layers, self.preprocessor.vector_size, self.chunk_shape, latent_size)
        self.latent_token = nn.Linear(latent_size, width)
        *token_axes, feature_size = self.condition_shape
        are_tokens_ready = self.backbone.grids and feature_size == width
        self.observed_tokens = nn.Identity() if are_tokens_ready else nn.Linear(feature_size, width)
        self._add_positions(frames=token_axes[0], tokens_in_frame=math.prod(token_axes[1:]), width=width)
        self.encoder = Encoder(sizes, encoder_layers)
        self.decoder = Decoder(sizes, decoder_layers, horizon)
        self.action_head = nn.Linear(width, action_size)

    def _add_positions(self, frames: int, tokens_in_frame: int, width: int) -> None:
        """A feature map's cells have fixed sinusoids. The other tokens, and any earlier frames, have learned ones."""
        cells = torch.cat([torch.zeros(0, width), *(grid_sinusoids(*grid, width) for grid in self.backbone.grids)])
        self.register_buffer("cell_positions", cells, persistent=False)
        self.latent_position = nn.Parameter(torch.randn(width))
        others = tokens_in_frame - len(cells)
        self.other_positions = nn.Parameter(torch.randn(others, width)) if others else None
        self.frame_positions = nn.Parameter(torch.randn(frames, 1, width)) if frames > 1 else None

    def _positions(self) -> Tensor:
        """Return the (1 + t * token, width) positions of the latent's token and the observed ones."""
        observed = self.cell_positions
        if self.other_positions is not None:
            observed = torch.cat([observed, self.other_positions])
        if self.frame_positions is not None:
            observed = rearrange(observed + self.frame_positions, "t token d -> (t token) d")
        return torch.cat([self.latent_position[None], observed])

    def label_tensors(self, labels: TensorLabels) -> FeatureLabels:
        frame = super().label_tensors(labels)
        labels.inputs(self.style.state, vector_labels(labels, self.preprocessor))
        labels.inputs(self.observed_tokens, frame.columns)
        if self.other_positions is not None:
            labels.along(self, "other_positions", 0, frame.tokens[len(self.cell_positions) :])
        labels.along(self.decoder, "positions", 0, labels.steps(len(self.decoder.positions)))
        for layer in (self.style.actions, self.action_head):
            labels.depends_on(layer, labels.actions)
        return frame

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        return (0,)

    def ensemble_weights(self, count: int) -> Tensor:
        """Temporal ensembling: w_i ∝ exp(-m i), where m is `ensemble_decay` and i = 0 is the oldest."""
        return torch.softmax(-self._ensemble_decay * torch.arange(count).flip(0), dim=0)

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Tensors:
        anchor = self.preprocessor.anchor(frames)
        vectors, sensors = self.preprocessor(frames, anchor, rng_keys)
        vectors = self.perturbed(vectors, rng_keys)
        return {"condition": self.backbone(vectors, sensors), "anchor": anchor, "vectors": vectors[:, -1]}

    def forward(self, batch: Tensors) -> Tensors:
        """Return the (N,) terms of L = L_reconst + β L_reg, for the chunk a. The declaration holds β, `kl_weight`.

        z         = μ + sigma ε,  ε ~ N(0, I)       (μ, log sigma²) = q_φ(a, ō)
        L_reconst = mean(mask · |π_θ(o, z) - a|)    over all steps: as in the paper's code, padding counts as 0
        L_reg     = KL(q_φ ‖ N(0, I)) = Σ (μ² + sigma² - log sigma² - 1) / 2
        """
        features, actions, rng_keys = self.training_inputs(batch)
        action_mask = self.for_each_draw(batch["recorded"])
        mu, log_variance = self.style(features["vectors"], actions, action_mask)
        z = mu + (log_variance / 2).exp() * self.normal(rng_keys, "style", (self._latent_size,))

        l1 = (self._decode(features["condition"], z) - actions).abs()
        kl = (mu.square() + log_variance.exp() - log_variance - 1).sum(dim=1) / 2
        return {"actions": (l1 * action_mask[..., None]).mean(dim=(1, 2)), "kl": kl * action_mask.any(dim=1)}

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        condition = self.condition(features, goal)
        prior_mean = condition.new_zeros(condition.shape[0], self._latent_size)
        return self.preprocessor.restore_actions(self._decode(condition, prior_mean), features["anchor"])

    def _decode(self, condition: Tensor, z: Tensor) -> Tensor:
        """The CVAE decoder π_θ(o, z): from (N, *condition_shape) and (N, latent) to a normalised (N, H, A) chunk."""
        observed = self.observed_tokens(condition).flatten(1, -2)
        tokens = torch.cat([self.latent_token(z)[:, None].float(), observed.float()], dim=1)
        positions = self._positions()
        return self.action_head(self.decoder(self.encoder(tokens, positions), positions)).float()
