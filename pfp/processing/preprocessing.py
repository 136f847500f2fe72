"""Between the robot's units and the network's: rotations, derived features, the agent's frame, and normalisation."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from robomimic.utils.tensor_utils import to_tensor
from torch import Tensor, nn

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout, Part
from pfp.core.randomness import position_keys
from pfp.core.spec import Spec
from pfp.data.sampling.windows import CLOUDS_FOR_STATISTICS, ENCODED_PREFIX, Mixture, frames_of
from pfp.processing.images import ImagePipeline, ImageSettings
from pfp.processing.normalizer import Normalizer
from pfp.processing.ranges import CloudRange, Range
from pfp.processing.representation import Representation
from pfp.tensors.precision import without_autocast

log = logging.getLogger(__name__)

_MIN_INPUT_SPREAD = 1e-4
_MIN_ACTION_SPREAD = 1e-6
_WINDOWS_FOR_STATISTICS = 2**16
_VALUES_AT_ONCE = 2**21


def why_not_relative(spec: Spec) -> str | None:
    """What keeps inputs and actions from being expressed relative to the agent, if anything."""
    if not (spec.state_layout and spec.state_layout.positions):
        return "dataset.state_layout declares no position"
    if spec.action_layout is None:
        return "dataset.action_layout is not declared"
    sizes = {part.size for part in spec.state_layout.positions + spec.action_layout.positions}
    if len(sizes | ({3} if spec.of_kind("cloud") else set())) > 1:
        return "the declared positions and clouds differ in their number of axes"
    return None


class Preprocessor(nn.Module):
    """With `relative`, positions and clouds are measured from the anchor: where the agent is in the newest frame.
    Each of several arms' targets is measured from that arm.

    The axes stay the world's, and the agent's own position is kept as an input. `features` replaces the state.
    Without `scale_rotations`, an action's absolute rotations stay rotations.
    """

    state_anchor_axes: Tensor
    action_anchor_axes: Tensor
    action_extent: Tensor  # The largest normalised target in the training data.

    def __init__(
        self,
        spec: Spec,
        relative: bool,
        features: Any = None,
        scaling: str = "standard",
        scale_rotations: bool = True,
        images: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if relative and (reason := why_not_relative(spec)):
            raise PfpError(f"model.relative=true is not possible: {reason}. Declare it, or set model.relative=false.")
        self.spec, self.features, self._scale_rotations = spec, features, scale_rotations
        self.action_form = Representation(spec.action_parts)
        self.state_form = Representation(spec.state_layout) if spec.state_layout else None
        self._arms: list[Part] = []
        if relative and spec.state_layout:
            arms, observed = len(spec.action_parts.positions), spec.state_layout.positions
            self._arms = observed[: arms if 1 < arms <= len(observed) else 1]

        sizes = {item.key: math.prod(item.shape) for item in spec.of_kind("vector")}
        state = features.layout if features is not None else self.state_form.inner if self.state_form else None
        if state is not None:
            sizes[str(spec.state_key)] = state.size
        for name, layout, size, anchors in [
            ("state_anchor_axes", state, sizes.get(str(spec.state_key), 0), self._arms[:1]),
            ("action_anchor_axes", self.action_form.inner, self.action_form.inner.size, self._arms),
        ]:
            self.register_buffer(name, _anchor_axes(layout, size, len(anchors)), persistent=False)

        self.vector_size = sum(sizes.values()) + sum(arm.size for arm in self._arms[:1])
        self.vectors = Normalizer((len(spec.obs_offsets), self.vector_size), _MIN_INPUT_SPREAD, scaling)
        self.clouds = nn.ModuleList(Normalizer((3,), _MIN_INPUT_SPREAD, scaling) for _ in spec.of_kind("cloud"))
        # One scale for each predicted step: relative to the agent, near targets are much smaller than far ones.
        self.actions = Normalizer((len(spec.action_offsets), self.action_form.inner.size), _MIN_ACTION_SPREAD, scaling)

        self.image_settings = image_settings = ImageSettings.parse(images)
        if image_settings.top_down_view and not (self._arms and self._arms[0].size >= 2):
            raise PfpError("model.images.top_down_view needs the agent's x and y, and so model.relative=true.")
        self.images = {item.key: ImagePipeline(item, image_settings) for item in spec.of_kind("image")}

        self.register_buffer("action_extent", torch.zeros(()))
        self.action_range = Range(spec.action_size)
        self.range_of: dict[str, Range] = {item.key: CloudRange(item.shape[1]) for item in spec.of_kind("cloud")}
        for item in spec.of_kind("vector"):  # The state's range is in its inner layout.
            form = self.state_form if item.key == spec.state_key else None
            self.range_of[item.key] = Range(form.inner.size if form else math.prod(item.shape))
        self.input_ranges = nn.ModuleList(self.range_of.values())

    @property
    def output_spec(self) -> Spec:
        """The spec, with images in the shape that `forward` gives them."""
        shapes = {key: pipeline.shape for key, pipeline in self.images.items()}
        observations = (replace(item, shape=shapes.get(item.key, item.shape)) for item in self.spec.observations)
        return replace(self.spec, observations=tuple(observations))

    def anchor(self, frames: Mapping[str, Tensor]) -> Tensor:
        """(B, 1 + axes): a zero, which the columns that are not positions subtract, then each anchor."""
        any_frame = next(iter(frames.values()))
        zero = any_frame.new_zeros(any_frame.shape[0], 1, dtype=torch.float32)
        return torch.cat([zero, *(frames[str(self.spec.state_key)][:, -1, arm.span] for arm in self._arms)], dim=-1)

    def forward(
        self, frames: Mapping[str, Tensor], anchor: Tensor, keys: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Raw (B, T, ...) frames to the arguments of a `Backbone`. (B,) `keys` augment the images."""
        sensors = {key: own for key, own in frames.items() if key.startswith(ENCODED_PREFIX)}
        for item in (item for item in self.spec.observations if item.kind != "vector" and item.key in frames):
            if frames[item.key].dtype == torch.half:  # It holds a frozen backbone's cached tokens.
                sensors[ENCODED_PREFIX + item.key] = frames[item.key]
            else:
                sensors[item.key] = self.sensor(item.key, frames[item.key], anchor, keys)
        return self.vectors(self._joined_vectors(frames, anchor)), sensors

    def sensor(self, key: str, values: Tensor, anchor: Tensor, keys: Tensor | None = None) -> Tensor:
        if key in self.images:
            return self.images[key](values, keys, anchor[:, 1:])
        normalizer = self.clouds[[item.key for item in self.spec.of_kind("cloud")].index(key)]
        return torch.cat([normalizer(self._moved_cloud(values, anchor)), values[..., 3:]], dim=-1)

    def is_anchored(self, key: str) -> bool:
        """Whether a frame of this sensor comes out differently as the agent moves on."""
        return bool(self.image_settings.top_down_view if key in self.images else self._arms)

    def normalize_actions(self, actions: Tensor, anchor: Tensor) -> Tensor:
        """Raw (B, H, A) to normalised, in the layout `action_form.inner`."""
        return self.actions(self._moved_actions(actions, anchor))

    def restore_actions(self, normalized: Tensor, anchor: Tensor) -> Tensor:
        """The inverse of `normalize_actions`, with rotations made valid."""
        inner = self.actions.restore(normalized) + anchor[:, None, self.action_anchor_axes]
        return self.action_form.decode(inner, self.action_range)

    def fit(self, windows: Mixture) -> None:
        """Take the statistics of `windows`; of very many, or for clouds, of an evenly spaced selection."""
        for normalizer, batches, isotropic in self._normalized_values(windows):
            normalizer.fit(batches, isotropic)
        self._finish_fitting(windows)

    def adapt_to(self, windows: Mixture) -> None:
        """Count these windows as training data too. Only what they would take far out of scale is scaled anew."""
        count = sum(normalizer.adapt(*values) for normalizer, *values in self._normalized_values(windows))
        if count:
            log.info("%d inputs and targets lie far outside the loaded model's scale, and are normalised anew.", count)
        self._finish_fitting(windows)

    def _normalized_values(self, windows: Mixture) -> Iterator[tuple[Any, Any, Any]]:
        """Each normaliser, the batches that it is applied to, and whether they share one scale."""
        yield self.actions, (self._moved_actions(batch["action"], at) for batch, at in self._batches(windows)), False
        if self.vector_size:
            vectors = (self._joined_vectors(frames_of(batch), at) for batch, at in self._batches(windows))
            yield self.vectors, vectors, False
        for item, normalizer in zip(self.spec.of_kind("cloud"), self.clouds, strict=True):
            selected = self._batches(windows, [item.key])
            yield normalizer, (self._moved_cloud(frames_of(batch)[item.key], at) for batch, at in selected), True

    def _finish_fitting(self, windows: Mixture) -> None:
        for part in [] if self._scale_rotations else self.action_form.inner.rotations:
            self.actions.leave_alone(part.span)
        for block in windows.recorded(self.spec.action_key):
            self.action_range.widen(
                self.action_form.with_deltas_wrapped(torch.from_numpy(block).reshape(len(block), -1))
            )
        for item in self.spec.of_kind("cloud"):
            for block in windows.recorded(item.key, CLOUDS_FOR_STATISTICS):
                self.range_of[item.key].widen(torch.from_numpy(block))
        for item in self.spec.of_kind("vector"):
            form = self.state_form if item.key == self.spec.state_key else None
            for values in map(torch.from_numpy, windows.recorded(item.key)):
                self.range_of[item.key].widen(form.encode(values) if form else values)
        for targets, _ in self.targets(windows):
            self.action_extent = self.action_extent.maximum(targets.nan_to_num().abs().max())

    def targets(self, windows: Mixture) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of the fitted windows' normalised actions (N, H, A), and of which steps are recorded (N, H)."""
        for batch, anchor in self._batches(windows):
            yield self.normalize_actions(batch["action"], anchor), batch["recorded"]

    def _batches(self, windows: Mixture, clouds: Sequence[str] = ()) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
        """Batches with the vectors and `clouds`, and their anchors."""
        keys = [item.key for item in self.spec.of_kind("vector")]
        indices = windows.evenly_spaced(_WINDOWS_FOR_STATISTICS)
        size = max(1, min(4096, _VALUES_AT_ONCE // (self.actions.mean.numel() + self.vectors.mean.numel())))
        if clouds:
            indices, size = np.arange(0, len(windows), math.ceil(len(windows) / CLOUDS_FOR_STATISTICS)), 64
        for start in range(0, len(indices), size):
            chosen = indices[start : start + size]
            gathered = to_tensor(windows.gather(chosen, position_keys(0, chosen), only=[*keys, *clouds]))
            batch = {name: values.to(self.action_extent.device) for name, values in gathered.items()}
            yield batch, self.anchor(frames_of(batch) or {"action": batch["action"]})

    def _moved_actions(self, actions: Tensor, anchor: Tensor) -> Tensor:
        return self.action_form.encode(actions) - anchor[:, None, self.action_anchor_axes]

    def _moved_cloud(self, cloud: Tensor, anchor: Tensor) -> Tensor:
        return cloud[..., :3] - anchor[:, None, None, 1:4] if self._arms else cloud[..., :3]

    @without_autocast()
    def _joined_vectors(self, frames: Mapping[str, Tensor], anchor: Tensor) -> Tensor:
        pieces = [anchor.new_zeros(anchor.shape[0], next(iter(frames.values())).shape[1], 0)]
        for item in self.spec.of_kind("vector"):
            values = frames[item.key].reshape(*frames[item.key].shape[:2], -1)
            if item.key == self.spec.state_key:
                pieces += [values[..., arm.span] for arm in self._arms[:1]]
                if self.features is not None:
                    values = self.features(values)
                elif self.state_form is not None:
                    values = self.state_form.encode(values)
                values = values - anchor[:, None, self.state_anchor_axes]
            pieces.append(values)
        return torch.cat(pieces, dim=-1)


def _anchor_axes(layout: Layout | None, size: int, anchors: int) -> Tensor:
    """(size,): for each column, the entry of `Preprocessor.anchor` that it is measured from."""
    axes = torch.zeros(size, dtype=torch.int64)
    for index, part in enumerate(layout.positions if layout and anchors else []):
        axes[part.span] = torch.arange(1, part.size + 1) + (index * part.size if anchors > 1 else 0)
    return axes
