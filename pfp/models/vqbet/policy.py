"""VQ-BeT (Lee et al., 2024): a transformer classifies an action chunk's residual-VQ codes, and adds an offset."""

import logging
import math
from functools import cached_property
from typing import Any

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torchmetrics import MaxMetric, Metric

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.sampling.windows import Mixture
from pfp.models.declaration import require_weight
from pfp.models.every_frame import chunk_of_each_frame
from pfp.models.metrics import mean_over_recorded, named
from pfp.models.model import decay_groups
from pfp.models.policy import Policy, Tensors
from pfp.models.vqbet import declaration
from pfp.models.vqbet.code_usage import CodeUsage
from pfp.models.vqbet.tokenizer import ActionTokenizer, relu_mlp
from pfp.models.vqbet.transformer import BlockCausalTransformer
from pfp.nets.labels import FeatureLabels, TensorLabels, numbered

log = logging.getLogger(__name__)

_READ_OUT_SIZE = 256
_PRIMARY_CODE_WEIGHT = 5.0
_SECONDARY_CODE_WEIGHT = 0.5
_FOCAL_GAMMA = 2
_ENCODING_BATCH_SIZE = 2**14
# The paper's code logs these names.
_ACTION_DIFF_METRICS = ("action_diff", "action_diff_tot", "action_diff_mean_res1", "action_diff_mean_res2")


class VQBeTPolicy(Policy):
    """Classifies the chunk's code in each quantiser stage, and regresses an offset from the codes' decoding.

    Each code has offsets of its own, which see only its share of the samples. For a chunk of more than
    `shared_offsets_past` numbers that is too little. There one head serves all codes, and reads the chosen ones.
    That head also reads the newest frame's features, which the transformer is slow to pass on in such detail.

    conf/model/vqbet.yaml explains the settings, and docs/methods/vqbet.md the symbols.
    """

    declare = staticmethod(declaration.declare)
    adjustable_settings = (*Policy.adjustable_settings, "temperature")
    setting_limits = (("head_width", 16384), ("tokenizer_batch_size", 65536))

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
        offset_weight: float,  # The declaration applies it.
        offset_codes: str,
        temperature: float,
        shared_offsets_past: int | None = None,
        every_frame: bool = False,  # The declaration applies it.
        offset_unit: float | None = None,
        code_head_decay: float | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(spec, **shared)
        require_choice("model.offset_codes", offset_codes, ("recorded", "sampled"))
        require_count("model.head_width", head_width)
        require_count("model.tokenizer_steps", tokenizer_steps)
        require_count("model.tokenizer_batch_size", tokenizer_batch_size)
        if not temperature > 0:
            raise PfpError(f"model.temperature must be above 0, but is {temperature}.")
        if offset_unit is not None and not require_weight("model.offset_unit", offset_unit):
            raise PfpError("model.offset_unit must be above 0, or null for normalised offsets.")
        if code_head_decay is not None:
            require_weight("model.code_head_decay", code_head_decay)
        self._offset_unit = offset_unit
        self._code_head_decay = code_head_decay
        self._stages = stages
        self._codes = codes
        self._tokenizer_steps = tokenizer_steps
        self._tokenizer_batch_size = tokenizer_batch_size
        self._temperature = temperature
        self._offset_codes = offset_codes

        frames, *tokens, feature_size = self.condition_shape
        chunk_size = math.prod(self.chunk_shape)
        self.tokenizer = ActionTokenizer(chunk_size, stages, codes, latent_size)
        input_shape = (frames, math.prod(tokens), feature_size)
        self.transformer = BlockCausalTransformer(input_shape, width, layers, heads, _READ_OUT_SIZE)
        self.code_head = relu_mlp(_READ_OUT_SIZE, head_width, head_width, stages * codes)

        self._shares_offsets = shared_offsets_past is not None and chunk_size > shared_offsets_past
        if self._shares_offsets:
            input_size = _READ_OUT_SIZE + feature_size + stages * codes
            self.offset_head = relu_mlp(input_size, head_width, head_width, chunk_size)
        else:
            self.offset_head = relu_mlp(_READ_OUT_SIZE, head_width, head_width, stages * codes * chunk_size)

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        """Noise for each logit, which `_sample` turns into Gumbel noise."""
        return self._stages, self._codes

    def parameter_groups(self) -> list[dict[str, Any]]:
        if self._code_head_decay is None:
            return super().parameter_groups()
        others = nn.ModuleList(part for part in self.children() if part is not self.code_head)
        return [
            *decay_groups(others),
            {"params": [*self.code_head.parameters()], "weight_decay": self._code_head_decay},
        ]

    def prepare(self, windows: Mixture) -> None:
        """Fit the normalisation, and then the tokenizer."""
        super().prepare(windows)
        target_blocks, mask_blocks = zip(*self.preprocessor.targets(windows), strict=True)
        chunks = _flat(torch.cat(target_blocks))
        mask = repeat(torch.cat(mask_blocks), "n horizon -> n (horizon action)", action=self.chunk_shape[1])
        if self._trains_on_padding:
            mask = torch.ones_like(mask)
        self.tokenizer.fit(chunks, mask, self._tokenizer_steps, self._tokenizer_batch_size)

        codes = torch.cat([self.tokenizer.encode(block) for block in chunks.split(_ENCODING_BATCH_SIZE)])
        used_counts = ", ".join(str(len(stage.unique())) for stage in codes.unbind(dim=1))
        log.info("The tokenizer's stages use %s of their %d codes.", used_counts, self._codes)

    def label_tensors(self, labels: TensorLabels) -> FeatureLabels:
        frame = super().label_tensors(labels)
        labels.inputs(self.transformer.first, frame.columns)
        labels.along(self.transformer, "positions", 1, frame.tokens)
        offset_inputs = numbered("read-out", _READ_OUT_SIZE)
        if self._shares_offsets:
            offset_inputs += [*frame.columns, *numbered(labels.actions, self._stages * self._codes)]
        labels.inputs(self.offset_head[0], offset_inputs)
        # A new tokenizer gives each code another meaning, though there are as many.
        for part in (self.tokenizer, self.code_head[-1], self.offset_head[-1]):
            labels.depends_on(part, labels.actions)
        return frame

    def forward(self, batch: Tensors) -> Tensors:
        """Return `_losses` of the newest frame's chunk. With `every_frame`, their means over the unpadded frames."""
        features, target, rng_keys = self.training_inputs(batch)
        if not self.spec.earlier_actions:
            noise = self.normal(rng_keys, "codes", self.noise_shape)
            logits, read_out = self._logits_and_read_out(features["condition"])
            return self._losses(logits, read_out, target, self.for_each_draw(batch["recorded"]), noise)

        chunks, action_mask = chunk_of_each_frame(batch, self.preprocessor, features["anchor"])
        frames = chunks.shape[1]
        noise = self.normal(rng_keys, "codes", (frames, *self.noise_shape))
        logits, read_out = self._logits_and_read_out(features["condition"], frames)
        losses = self._losses(logits, read_out, *(values.flatten(0, 1) for values in (chunks, action_mask, noise)))
        frame_mask = action_mask[..., 0]
        return {
            name: mean_over_recorded(rearrange(values, "(n t) -> n t", t=frames), frame_mask)
            for name, values in losses.items()
        }

    def _losses(self, logits: Tensor, read_out: Tensor, actions: Tensor, action_mask: Tensor, noise: Tensor) -> Tensors:
        """Return the (N,) terms of L = L_code + offset_weight · L_offset, for (N, H, A) `actions` a.

            focal_i  = -(1 - p_i)² log p_i      p_i = softmax(ζ_code(o))[a's code in stage i]
            L_code   = 5 focal_1 + 0.5 Σ_{i > 1} focal_i
            L_offset = mean |ψ(Σ_i e_i) + ζ_offset(o) - a|, over the steps in the (N, H) `action_mask`

        ψ is the tokenizer's frozen decoder. e_i are the code vectors of a, or with offset_codes=sampled those that
        `noise` samples. L_offset is in `offset_unit`s. The declaration holds its weight.
        """
        target_codes = self.tokenizer.encode(_flat(actions))
        log_p = logits.log_softmax(dim=-1).gather(2, target_codes[..., None])[..., 0]

        offset_codes = self._sample(logits, noise) if self._offset_codes == "sampled" else target_codes
        residual = (self._decode_with_offsets(offset_codes, read_out) - actions) * self._offset_scale
        offset_loss = mean_over_recorded(residual.abs(), action_mask)

        focal = -((1 - log_p.exp()) ** _FOCAL_GAMMA) * log_p * action_mask[:, :1]
        code_loss = _PRIMARY_CODE_WEIGHT * focal[:, 0] + _SECONDARY_CODE_WEIGHT * focal[:, 1:].sum(dim=1)
        return {"codes": code_loss, "offsets": offset_loss}

    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        logits, read_out = self._logits_and_read_out(self.condition(features, goal))
        chunk = self._decode_with_offsets(self._sample(logits, noise), read_out)
        return self.preprocessor.restore_actions(chunk, features["anchor"])

    def _logits_and_read_out(self, condition: Tensor, frames: int = 1) -> tuple[Tensor, Tensor]:
        """Return the newest `frames` frames' (N·frames, stages, codes) logits, and the offset head's input."""
        tokens = condition if condition.ndim == 4 else rearrange(condition, "n t d -> n t 1 d")
        read_out = rearrange(self.transformer(tokens)[:, -frames:], "n t d -> (n t) d")
        logits = rearrange(self.code_head(read_out).float(), "n (stage code) -> n stage code", code=self._codes)
        if self._shares_offsets:
            read_out = torch.cat([read_out, rearrange(tokens[:, -frames:].mean(dim=2), "n t d -> (n t) d")], dim=1)
        return logits, read_out

    def _sample(self, logits: Tensor, noise: Tensor) -> Tensor:
        """Sample (N, stages) codes by the Gumbel-max trick, from standard normal `noise` of the logits' shape."""
        uniform = (0.5 + 0.5 * torch.erf(noise / math.sqrt(2))).clamp(1e-7, 1 - 1e-7)
        return (logits / self._temperature - (-uniform.log()).log()).argmax(dim=-1)

    def _decode(self, codes: Tensor) -> Tensor:
        """Return ψ(Σ_i e_i): the normalised chunks (N, H, A) of (N, stages) codes."""
        return self._as_chunk(self.tokenizer.decode(codes).float())

    def _decode_with_offsets(self, codes: Tensor, read_out: Tensor) -> Tensor:
        """Decode (N, stages) codes, and add their offsets."""
        if self._shares_offsets:
            is_chosen = codes[..., None] == torch.arange(self._codes, device=codes.device)
            one_hot = rearrange(is_chosen, "n stage code -> n (stage code)").to(read_out.dtype)
            offsets = self.offset_head(torch.cat([read_out, one_hot], dim=1)).float()
        else:
            all_offsets = rearrange(
                self.offset_head(read_out).float(),
                "n (stage code value) -> n stage code value",
                stage=self._stages,
                code=self._codes,
            )
            index = repeat(codes, "n stage -> n stage 1 value", value=math.prod(self.chunk_shape))
            offsets = all_offsets.gather(2, index).sum(dim=(1, 2))
        return self._decode(codes) + self._as_chunk(offsets) / self._offset_scale

    @property
    def _offset_scale(self) -> Tensor | float:
        """How many of the offsets' units one normalised unit is, for each entry of an (H, A) chunk.

        It applies to the head's output as well as to the loss. Applied to the loss alone, it would multiply the
        gradient that the offsets send into the transformer, beside that of the codes.
        """
        return 1.0 if self._offset_unit is None else self.preprocessor.actions.scale / self._offset_unit

    def _as_chunk(self, values: Tensor) -> Tensor:
        return rearrange(values, "n (horizon action) -> n horizon action", action=self.chunk_shape[1])

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        """Add Patch Policy's metrics, in the robot's units. All but `action_diff_tot` are of the first action."""
        features, _, _ = self.training_inputs(batch)
        logits, read_out = self._logits_and_read_out(features["condition"])
        codes = self._sample(logits, self.normal(batch["key"], "sampling", self.noise_shape))
        form = self.preprocessor.action_form

        def raw_errors(chunk: Tensor) -> Tensor:
            actions = self.preprocessor.restore_actions(chunk, features["anchor"])
            return form.encode(actions) - form.encode(batch["action"])

        errors_without_offsets = raw_errors(self._decode(codes))
        errors = raw_errors(self._decode_with_offsets(codes, read_out))
        return {
            **super().eval_forward(batch),
            "action_diff": errors[:, 0].square().mean(dim=1),
            "action_diff_tot": mean_over_recorded(errors.square(), batch["recorded"]),
            "action_diff_mean_res1": errors_without_offsets[:, 0].abs().mean(dim=1),
            "action_diff_mean_res2": errors[:, 0].abs().mean(dim=1),
            "action_diff_max": errors[:, 0].abs().amax(dim=1),
            "code_usage": codes,
        }

    def metric_names(self) -> list[str]:
        return [*super().metric_names(), *_ACTION_DIFF_METRICS]

    def get_metrics(self, is_train: bool = False) -> dict[str, Metric]:
        if is_train:
            return {}
        return {
            **super().get_metrics(),
            "action_diff_max": named("action_diff_max", MaxMetric(nan_strategy="disable")),
            "code_usage": named("code_usage", CodeUsage(self._stages, self._codes)),
        }


def _flat(chunks: Tensor) -> Tensor:
    return rearrange(chunks, "n horizon action -> n (horizon action)")
