"""The contract that every policy keeps, and what they share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from composer.models import ComposerModel
from torch import Tensor, nn
from torchmetrics import MeanMetric, Metric

from pfp.data.windows import Mixture, frames_of
from pfp.errors import PfpError, require_choice, require_count
from pfp.nets.noise import normal
from pfp.nets.preprocessing import Preprocessor
from pfp.spec import ROLES, Spec

Tensors = dict[str, Tensor]


class _NamedMean(MeanMetric):
    """The mean of the output of `eval_forward` that has this name."""

    def __init__(self, name: str) -> None:
        super().__init__(nan_strategy="disable")
        self.name = name


class Policy(ComposerModel):
    """Raw observations in, raw actions out.

    A method supplies `forward` and `predict`. Of each predicted chunk, a controller executes `n_action_steps`.
    `loss_weights` weigh the roles in the action's layout.
    """

    description: dict[str, Any]  # What `pfp.bundle` built it from.
    adjustable_settings: ClassVar[tuple[str, ...]] = ("n_action_steps",)

    def __init__(
        self,
        spec: Spec,
        backbone: Callable[..., nn.Module],
        n_action_steps: int,
        relative: bool,
        features: Callable[..., nn.Module] | None,
        loss_weights: Mapping[str, float],
    ) -> None:
        super().__init__()
        require_count("n_action_steps", n_action_steps)
        if n_action_steps > len(spec.action_offsets):
            raise PfpError(f"n_action_steps={n_action_steps} is more than n_pred_steps={len(spec.action_offsets)}.")
        for role, weight in loss_weights.items():
            require_choice("A key of model.loss_weights", role, ROLES)
            if not isinstance(weight, int | float) or weight < 0:
                raise PfpError(f"model.loss_weights.{role} must be a number of at least 0, but is {weight!r}.")
        self.spec, self.n_action_steps = spec, n_action_steps
        self.preprocessor = Preprocessor(spec, relative, features(spec) if features else None)
        self.backbone: Any = backbone(spec, self.preprocessor.vector_size)
        self._columns: dict[str, list[int]] = {}
        for part in spec.action_parts:
            self._columns.setdefault(part.role, []).extend(part.columns)
        self._loss_weights = {role: float(loss_weights.get(role, 1.0)) for role in self._columns}

    @property
    def chunk_shape(self) -> tuple[int, int]:
        """(H, A)."""
        return len(self.spec.action_offsets), self.spec.action_size

    @property
    def condition_shape(self) -> tuple[int, int]:
        """(T, D)."""
        return len(self.spec.obs_offsets), self.backbone.feature_size

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """Of the standard normal draws that one prediction needs."""
        return self.chunk_shape

    def prepare(self, windows: Mixture) -> None:
        """Fit, to the training windows, the state that gradients do not train."""
        self.preprocessor.fit(windows)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimizer. Biases and norms' gains are not decayed."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter.ndim > 1]},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]

    def encode(self, frames: Mapping[str, Tensor]) -> Tensors:
        """Raw frames, (B, T, ...) by key, to the features that `predict` takes."""
        anchor = self.preprocessor.anchor(frames)
        return {"condition": self.backbone(*self.preprocessor(frames, anchor)), "anchor": anchor}

    @abstractmethod
    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        """Raw actions (B, H, A), as a pure function of the features and of `noise` (B, *noise_shape)."""

    @abstractmethod
    def forward(self, batch: Tensors) -> Tensor:
        """The training error (B, H, A) of each action entry. Every random draw comes from `batch["key"]`."""

    def loss(self, outputs: Tensor, batch: Tensors, *args: Any, **kwargs: Any) -> Any:
        return {name: values.mean() for name, values in self._sample_losses(outputs).items()}

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        """Each validation metric for each sample, as (B,)."""
        losses = self._sample_losses(self(batch))
        features = self.encode(frames_of(batch))
        predicted = self.predict(features, normal(batch["key"], "sampling", self.noise_shape))
        scaled, scaled_truth = (
            self.preprocessor.normalize_actions(actions, features["anchor"]) for actions in (predicted, batch["action"])
        )
        raw_errors = self._by_role((predicted - batch["action"]).square())
        return {
            "loss": losses.pop("total"),
            **{f"loss_{role}": values for role, values in losses.items()},
            "action_error": (scaled - scaled_truth).square().mean(dim=(1, 2)),
            **{f"action_mse_{role}": values for role, values in raw_errors.items()},
        }

    def get_metrics(self, is_train: bool = False) -> dict[str, Metric]:
        if is_train:  # With any, Composer would sample actions at every training step.
            return {}
        by_role = [f"{kind}_{role}" for kind in ("loss", "action_mse") for role in self._columns]
        return {name: _NamedMean(name) for name in ("loss", "action_error", *by_role)}

    def update_metric(self, batch: Tensors, outputs: Tensors, metric: Metric) -> None:
        assert isinstance(metric, _NamedMean)
        metric.update(outputs[metric.name][batch["counted"]])

    def _by_role(self, errors: Tensor) -> Tensors:
        if len(self._columns) == 1:
            return dict.fromkeys(self._columns, errors.mean(dim=(1, 2)))
        return {role: errors[..., columns].mean(dim=(1, 2)) for role, columns in self._columns.items()}

    def _sample_losses(self, errors: Tensor) -> Tensors:
        losses = self._by_role(errors.float())
        weighted = [self._loss_weights[role] * values for role, values in losses.items()]
        return {**losses, "total": torch.stack(weighted).sum(dim=0)}
