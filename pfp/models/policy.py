"""The contract that every policy keeps, and what they share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric, Metric

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.layouts import ROLES, Layout
from pfp.core.randomness import random_bits
from pfp.core.spec import Spec
from pfp.data.sampling.windows import GOAL_PREFIX, Mixture, frames_of
from pfp.models.metrics import mean_of, mean_over_recorded
from pfp.models.model import Model, Tensors
from pfp.nets.backbones.base import Backbone
from pfp.processing.preprocessing import Preprocessor
from pfp.tensors import noise

_PENALTIES = {"l2": torch.square, "l1": torch.abs}


class Policy(Model):
    """Raw observations in, raw actions out.

    A method supplies `forward` and `predict`, and passes on the keyword-only settings. Of each predicted chunk, a
    controller executes `n_action_steps`. `loss_weights` weigh the roles in the action's layout. `Preprocessor`
    explains the rest.
    """

    adjustable_settings: ClassVar[tuple[str, ...]] = ("n_action_steps",)
    # (N,) keys, a purpose and a shape to (N, *shape) draws, which a resumed run repeats.
    normal, uniform = staticmethod(noise.normal), staticmethod(noise.uniform)

    def __init__(
        self,
        spec: Spec,
        scale_rotations: bool = True,
        *,
        backbone: Callable[..., Backbone],
        n_action_steps: int,
        relative: bool = False,
        features: Callable[..., nn.Module] | None = None,
        scaling: str = "standard",
        images: Mapping[str, Any] | None = None,
        draws: int = 1,
        loss: str = "l2",
        loss_weights: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        require_count("n_action_steps", n_action_steps)
        if n_action_steps > len(spec.action_offsets):
            raise PfpError(f"n_action_steps={n_action_steps} is more than n_pred_steps={len(spec.action_offsets)}.")
        require_choice("model.loss", loss, _PENALTIES)
        self._penalty, self._loss_weights = _PENALTIES[loss], dict(loss_weights or {})
        for role, weight in self._loss_weights.items():
            require_choice("A key of model.loss_weights", role, ROLES)
            if not isinstance(weight, int | float) or weight < 0:
                raise PfpError(f"model.loss_weights.{role} must be a number of at least 0, but is {weight!r}.")
        require_count("model.draws", draws)
        self.spec, self.n_action_steps, self._draws = spec, n_action_steps, draws
        self.preprocessor = Preprocessor(
            spec, relative, features(spec) if features else None, scaling, scale_rotations, images
        )
        self.backbone = backbone(self.preprocessor.output_spec, self.preprocessor.vector_size)
        self.backbone.require_readable(spec)
        self.error_layout = self.preprocessor.action_form.inner  # Of what `forward` returns.

    @property
    def chunk_shape(self) -> tuple[int, int]:
        """Of a normalised chunk: H, and A with each absolute rotation as 6 numbers."""
        return len(self.spec.action_offsets), self.preprocessor.action_form.inner.size

    @property
    def condition_shape(self) -> tuple[int, ...]:
        """(T, D), or (T, tokens, D). Each frame of a goal adds as many features again."""
        tokens, copies = self.backbone.tokens, 1 + (self.spec.goal.frames if self.spec.goal else 0)
        return len(self.spec.obs_offsets), *([tokens] if tokens else []), copies * self.backbone.feature_size

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        """Of the standard normal draws that one prediction needs."""
        return self.chunk_shape

    def prepare(self, windows: Mixture) -> None:
        self.backbone.prepare()
        self.preprocessor.fit(windows)

    def encode(self, frames: Mapping[str, Tensor], keys: Tensor | None = None) -> Tensors:
        """Raw frames, (B, T, ...) by key, to the features that `predict` takes. In training, (B,) `keys` augment."""
        anchor = self.preprocessor.anchor(frames)
        return {"condition": self.backbone(*self.preprocessor(frames, anchor, keys)), "anchor": anchor}

    def reusable_keys(self) -> list[str]:
        """The sensors whose frames have the same features in every window."""
        # A plug-in's own code may read the raw frames.
        readers = [
            type(self).encode,
            type(self).encode_batch,
            *(type(own).forward for own in self.backbone.modules() if isinstance(own, Backbone)),
        ]
        if not all(reader.__module__.startswith("pfp.") for reader in readers):
            return []
        return [key for key in self.backbone.frame_wise_keys() if not self.preprocessor.is_anchored(key)]

    def encode_sensor(self, key: str, frames: Tensor) -> Tensor:
        """Raw (B, T, ...) frames of one of those, to what `encode` takes in their place as `encoded/<key>`."""
        return self.backbone.encode_sensor(key, self.preprocessor.sensor(key, frames, frames.new_zeros(len(frames), 1)))

    def encode_goal(
        self, goal: Mapping[str, Tensor], frames: Mapping[str, Tensor], keys: Tensor | None = None
    ) -> Tensors:
        """Raw goal frames, (B, frames, ...) by key, to the goal that `predict` takes.

        Each is encoded as if it stood still in place of those of the present `frames`, and from the present anchor.
        """
        anchor, encoded = self.preprocessor.anchor(frames), []
        for index in range(self.spec.goal.frames if self.spec.goal else 0):
            still = {key: own[:, [index] * len(self.spec.obs_offsets)] for key, own in goal.items()}
            encoded.append(self.backbone(*self.preprocessor({**frames, **still}, anchor, keys)))
        return {"condition": torch.cat(encoded, dim=-1)}

    def encode_batch(self, batch: Tensors) -> tuple[Tensors, Tensors | None]:
        """A batch's features and goal."""
        frames, keys = frames_of(batch), batch["key"] if self.training else None
        goal = self.encode_goal(frames_of(batch, GOAL_PREFIX), frames, keys) if self.spec.goal else None
        return self.encode(frames, keys), goal

    def condition(self, features: Tensors, goal: Tensors | None) -> Tensor:
        """(B, *condition_shape)."""
        return torch.cat([goal["condition"], features["condition"]], dim=-1) if goal else features["condition"]

    def training_inputs(self, batch: Tensors) -> tuple[Tensors, Tensor, Tensor]:
        """A batch's features with any goal joined in, its normalised actions (N, *chunk_shape), and (N,) keys.

        In training, each of the B samples is there `draws` times, with another key.
        """
        keys, (features, goal) = batch["key"], self.encode_batch(batch)
        features["condition"] = self.condition(features, goal)
        target = self.preprocessor.normalize_actions(batch["action"], features["anchor"])
        if self._draws == 1 or not self.training:
            return features, target, keys
        copies = {name: values.repeat_interleave(self._draws, dim=0) for name, values in features.items()}
        keys = random_bits(keys, "draws", torch.arange(self._draws, device=keys.device)).flatten()
        return copies, target.repeat_interleave(self._draws, dim=0), keys

    @abstractmethod
    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        """Raw actions (B, H, A), as a pure function of the features and of `noise` (B, *noise_shape)."""

    @abstractmethod
    def forward(self, batch: Tensors) -> Tensor:
        """Output minus target, (N, H, error_layout.size). Every random draw comes from the samples' keys."""

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        """Each validation metric for each sample, as (B,)."""
        losses = self.sample_losses(self(batch) if outputs is None else outputs, batch)
        features, goal = self.encode_batch(batch)
        predicted = self.predict(features, self.normal(batch["key"], "sampling", self.noise_shape), goal)
        scaled, scaled_truth = (
            self.preprocessor.normalize_actions(actions, features["anchor"]) for actions in (predicted, batch["action"])
        )
        form = self.preprocessor.action_form
        squares = (form.encode(predicted) - form.encode(batch["action"])).square()
        raw_errors = _by_role(squares, form.inner, batch["recorded"])
        return {
            "loss": losses.pop("total"),
            **{f"loss_{role}": values for role, values in losses.items()},
            "action_error": mean_over_recorded((scaled - scaled_truth).square(), batch["recorded"]),
            **{f"action_mse_{role}": values for role, values in raw_errors.items()},
        }

    def get_metrics(self, is_train: bool = False) -> dict[str, Metric]:
        if is_train:  # With any, Composer would sample actions at every training step.
            return {}
        parts = [
            *(f"loss_{name}" for name in self.loss_names),
            *(f"action_mse_{role}" for role in self.spec.action_parts.by_role()),
        ]
        return {name: mean_of(name) for name in ("loss", "action_error", *parts)}

    def update_metric(self, batch: Tensors, outputs: Tensors, metric: Any) -> None:
        """Each recorded action counts once in a mean, however few a window has."""
        weights = self.metric_weights(batch, metric.name) * batch["counted"]
        values = outputs[metric.name][weights > 0]
        if isinstance(metric, MeanMetric):
            metric.update(values, weights[weights > 0].float())
        else:
            metric.update(values)

    def metric_weights(self, batch: Tensors, name: str) -> Tensor:
        """(B,): how much each sample counts in the validation metric `name`."""
        return batch["recorded"].sum(dim=1)

    @property
    def loss_names(self) -> list[str]:
        return list(self.error_layout.by_role())

    def sample_losses(self, errors: Tensor, batch: Tensors) -> Tensors:
        """What `forward` returned to each of `loss_names` and their weighted `total`, as (N,). Padding is left out."""
        losses = _by_role(self._penalty(errors.float()), self.error_layout, batch["recorded"])
        weighted = [self._loss_weights.get(role, 1.0) * values for role, values in losses.items()]
        return {**losses, "total": torch.stack(weighted).sum(dim=0)}


def _by_role(values: Tensor, layout: Layout, recorded: Tensor) -> Tensors:
    """(N, H, layout.size) to each role's (N,) mean over the `recorded` (B, H) steps."""
    roles = layout.by_role()
    if len(roles) == 1:
        return dict.fromkeys(roles, mean_over_recorded(values, recorded))
    return {role: mean_over_recorded(values[..., columns], recorded) for role, columns in roles.items()}
