"""What the trainer asks of every model, be it a policy or a world model."""

import pfp.models.composer_import  # noqa: F401  # isort: skip  # It must come before Composer.

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from composer.models import ComposerModel
from einops import rearrange, repeat
from numpy.typing import NDArray
from torch import Tensor
from torchmetrics import MeanMetric, Metric

from pfp.core.errors import PfpError
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Spec
from pfp.core.vocabulary import INSTRUCTION, from_bytes
from pfp.data.sampling.windows import FUTURE_PREFIX, OBS_PREFIX, PIXELS_PREFIX, Mixture, frames_of
from pfp.models.declaration import Declaration, ask
from pfp.models.metrics import mean_of, mean_over_recorded
from pfp.nets.backbones.base import Backbone
from pfp.nets.frozen_weights import Frozen
from pfp.processing.preprocessing import Preprocessor
from pfp.runs.description import DescribedModule
from pfp.tensors import noise
from pfp.tensors.precision import without_autocast

Tensors = dict[str, Tensor]

_BACKBONE_FIT_WINDOWS = 1024
_BACKBONE_FIT_BATCH_SIZE = 32
_GRID_OFFSET = 0.37  # Keeps evenly spaced windows from all falling on the first steps of equally long episodes.


@dataclass
class ValidationReport:
    """What a validation shows beyond the metrics of its batches. `picture` is (height, width, 3)."""

    metrics: dict[str, float] = field(default_factory=dict)
    picture: NDArray[np.uint8] | None = None


class NoBackbone(Backbone):
    """The placeholder backbone of a model that declares `encodes_frames`."""

    def __init__(self, spec: Spec, vector_size: int) -> None:
        super().__init__()

    def require_readable(self, spec: Spec) -> None:
        """The model's own `encode` decides what it can read."""

    def forward(self, vectors: Tensor, sensors: Mapping[str, Tensor]) -> Tensor:
        raise PfpError("A model that declares encodes_frames=True has no backbone, and so must override `encode`.")


class Model(ComposerModel, DescribedModule):
    """The base of `Policy` and `WorldModel`. A method subclasses one of those.

    Attributes:
        adjustable_settings: The constructor's keywords that may change after training.
        setting_limits: Pairs of a setting's last word and its greatest value, beside those of `pfp.core.limits`.
        resolved_settings: The values that the constructor resolved null keywords to. A bundle stores them.
        selection_metric: The validation metric whose minimum chooses `best/` when there are no rollouts.
        lacks_weights: Why it cannot start without `load_path`, if so.
        why_not_traceable, why_not_delayed: Why it has no ONNX export, and why it cannot run with inference delay.
    """

    spec: Spec
    preprocessor: Preprocessor
    backbone: Backbone
    adjustable_settings: ClassVar[tuple[str, ...]] = ()
    setting_limits: ClassVar[tuple[tuple[str, int], ...]] = ()
    resolved_settings: Mapping[str, Any] = {}
    selection_metric = "loss"
    lacks_weights: str | None = None
    why_not_traceable: str | None = None
    why_not_delayed: str | None = None

    # (N,) rng keys, a purpose and a shape to (N, *shape) random samples, which a resumed run repeats.
    normal = staticmethod(noise.normal)
    uniform = staticmethod(noise.uniform)
    mean_over_recorded = staticmethod(mean_over_recorded)

    @staticmethod
    def declare(settings: Mapping[str, Any]) -> Declaration:
        """Say what a model with these `model.*` settings needs, and what it can do."""
        return Declaration()

    @cached_property
    def declaration(self) -> Declaration:
        return ask(self.declare, self.description["model"])

    @property
    def plugins(self) -> list[str]:
        """The plug-ins whose code runs inside it, such as `backbone/mine`."""
        return [name for name in self.description["plugins"] if not name.startswith(("task/", "planner/"))]

    def iterated_networks(self) -> list[torch.nn.Module]:
        """List the networks that one prediction calls many times. Rollouts on a GPU replay them as CUDA graphs."""
        return []

    def prepare(self, windows: Mixture) -> None:
        """Fit normalisation and other buffers to the training windows. It is called for a new run only."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        """Read a new run's pretrained weights: the backbone's, and those of each `Frozen` part."""
        self.backbone.prepare()
        for part in self.modules():
            if isinstance(part, Frozen):
                part.pin()

    def adapt_to(self, windows: Mixture) -> None:
        """Extend the normalisation and the ranges to the fine-tuning data, after `load_path`."""
        raise NotImplementedError

    def as_world_model(self) -> Any:
        """Return the `WorldModel` that planners and rankers use. A policy that predicts frames may have one."""
        raise PfpError(f"A {type(self).__name__} is no world model, and so can neither plan nor rank.")

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimizer's groups."""
        return decay_groups(self)

    def schedule(self, total_steps: int) -> Callable[[int], float]:
        """Return the learning rate's factor by step, for `lr_scheduler.name=model`."""
        raise PfpError(
            f"lr_scheduler.name=model needs a schedule of the model's own, and a {type(self).__name__} has none."
        )

    def adopted(self, weights: Tensors) -> Tensors:
        """Return the `weights` of the model at `load_path`, under the names of this one's tensors."""
        return weights

    @property
    def loss_names(self) -> list[str]:
        return list(self.declaration.losses)

    def sample_losses(self, outputs: Any, batch: Tensors) -> Tensors:
        """Turn what `forward` returned into each of `loss_names` and their weighted `total`, as (N,)."""
        weights = self.declaration.losses
        if not isinstance(outputs, Mapping) or set(outputs) != set(weights):
            returned = list(outputs) if isinstance(outputs, Mapping) else f"a {type(outputs).__name__}"
            raise PfpError(
                f"{type(self).__name__} declares the losses {list(weights)}, but its forward returns {returned}. "
                "Its `declare` must return a Declaration with a weight for each."
            )
        for name, values in outputs.items():
            if values.ndim != 1:
                raise PfpError(f"The loss {name!r} must have one value a sample, but has shape {tuple(values.shape)}.")
        weighted = [weight * outputs[name] for name, weight in weights.items()]
        return {**outputs, "total": torch.stack(weighted).sum(dim=0)}

    def loss(self, outputs: Any, batch: Tensors, *args: Any, **kwargs: Any) -> Any:
        """Average each of `sample_losses` over the batch, with any `dataset.sample_weight`. Composer trains `total`."""
        losses = self.sample_losses(outputs, batch)
        if "weight" in batch:
            weights = repeat(batch["weight"], "b -> (b draw)", draw=len(losses["total"]) // len(batch["weight"]))
            losses = {name: values * weights for name, values in losses.items()}
        return {name: values.mean() for name, values in losses.items()}

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        """Return each validation metric of each sample, as (B,)."""
        losses = self.sample_losses(self(batch) if outputs is None else outputs, batch)
        total = losses.pop("total")
        return {"loss": total, **{f"loss_{name}": values for name, values in losses.items()}}

    def metric_names(self) -> list[str]:
        """Name the outputs of `eval_forward` whose means are logged."""
        return ["loss", *(f"loss_{name}" for name in self.loss_names)]

    def get_metrics(self, is_train: bool = False) -> dict[str, Metric]:
        if is_train:  # With any metric, Composer would call `eval_forward` at every training step.
            return {}
        return {name: mean_of(name) for name in self.metric_names()}

    def update_metric(self, batch: Tensors, outputs: Tensors, metric: Any) -> None:
        weights = self.metric_weights(batch, metric.name) * batch["counted"] * batch.get("weight", 1)
        values = outputs[metric.name][weights > 0]
        if isinstance(metric, MeanMetric):
            metric.update(values, weights[weights > 0].float())
        else:
            metric.update(values)

    def metric_weights(self, batch: Tensors, name: str) -> Tensor:
        """Say how much each of the B samples counts in the metric `name`, beside any sample weight."""
        return torch.ones_like(batch["key"])

    @staticmethod
    def texts(frames: Mapping[str, Tensor]) -> list[str]:
        """Return the B instructions in a batch, or in the frames that `encode` gets. Declare `reads_text` for it."""
        vectors = frames.get(INSTRUCTION, frames.get(OBS_PREFIX + INSTRUCTION))
        if vectors is None:
            raise PfpError("These frames hold no instruction. A model that reads them declares reads_text=True.")
        return from_bytes(vectors[:, 0].cpu().numpy())

    def validation_report(self, train: Mixture, valid: Mixture) -> ValidationReport:
        """Return further metrics, or a picture, after each validation. It runs on one rank."""
        return ValidationReport()

    def augmentation_keys(self, batch: Tensors) -> Tensor | None:
        """Return the (B,) rng keys that crop and jitter a batch's images in training, and None outside it."""
        return batch["key"] if self.training else None

    def window(self, batch: Tensors) -> Tensors:
        """Join a batch's observed and future raw frames, to (B, T + F, ...) by column."""
        observed = frames_of(batch)
        future = frames_of(batch, FUTURE_PREFIX)
        with without_autocast():  # Autocast cannot join the half precision of cached features.
            return {key: torch.cat([observed[key], frames], dim=1) for key, frames in future.items()}

    def pixels(self, batch: Tensors, frames: slice = slice(None)) -> Tensor:
        """Return some `frames` of the window as images, (B, frames, cameras, 3, height, width) from 0 to 1.

        They are cropped and jittered like the observed ones. With cached features, declare `needs_pixels`.
        """
        raw = frames_of(batch, PIXELS_PREFIX) or self.window(batch)
        agent_position = self.preprocessor.anchor(frames_of(batch))[:, 1:]
        images = [
            pipeline(raw[key][:, frames], self.augmentation_keys(batch), agent_position)
            for key, pipeline in self.preprocessor.images.items()
        ]
        return torch.cat(images, dim=2)

    def evenly_spaced_batch(self, windows: Mixture, size: int) -> Tensors:
        """Gather up to `size` evenly spaced windows, on the model's device."""
        return next(self.evenly_spaced_batches(windows, size, size))

    def evenly_spaced_batches(self, windows: Mixture, count: int, size: int) -> Iterator[Tensors]:
        """Gather up to `count` of them, in batches of `size`."""
        positions = (np.arange(count) + _GRID_OFFSET) / count * len(windows)
        indices = np.unique(positions.astype(int))
        for start in range(0, len(indices), size):
            yield self._gather(windows, indices[start : start + size])

    @torch.no_grad()
    def fit_backbone(self, windows: Mixture) -> None:
        """Fit the backbone's statistics to evenly spaced windows. They are gathered only if it reads them."""

        def samples() -> Iterator[Tensors]:
            indices = windows.evenly_spaced(_BACKBONE_FIT_WINDOWS)
            for start in range(0, len(indices), _BACKBONE_FIT_BATCH_SIZE):
                frames = frames_of(self._gather(windows, indices[start : start + _BACKBONE_FIT_BATCH_SIZE]))
                _, sensors = self.preprocessor(frames, self.preprocessor.anchor(frames))
                yield sensors

        clouds = zip(self.spec.of_kind("cloud"), self.preprocessor.clouds, strict=True)
        origins = {cloud.key: scaling(torch.zeros_like(scaling.get_buffer("mean"))) for cloud, scaling in clouds}
        if any(map(self.preprocessor.is_anchored, origins)):
            self.backbone.locate_agent(origins)
        self.backbone.fit(samples())

    def _gather(self, windows: Mixture, indices: NDArray) -> Tensors:
        batch = windows.gather(indices, rng_keys_at(0, indices))
        device = self.preprocessor.action_extent.device
        return {name: torch.from_numpy(values).to(device) for name, values in batch.items()}


def decay_groups(module: torch.nn.Module, **settings: Any) -> list[dict[str, Any]]:
    """Return two optimizer groups with these `settings`: the weights, and the biases and gains, which do not decay."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    weights = [parameter for parameter in trained if parameter.ndim > 1]
    biases_and_gains = [parameter for parameter in trained if parameter.ndim <= 1]
    return [{"params": weights, **settings}, {"params": biases_and_gains, **settings, "weight_decay": 0.0}]


def split_batch(batch: Mapping[str, Tensor], size: int) -> list[Tensors]:
    """Cut a batch into batches of at most `size` samples."""
    count = len(next(iter(batch.values())))
    return [{name: values[start : start + size] for name, values in batch.items()} for start in range(0, count, size)]


def image_grid(images: Tensor) -> NDArray[np.uint8]:
    """Lay out (rows, columns, 3, height, width) images from 0 to 1, with a white line between them."""
    padded = torch.nn.functional.pad(images.float().clamp(0, 1), (0, 1, 0, 1), value=1.0)
    grid = rearrange(padded * 255, "row column c h w -> (row h) (column w) c")
    return grid.round().byte().cpu().numpy()
