"""What the trainer asks of every model, policy or world model."""

import pfp.models.composer_import  # noqa: F401  # isort: skip  # It must come before Composer.

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from composer.models import ComposerModel
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from pfp.core.randomness import position_keys
from pfp.core.spec import Spec
from pfp.data.sampling.windows import Mixture
from pfp.nets.backbones.base import Backbone
from pfp.processing.preprocessing import Preprocessor

Tensors = dict[str, Tensor]


@dataclass
class Review:
    """What a validation shows beyond its batches' metrics. `picture` is (height, width, 3)."""

    metrics: dict[str, float] = field(default_factory=dict)
    picture: NDArray[np.uint8] | None = None


class Model(ComposerModel):
    spec: Spec
    preprocessor: Preprocessor
    backbone: Backbone
    description: dict[str, Any]  # What `pfp.runs.bundle` built it from.
    local_paths: Mapping[str, str] = {}  # What the stand-ins in that mean on this machine.
    adjustable_settings: ClassVar[tuple[str, ...]] = ()
    # What `reinitialize` may name, and how the names of its tensors begin.
    replaceable: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    selection_metric = "action_error"  # Without rollouts, its least value chooses `best/`.
    lacks_weights: str | None = None  # Why it cannot start without `load_path`.
    needs_pixels = False  # Beside cached features.
    settled: Mapping[str, Any] = {}  # What the constructor chose for keywords that were null. A bundle stores it.

    def prepare(self, windows: Mixture) -> None:
        """Fit, to the training windows, the state that gradients do not train."""
        raise NotImplementedError

    def adapt_to(self, windows: Mixture) -> None:
        """Count these windows as training data too, after `load_path`."""
        self.preprocessor.adapt_to(windows)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimizer. Biases and norms' gains are not decayed."""
        return decay_groups(self)

    def review_validation(self, train: Mixture, valid: Mixture) -> Review:
        """Called after each validation, on one rank."""
        return Review()

    def loss(self, outputs: Tensor, batch: Tensors, *args: Any, **kwargs: Any) -> Any:
        return {name: values.mean() for name, values in self.sample_losses(outputs, batch).items()}

    def sample_losses(self, outputs: Tensor, batch: Tensors) -> Tensors:
        """What `forward` returned for `batch` to each part of the loss and their `total`, as (N,)."""
        raise NotImplementedError

    def update_metric(self, batch: Tensors, outputs: Tensors, metric: Any) -> None:
        metric.update(outputs[metric.name][batch["counted"]])

    def spread_batch(self, windows: Mixture, size: int) -> Tensors:
        """Up to `size` evenly spaced windows, on the model's device."""
        indices = np.unique(((np.arange(size) + 0.37) / size * len(windows)).astype(int))
        batch, device = windows.gather(indices, position_keys(0, indices)), self.preprocessor.action_extent.device
        return {name: torch.from_numpy(values).to(device) for name, values in batch.items()}


def decay_groups(module: torch.nn.Module, **settings: Any) -> list[dict[str, Any]]:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return [
        {"params": [parameter for parameter in trained if parameter.ndim > 1], **settings},
        {"params": [parameter for parameter in trained if parameter.ndim <= 1], **settings, "weight_decay": 0.0},
    ]


def picture_of(images: Tensor) -> NDArray[np.uint8]:
    """(rows, columns, 3, height, width) from 0 to 1, laid out with a white line between them."""
    framed = torch.nn.functional.pad(images.float().clamp(0, 1), (0, 1, 0, 1), value=1.0)
    return rearrange(framed * 255, "r k c h w -> (r h) (k w) c").round().byte().cpu().numpy()
