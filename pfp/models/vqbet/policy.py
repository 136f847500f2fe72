"""VQ-BeT (Lee et al., 2024): a transformer picks an action chunk's codes, and adds an offset to their decoding."""

import logging
import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torchmetrics import MaxMetric, Metric

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.sampling.windows import Mixture
from pfp.models.metrics import CodeUsage, mean_of, mean_over_recorded, named
from pfp.models.policy import Policy, Tensors
from pfp.models.vqbet.tokenizer import ActionTokenizer, relu_mlp
from pfp.models.vqbet.transformer import BlockCausalTransformer

log = logging.getLogger(__name__)

_READ_OUT_SIZE = 256
_FIRST_STAGE_WEIGHT, _LATER_STAGE_WEIGHT = 5.0, 0.5
_FOCAL_POWER = 2
_DIFFERENCES = ("action_diff", "action_diff_tot", "action_diff_mean_res1", "action_diff_mean_res2")


class VQBeTPolicy(Policy):
    """The offsets are trained for the `recorded` chunk's codes or, as in the paper, for `sampled` ones.

    Each code has offsets of its own, which see only its share of the samples. For a chunk of more than
    `shared_offsets_past` numbers that is too little. So one head serves all codes, and is told which were chosen.
    It also reads the newest frame's own features, which the transformer is slow to pass on in such detail.
    """

    adjustable_settings = (*Policy.adjustable_settings, "temperature")

    def __init__(
        self,
        spec: Spec,
        width: int,
        layers: int,
        heads: int,
        head_width: int,
        stages: int,
        codes: int,
        latent_size: int,
        tokenizer_steps: int,
        tokenizer_batch_size: int,
        offset_weight: float,
        offset_codes: str,
        temperature: float,
        shared_offsets_past: int | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(spec, **shared)
        require_choice("model.offset_codes", offset_codes, ("recorded", "sampled"))
        for name, value in {
            "head_width": head_width,
            "tokenizer_steps": tokenizer_steps,
            "tokenizer_batch_size": tokenizer_batch_size,
        }.items():
            require_count(f"model.{name}", value)
        if not (temperature > 0 and offset_weight >= 0):
            raise PfpError(f"model.temperature ({temperature}) must be above 0, and model.offset_weight at least 0.")
        self._fitting, self._temperature = (tokenizer_steps, tokenizer_batch_size), temperature
        self._offset_weight, self._offset_codes = offset_weight, offset_codes
        (frames, *tokens, size), chunk_size = self.condition_shape, math.prod(self.chunk_shape)
        self.tokenizer = ActionTokenizer(chunk_size, stages, codes, latent_size)
        self.transformer = BlockCausalTransformer(
            (frames, math.prod(tokens), size), width, layers, heads, _READ_OUT_SIZE
        )
        self.code_head = relu_mlp(_READ_OUT_SIZE, head_width, head_width, stages * codes)
        self._shares_offsets = shared_offsets_past is not None and chunk_size > shared_offsets_past
        if self._shares_offsets:
            self.offset_head = relu_mlp(_READ_OUT_SIZE + size + stages * codes, head_width, head_width, chunk_size)
        else:
            self.offset_head = relu_mlp(_READ_OUT_SIZE, head_width, head_width, stages * codes * chunk_size)

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        """A draw for each code of each stage."""
        return tuple(self.tokenizer.codebooks.shape[:2])

    def prepare(self, windows: Mixture) -> None:
        super().prepare(windows)
        targets, recorded = (torch.cat(blocks) for blocks in zip(*self.preprocessor.targets(windows), strict=True))
        chunks = targets.flatten(1)
        self.tokenizer.fit(chunks, recorded.repeat_interleave(self.chunk_shape[1], dim=1), *self._fitting)
        codes = torch.cat([self.tokenizer.encode(block) for block in chunks.split(2**14)])
        used = ", ".join(str(len(stage.unique())) for stage in codes.T)
        log.info("The tokenizer's stages use %s of their %d codes.", used, self.noise_shape[1])

    def forward(self, batch: Tensors) -> Tensor:
        """(N, stages + 1): each stage's focal loss, and the mean absolute error of the normalised chunk."""
        features, target, keys = self.training_inputs(batch)
        logits, read_out = self._read(features["condition"])
        codes = self.tokenizer.encode(target.flatten(1))
        likelihoods = logits.log_softmax(dim=-1).gather(2, codes[..., None])[..., 0]
        if self._offset_codes == "sampled":
            codes = self._sample(logits, self.normal(keys, "codes", self.noise_shape))
        error = mean_over_recorded((self._chunk(codes, read_out) - target).abs(), batch["recorded"])
        has_action = batch["recorded"][:, :1].repeat_interleave(len(target) // len(batch["key"]), dim=0)
        focal = -((1 - likelihoods.exp()) ** _FOCAL_POWER) * likelihoods * has_action
        return torch.cat([focal, error[:, None]], dim=1)

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        logits, read_out = self._read(self.condition(features, goal))
        return self.preprocessor.restore_actions(self._chunk(self._sample(logits, noise), read_out), features["anchor"])

    def _read(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (N, stages, codes), and the (N, features) of the newest frame that `_chunk` reads."""
        tokens = condition if condition.ndim == 4 else condition[:, :, None]
        read_out = self.transformer(tokens)[:, -1]
        logits = self.code_head(read_out).float().unflatten(1, self.noise_shape)
        if self._shares_offsets:
            read_out = torch.cat([read_out, tokens[:, -1].mean(dim=1)], dim=1)
        return logits, read_out

    def _sample(self, logits: Tensor, noise: Tensor) -> Tensor:
        """The Gumbel-max trick, on normal draws."""
        uniform = (0.5 + 0.5 * torch.erf(noise / math.sqrt(2))).clamp(1e-7, 1 - 1e-7)
        return (logits / self._temperature - (-uniform.log()).log()).argmax(dim=-1)

    def _decoded(self, codes: Tensor) -> Tensor:
        """(N, stages) codes to the normalised chunks (N, H, A) that they stand for."""
        return self.tokenizer.decode(codes).float().unflatten(1, self.chunk_shape)

    def _chunk(self, codes: Tensor, read_out: Tensor) -> Tensor:
        """That, with its offsets."""
        if self._shares_offsets:
            is_chosen = codes[..., None] == torch.arange(self.noise_shape[1], device=codes.device)
            offsets = self.offset_head(torch.cat([read_out, is_chosen.flatten(1).to(read_out.dtype)], dim=1)).float()
        else:
            of_all = self.offset_head(read_out).float().unflatten(1, (*self.noise_shape, -1))
            offsets = of_all.gather(2, codes[..., None, None].expand(-1, -1, 1, of_all.shape[-1])).sum(dim=(1, 2))
        return self._decoded(codes) + offsets.unflatten(1, self.chunk_shape)

    def sample_losses(self, outputs: Tensor, batch: Tensors) -> Tensors:
        codes = _FIRST_STAGE_WEIGHT * outputs[:, 0] + _LATER_STAGE_WEIGHT * outputs[:, 1:-1].sum(dim=1)
        return {"codes": codes, "offsets": outputs[:, -1], "total": codes + self._offset_weight * outputs[:, -1]}

    @property
    def loss_names(self) -> list[str]:
        return ["codes", "offsets"]

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        features, form = self.training_inputs(batch)[0], self.preprocessor.action_form
        logits, read_out = self._read(features["condition"])
        codes = self._sample(logits, self.normal(batch["key"], "sampling", self.noise_shape))
        bare, whole = (
            form.encode(self.preprocessor.restore_actions(chunk, features["anchor"])) - form.encode(batch["action"])
            for chunk in (self._decoded(codes), self._chunk(codes, read_out))
        )
        of_chunk = mean_over_recorded(whole.square(), batch["recorded"])[:, None]
        means = whole[:, 0].square(), of_chunk, bare[:, 0].abs(), whole[:, 0].abs()
        return {
            **super().eval_forward(batch),
            **{name: values.mean(dim=1) for name, values in zip(_DIFFERENCES, means, strict=True)},
            "action_diff_max": whole[:, 0].abs().amax(dim=1),
            "code_usage": codes,
        }

    def get_metrics(self, is_train: bool = False) -> dict[str, Metric]:
        own = {name: mean_of(name) for name in _DIFFERENCES}
        others = {"action_diff_max": MaxMetric(nan_strategy="disable"), "code_usage": CodeUsage(*self.noise_shape)}
        return (
            {}
            if is_train
            else {**super().get_metrics(), **own, **{name: named(name, metric) for name, metric in others.items()}}
        )
