"""The contract that every policy keeps, and what policies share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.layouts import ROLES, Layout
from pfp.core.spec import Spec
from pfp.data.sampling.windows import FUTURE_PREFIX, GOAL_PREFIX, Mixture, frames_of
from pfp.models.declaration import require_weight
from pfp.models.labelling import label_denoiser, label_inputs
from pfp.models.metrics import mean_over_recorded
from pfp.models.model import Model, NoBackbone, Tensors
from pfp.models.realtime import ActionPrefix
from pfp.nets.backbones.base import Backbone
from pfp.nets.labels import FeatureLabels, TensorLabels, is_described_by
from pfp.processing.preprocessing import Preprocessor
from pfp.tensors.noise import bits

_LOSS_FUNCTIONS = {"l2": torch.square, "l1": torch.abs}
_PADDING_MASKS = ("recorded", "earlier_recorded", "future_recorded")


class Policy(Model):
    """Raw observations in, a chunk of raw actions out.

    A method supplies `forward` and `predict`, and passes the keyword-only settings on to this class. conf/policy.yaml
    explains them. A controller executes the first `n_action_steps` of each chunk.
    """

    adjustable_settings: ClassVar[tuple[str, ...]] = ("n_action_steps",)
    continues_chunks = False  # Whether it has `continue_chunk`, for real-time chunking.
    # Whether `encode` works when a controller passes a sensor's features in place of its frames. A subclass that
    # overrides `encode` must say so again.
    accepts_encoded_frames = True
    narrow_denoiser_advice: str | None = None  # Set if its denoiser must output noise, and is too narrow for that.
    max_delay = 0  # Training-time real-time chunking: the longest action prefix that it was conditioned on.

    def __init__(
        self,
        spec: Spec,
        scale_rotations: bool = True,
        *,
        backbone: Callable[..., Backbone] = NoBackbone,
        n_action_steps: int,
        relative: bool = False,
        features: Callable[..., nn.Module] | None = None,
        scaling: str = "standard",
        images: Mapping[str, Any] | None = None,
        language: Mapping[str, Any] | None = None,
        state_noise: float = 0.0,
        state_dropout: float = 0.0,
        draws: int = 1,
        loss: str = "l2",
        loss_weights: Mapping[str, float] | None = None,
        train_on_padding: bool = False,
    ) -> None:
        super().__init__()
        require_count("n_action_steps", n_action_steps)
        if n_action_steps > len(spec.action_offsets):
            raise PfpError(f"n_action_steps={n_action_steps} is more than n_pred_steps={len(spec.action_offsets)}.")
        require_count("model.draws", draws)
        require_choice("model.loss", loss, _LOSS_FUNCTIONS)
        for role, weight in (loss_weights or {}).items():
            require_choice("A key of model.loss_weights", role, ROLES)
            require_weight(f"model.loss_weights.{role}", weight)

        self._state_noise = require_weight("model.state_noise", state_noise)
        self._state_dropout = require_weight("model.state_dropout", state_dropout)
        has_sensors = len(spec.vectors) < len(spec.observations)
        if state_dropout >= 1 or (state_dropout and not has_sensors):
            raise PfpError(f"model.state_dropout={state_dropout} must be below 1, and needs images or clouds.")

        if spec.earlier_actions and relative:
            raise PfpError(
                "Learning the actions of each observed frame needs model.relative=false. Positions that are measured "
                "from the newest frame would tell each earlier frame where its actions led."
            )

        self.spec = spec
        self.n_action_steps = n_action_steps
        self.selection_metric = "action_error" if spec.has_actions else "loss"
        self._draws = draws
        self._loss_function = _LOSS_FUNCTIONS[loss]
        self._role_weights = dict(loss_weights or {})
        self._trains_on_padding = train_on_padding
        if train_on_padding:  # By a hook, since some methods mask their losses inside their own `forward`.
            self.register_forward_pre_hook(_unmask_inputs)

        derived_features = features(spec) if features else None
        self.preprocessor = Preprocessor(spec, relative, derived_features, scaling, scale_rotations, images, language)
        self.backbone = backbone(self.preprocessor.output_spec, self.preprocessor.vector_size)
        self.backbone.require_readable(spec)
        self.residual_layout = self.preprocessor.action_form.network_layout  # Of the residual that `forward` returns.

    @abstractmethod
    def forward(self, batch: Tensors) -> Tensor | Tensors:
        """Return the residual, output - target, as (N, H, residual_layout.size), or each declared (N,) loss.

        `regression_losses` turns a residual into the loss. All randomness must come from the samples' rng keys.
        """

    @abstractmethod
    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        """Return raw actions (B, H, A), as a pure function of `encode`'s features and of `noise` (B, *noise_shape)."""

    def continue_chunk(
        self, features: Tensors, noise: Tensor, committed: ActionPrefix, goal: Tensors | None = None
    ) -> Tensor:
        """Real-time chunking: do as `predict`, with the raw `committed` actions as the chunk's prefix."""
        raise NotImplementedError

    def normalize_prefix(self, committed: ActionPrefix, anchor: Tensor) -> ActionPrefix:
        """Normalise a raw action prefix as part of the next chunk, whose relative positions have another anchor."""
        normalized = self.preprocessor.normalize_actions(committed.actions, anchor)
        actions = torch.where(committed.is_before(committed.overlap), normalized, torch.zeros_like(normalized))
        delay = committed.delay.clamp(max=self.max_delay) if self.max_delay else committed.delay
        return ActionPrefix(actions, delay, committed.overlap)

    @property
    def chunk_shape(self) -> tuple[int, int]:
        """The shape of a normalised chunk: H, and A with each absolute rotation as 6 numbers."""
        return len(self.spec.action_offsets), self.preprocessor.action_form.network_layout.size

    @property
    def condition_shape(self) -> tuple[int, ...]:
        """(T, D), or (T, tokens, D). Each frame of a goal adds as many features again."""
        frames = len(self.spec.obs_offsets)
        goal_frames = self.spec.goal.frames if self.spec.goal else 0
        size = (1 + goal_frames) * self.backbone.feature_size
        return (frames, self.backbone.tokens, size) if self.backbone.tokens else (frames, size)

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of the standard normal noise that one prediction needs."""
        return self.chunk_shape

    def ensemble_weights(self, count: int) -> Tensor | None:
        """Return the temporal ensemble's weights for `count` overlapping chunks, newest first. None is uniform."""
        return None

    def prepare(self, windows: Mixture) -> None:
        self.load_pretrained()
        with_actions = windows.labelled()
        if with_actions:
            self.preprocessor.fit(with_actions)
        self.fit_backbone(windows)

    def adapt_to(self, windows: Mixture) -> None:
        with_actions = windows.labelled()
        if with_actions:
            self.preprocessor.adapt_to(with_actions)

    @property
    def has_unlabelled_layers(self) -> bool:
        """Whether the actions, the state or the sensors may size layers that `label_tensors` does not know."""
        return bool(self.plugins)

    def label_tensors(self, labels: TensorLabels) -> FeatureLabels:
        """Say which weights touch which inputs and outputs, for `reinitialize`. Return a frame of the condition's.

        This covers the preprocessor, the backbone and any `denoiser`. A method adds its own layers.
        """
        frame = label_inputs(labels, self.preprocessor, self.backbone)
        if isinstance(denoiser := getattr(self, "denoiser", None), nn.Module):
            label_denoiser(labels, denoiser, frame)
        return frame

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Tensors:
        """Turn raw frames, (B, T, ...) by column, into the features that `predict` takes. (B,) `rng_keys` augment.

        The anchor is where the agent is in the newest frame. Relative positions are measured from it.
        """
        anchor = self.preprocessor.anchor(frames)
        vectors, sensors = self.preprocessor(frames, anchor, rng_keys)
        return {"condition": self.backbone(self.perturbed(vectors, rng_keys), sensors), "anchor": anchor}

    def perturbed(self, vectors: Tensor, rng_keys: Tensor | None) -> Tensor:
        """Apply state noise and state dropout to normalised (B, T, size) vectors, if given (B,) `rng_keys`.

        A sample's frames share their noise, which preserves the motion between them. An instruction is left as it is.
        """
        if rng_keys is None or not (self._state_noise or self._state_dropout):
            return vectors
        state, instruction = vectors.tensor_split([self.preprocessor.state_size], dim=-1)
        if self._state_noise:
            state = state + self._state_noise * self.normal(rng_keys, "state", (1, state.shape[2]))
        if self._state_dropout:
            state = state * (self.uniform(rng_keys, "hidden state", (1, 1)) >= self._state_dropout)
        return torch.cat([state, instruction], dim=-1)

    def encode_goal(
        self, goal: Mapping[str, Tensor], frames: Mapping[str, Tensor], rng_keys: Tensor | None = None
    ) -> Tensors:
        """Turn raw goal frames, (B, frames, ...) by column, into the goal that `predict` takes."""
        return {"condition": torch.cat(self._encode_static_histories(goal, frames, rng_keys), dim=-1)}

    def encode_future(self, batch: Tensors) -> Tensor:
        """Return the backbone's features of each future frame: (N, F, D), or (N, F, tokens, D)."""
        future = frames_of(batch, FUTURE_PREFIX)
        histories = self._encode_static_histories(future, frames_of(batch), self.augmentation_keys(batch))
        return self.for_each_draw(torch.stack([features[:, -1] for features in histories], dim=1))

    def for_each_draw(self, values: Tensor) -> Tensor:
        """Turn (B, ...) values, such as a declared column, into (N, ...): one copy for each noise sample."""
        return repeat(values, "b ... -> (b draw) ...", draw=self._draws if self.training else 1)

    def _encode_static_histories(
        self, stills: Mapping[str, Tensor], frames: Mapping[str, Tensor], rng_keys: Tensor | None
    ) -> list[Tensor]:
        """Encode each frame of `stills`, repeated to fill the observation history, from the anchor of `frames`."""
        anchor = self.preprocessor.anchor(frames)
        count = next(iter(stills.values())).shape[1]
        encoded = []
        for index in range(count):
            history = {
                key: torch.stack([values[:, index]] * len(self.spec.obs_offsets), dim=1)
                for key, values in stills.items()
            }
            encoded.append(self._condition_of({**frames, **history}, anchor, rng_keys))
        return encoded

    def _condition_of(self, frames: Mapping[str, Tensor], anchor: Tensor, rng_keys: Tensor | None) -> Tensor:
        if isinstance(self.backbone, NoBackbone):
            return self.encode(frames, rng_keys)["condition"]
        vectors, sensors = self.preprocessor(frames, anchor, rng_keys)
        return self.backbone(self.perturbed(vectors, rng_keys), sensors)

    def encode_batch(self, batch: Tensors) -> tuple[Tensors, Tensors | None]:
        """Return a batch's features, and its goal if the policy has one."""
        frames = frames_of(batch)
        rng_keys = self.augmentation_keys(batch)
        goal = self.encode_goal(frames_of(batch, GOAL_PREFIX), frames, rng_keys) if self.spec.goal else None
        features = self.encode(frames, rng_keys)
        if "anchor" not in features:
            features["anchor"] = self.preprocessor.anchor(frames)
        return features, goal

    def condition(self, features: Tensors, goal: Tensors | None) -> Tensor:
        """Return the network's input, (B, *condition_shape)."""
        return torch.cat([goal["condition"], features["condition"]], dim=-1) if goal else features["condition"]

    def reusable_keys(self) -> list[str]:
        """Name the sensors whose frames have the same features in every window, so that a controller may cache them."""
        backbones = [module for module in self.backbone.modules() if isinstance(module, Backbone)]
        is_current = is_described_by(self, "accepts_encoded_frames", "encode", "encode_batch")
        if not (self.accepts_encoded_frames and is_current):
            return []
        if not all(is_described_by(backbone, "frame_wise_keys", "forward") for backbone in backbones):
            return []
        return [key for key in self.backbone.frame_wise_keys() if not self.preprocessor.is_anchored(key)]

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        """Turn raw (B, T, ...) frames of a reusable sensor into what `encode` takes as `encoded/<key>`."""
        no_anchor = frames.new_zeros(len(frames), 1)
        return self.backbone.encode_sensor(key, self.preprocessor.sensor(key, frames, no_anchor))

    def training_inputs(self, batch: Tensors) -> tuple[Tensors, Tensor, Tensor]:
        """Return a batch's features with any goal, its normalised actions (N, *chunk_shape), and (N,) rng keys.

        In training, each of the B samples is there `draws` times in a row, each time with another rng key.
        """
        features, goal = self.encode_batch(batch)
        features["condition"] = self.condition(features, goal)
        target = self.preprocessor.normalize_actions(batch["action"], features["anchor"])
        if self._draws == 1 or not self.training:
            return features, target, batch["key"]

        rng_keys = rearrange(bits(batch["key"], "draws", self._draws), "b draw -> (b draw)")
        features = {name: self.for_each_draw(values) for name, values in features.items()}
        return features, self.for_each_draw(target), rng_keys

    @property
    def loss_names(self) -> list[str]:
        return list(self.declaration.losses or self.residual_layout.by_role())

    def sample_losses(self, outputs: Any, batch: Tensors) -> Tensors:
        if self.declaration.losses or isinstance(outputs, Mapping):
            return super().sample_losses(outputs, batch)
        return self.regression_losses(outputs, batch)

    def loss(self, outputs: Any, batch: Tensors, *args: Any, **kwargs: Any) -> Any:
        return super().loss(outputs, self.with_padding_unmasked(batch), *args, **kwargs)

    def with_padding_unmasked(self, batch: Tensors) -> Tensors:
        """With `train_on_padding`, set a training batch's padding masks to all true. Validation keeps them."""
        if not (self._trains_on_padding and self.training):
            return batch
        return {**batch, **{name: torch.ones_like(batch[name]) for name in _PADDING_MASKS if name in batch}}

    def action_loss(self, errors: Tensor, batch: Tensors) -> Tensor:
        """Return the (N,) total of `regression_losses` for the residual `errors`. It is 0 for action-free samples."""
        loss = self.regression_losses(errors, batch)["total"]
        if "labelled" not in batch:
            return loss
        return loss * repeat(batch["labelled"], "b -> (b draw)", draw=len(loss) // len(batch["labelled"]))

    def regression_losses(self, residual: Tensor, batch: Tensors) -> Tensors:
        """Turn a residual (N, H, residual_layout.size) into each role's loss and their `total`, as (N,).

            L_role = mean(residual[unpadded steps, the role's columns]²)        or |residual|, with model.loss=l1
            total  = Σ_role model.loss_weights[role] · L_role

        `Model.loss` averages the total over the batch.
        """
        losses = _masked_mean_by_role(self._loss_function(residual.float()), self.residual_layout, batch["recorded"])
        weighted = [self._role_weights.get(role, 1.0) * values for role, values in losses.items()]
        return {**losses, "total": torch.stack(weighted).sum(dim=0)}

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        losses = super().eval_forward(batch, outputs)
        features, goal = self.encode_batch(batch)
        predicted = self.predict(features, self.normal(batch["key"], "sampling", self.noise_shape), goal)

        normalized = self.preprocessor.normalize_actions(predicted, features["anchor"])
        normalized_target = self.preprocessor.normalize_actions(batch["action"], features["anchor"])
        action_error = mean_over_recorded((normalized - normalized_target).square(), batch["recorded"])

        form = self.preprocessor.action_form
        squared_errors = (form.encode(predicted) - form.encode(batch["action"])).square()
        raw_errors = _masked_mean_by_role(squared_errors, form.network_layout, batch["recorded"])
        return {
            **losses,
            "action_error": action_error,
            **{f"action_mse_{role}": errors for role, errors in raw_errors.items()},
        }

    def metric_names(self) -> list[str]:
        names = [*super().metric_names(), *self._error_names]
        return [name for name in names if self.spec.has_actions or not self._needs_actions(name)]

    @property
    def _error_names(self) -> list[str]:
        return ["action_error", *(f"action_mse_{role}" for role in self.spec.action_parts.by_role())]

    def _needs_actions(self, metric: str) -> bool:
        return metric in (*self._error_names, *(f"loss_{name}" for name in self.declaration.action_losses))

    def metric_weights(self, batch: Tensors, name: str) -> Tensor:
        """Say how much each of the B samples counts in the metric `name`. Each unpadded action counts once."""
        unpadded_steps = batch["recorded"].sum(dim=1)
        if "labelled" not in batch:
            return unpadded_steps
        return unpadded_steps * batch["labelled"] if self._needs_actions(name) else torch.ones_like(unpadded_steps)


def _unmask_inputs(policy: Any, inputs: tuple[Tensors]) -> tuple[Tensors]:
    return (policy.with_padding_unmasked(inputs[0]),)


def _masked_mean_by_role(values: Tensor, layout: Layout, mask: Tensor) -> Tensors:
    """Turn (N, H, layout.size) values into each role's (N,) mean over the steps where the (B, H) `mask` is true."""
    roles = layout.by_role()
    if len(roles) == 1:
        return dict.fromkeys(roles, mean_over_recorded(values, mask))
    means = {}
    for role in roles:  # By slices, since a list of columns would be copied to the device at every step.
        columns = torch.cat([values[..., part.span] for part in layout if part.role == role], dim=-1)
        means[role] = mean_over_recorded(columns, mask)
    return means
