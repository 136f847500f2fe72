"""Between the robot's units and the network's: rotations, derived features, the agent's frame, and normalisation."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout, Part
from pfp.core.spec import Observation, Spec
from pfp.core.vocabulary import INSTRUCTION
from pfp.data.checks.lengths import with_lengths
from pfp.data.sampling.windows import CLOUDS_FOR_STATISTICS, ENCODED_PREFIX, Mixture, frames_of
from pfp.processing.depth import DepthPipeline
from pfp.processing.fitting_batches import cloud_batches, depth_batches, vector_batches
from pfp.processing.image_settings import ImageSettings
from pfp.processing.images import ImagePipeline
from pfp.processing.language import InstructionInput
from pfp.processing.normalizer import Normalizer
from pfp.processing.ranges import CloudRange, Range
from pfp.processing.representation import Representation
from pfp.processing.std_floor import StdFloor
from pfp.processing.units import unit_ratio
from pfp.tensors.precision import without_autocast

log = logging.getLogger(__name__)

_MIN_INPUT_SPREAD = 1e-4
_MIN_ACTION_SPREAD = 1e-6


def why_not_relative(spec: Spec) -> str | None:
    """Say what keeps inputs and actions from being measured from the agent, or return None if nothing does."""
    if not (spec.state_layout and spec.state_layout.positions):
        return "dataset.state_layout declares no position"
    if spec.action_layout is None:
        return "dataset.action_layout is not declared"
    for cloud in spec.observations:
        if cloud.is_in_camera_frame:
            return f"{cloud.key!r} is in its camera's frame, and dataset.extrinsics gives no pose for that"
    axis_counts = {part.size for part in spec.state_layout.positions + spec.action_layout.positions}
    if spec.of_kind("cloud"):
        axis_counts.add(3)
    if len(axis_counts) > 1:
        return "the declared positions and clouds differ in their number of axes"
    return None


@dataclass(frozen=True)
class _NormalizerData:
    """A normaliser, the batches that it is fitted to, and the other arguments of its `fit`."""

    normalizer: Normalizer
    batches: Iterator[Tensor]
    isotropic: bool = False
    least: StdFloor | None = None


class Preprocessor(nn.Module):
    """What a model does to raw observations before its backbone, and to actions on their way in and out.

    Args:
        relative: Whether positions and clouds are measured from the anchor, the agent's position in the newest frame.
            With several arms, each arm's targets are measured from that arm. The axes stay the world's, and the
            agent's position is kept as an input.
        features: A module that replaces the state with derived features, whose columns its `layout` describes.
        scaling: How each `Normalizer` scales.
        scale_rotations: If false, an action's absolute rotations are not normalised, and so stay rotations.
        images: The `model.images` config; see `ImageSettings`.
        language: The `language` config, for a spec that has one.

    Attributes:
        state_size: The columns of all vector observations together.
        vector_size: Those and any instruction's features after them, as a backbone receives them.
        action_extent: The largest magnitude of a normalised action in the training data.
        action_range: The range of the raw actions in the training data.
        range_of: By key, that of each cloud, vector and depth image. The state's range is in its inner layout.
    """

    state_anchor_axes: Tensor
    action_anchor_axes: Tensor
    action_extent: Tensor

    def __init__(
        self,
        spec: Spec,
        relative: bool,
        features: Any = None,
        scaling: str = "standard",
        scale_rotations: bool = True,
        images: Mapping[str, Any] | None = None,
        language: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.features = features
        self._scale_rotations = scale_rotations
        self._arms = _anchored_arms(spec) if relative else []
        self._vector_keys = [vector.key for vector in spec.vectors]
        self._sensor_keys = [sensor.key for sensor in spec.sensors]
        self._cloud_keys = [cloud.key for cloud in spec.of_kind("cloud")]
        self._depth_keys = [depth.key for depth in spec.of_kind("depth")]
        self.action_form = Representation(spec.action_parts)
        self.state_form = Representation(spec.state_layout) if spec.state_layout else None

        state_layout = self._encoded_state_layout()
        sizes = {vector.key: math.prod(vector.shape) for vector in spec.vectors}
        if state_layout is not None:
            sizes[str(spec.state_key)] = state_layout.size
        agent_size = self._arms[0].size if self._arms else 0
        self.state_size = agent_size + sum(sizes.values())
        self.language = InstructionInput(spec.language, **language) if spec.language and language else None
        self.vector_size = self.state_size + (self.language.size if self.language else 0)

        self._vector_layouts = []  # Of the pieces that `_joined_vectors` joins.
        self._places = {}
        for key, size in sizes.items():
            if key == spec.state_key and self._arms:
                self._vector_layouts.append(Layout.parse([f"position:{agent_size}"]))
            described = state_layout if key == spec.state_key else None
            start = sum(layout.size for layout in self._vector_layouts)
            self._places[key] = range(start, start + size)
            self._vector_layouts.append(described or Layout.unknown(size))

        action_layout = self.action_form.network_layout
        state_axes = _anchor_axes(state_layout, sizes.get(str(spec.state_key), 0), self._arms[:1])
        action_axes = _anchor_axes(action_layout, action_layout.size, self._arms)
        self.register_buffer("state_anchor_axes", state_axes, persistent=False)
        self.register_buffer("action_anchor_axes", action_axes, persistent=False)

        self.vectors = Normalizer((len(spec.obs_offsets), self.state_size), _MIN_INPUT_SPREAD, scaling)
        self.clouds = nn.ModuleList(Normalizer((3,), _MIN_INPUT_SPREAD, scaling) for _ in self._cloud_keys)
        self.depths = nn.ModuleList(Normalizer((1,), _MIN_INPUT_SPREAD) for _ in self._depth_keys)
        self.depth_pipelines = nn.ModuleList(DepthPipeline(depth) for depth in spec.of_kind("depth"))
        # One scale for each predicted step: relative to the agent, near targets are much smaller than far ones.
        self.actions = Normalizer((len(spec.action_offsets), action_layout.size), _MIN_ACTION_SPREAD, scaling)

        self.image_settings = ImageSettings.parse(images)
        if self.image_settings.top_down_view and agent_size < 2:
            raise PfpError("model.images.top_down_view needs the agent's x and y, and so model.relative=true.")
        self.images = {image.key: ImagePipeline(image, self.image_settings) for image in spec.of_kind("image")}

        self.register_buffer("action_extent", torch.zeros(()))
        self.action_range = Range(spec.action_size)
        ranged_inputs = [*spec.of_kind("cloud"), *spec.vectors, *spec.of_kind("depth")]
        self.range_of = {observation.key: self._empty_range(observation) for observation in ranged_inputs}
        self.input_ranges = nn.ModuleList(self.range_of.values())  # So that they are saved with the model.

    def _encoded_state_layout(self) -> Layout | None:
        if self.features is not None:
            return self.features.layout
        return self.state_form.network_layout if self.state_form else None

    def _empty_range(self, observation: Observation) -> Range:
        if observation.key in self._cloud_keys:
            return CloudRange(observation.shape[1])
        if observation.key in self._depth_keys:
            return Range(1)
        if observation.key == self.spec.state_key and self.state_form:
            return Range(self.state_form.network_layout.size)
        return Range(math.prod(observation.shape))

    @property
    def output_spec(self) -> Spec:
        """The spec, with pictures in the shape that `forward` gives them, and with each vector's place."""
        pipelines: dict[str, Any] = {**self.images, **dict(zip(self._depth_keys, self.depth_pipelines, strict=True))}
        observations = []
        for observation in self.spec.observations:
            shape = pipelines[observation.key].shape if observation.key in pipelines else observation.shape
            observations.append(replace(observation, shape=shape, place=self._places.get(observation.key)))
        return replace(self.spec, observations=tuple(observations))

    # Observations

    def anchor(self, frames: Mapping[str, Tensor]) -> Tensor:
        """Find what positions are measured from, in raw (b, t, ...) frames.

        Returns:
            (b, 1 + axes): a zero, and then each anchored arm's newest position. A column that is not a position
            subtracts the zero, so one indexed subtraction moves a whole state or action.
        """
        any_frames = next(iter(frames.values()))
        zero = any_frames.new_zeros(any_frames.shape[0], 1, dtype=torch.float32)
        positions = [frames[str(self.spec.state_key)][:, -1, arm.span] for arm in self._arms]
        return torch.cat([zero, *positions], dim=-1)

    def forward(
        self, frames: Mapping[str, Tensor], anchor: Tensor, rng_keys: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Turn raw frames into the `vectors` and `sensors` that a `Backbone` takes.

        Args:
            frames: (b, t, ...) by key. A sensor may be replaced by its features, under `encoded/<key>`.
            anchor: What `anchor` returned.
            rng_keys: (b,), with which the images and the instruction are augmented.
        """
        sensors = {key: features for key, features in frames.items() if key.startswith(ENCODED_PREFIX)}
        for key in self._sensor_keys:
            if key not in frames:
                continue
            holds_cached_tokens = frames[key].dtype == torch.half
            if holds_cached_tokens:
                sensors[ENCODED_PREFIX + key] = frames[key]
            else:
                sensors[key] = self.sensor(key, frames[key], anchor, rng_keys)
        vectors = self.vectors(self._joined_vectors(frames, anchor))
        if self.language is None:
            return vectors, sensors
        if INSTRUCTION not in frames:
            raise PfpError(f"This policy follows instructions, and these frames hold none as {INSTRUCTION!r}.")
        instruction = self.language(frames[INSTRUCTION], rng_keys).expand(-1, vectors.shape[1], -1)
        return torch.cat([vectors, instruction], dim=-1), sensors

    def sensor(self, key: str, frames: Tensor, anchor: Tensor, rng_keys: Tensor | None = None) -> Tensor:
        """Process the raw (b, t, ...) frames of one sensor. A cloud's colours stay as they are."""
        if key in self.images:
            return self.images[key](frames, rng_keys, agent=anchor[:, 1:])
        if key in self._depth_keys:
            index = self._depth_keys.index(key)
            return self.depth_pipelines[index](frames, self.depths[index])
        normalizer = self.clouds[self._cloud_keys.index(key)]
        points = normalizer(self._relative_points(frames, anchor))
        return torch.cat([points, frames[..., 3:]], dim=-1)

    def is_anchored(self, key: str) -> bool:
        """Tell whether one frame of this sensor comes out differently as the agent moves on."""
        if key in self.images:
            return bool(self.image_settings.top_down_view)
        return bool(self._arms) and key in self._cloud_keys

    def _relative_points(self, cloud: Tensor, anchor: Tensor) -> Tensor:
        points = cloud[..., :3]
        if not self._arms:
            return points
        return points - rearrange(anchor[:, 1:4], "b xyz -> b 1 1 xyz")

    @without_autocast()
    def _joined_vectors(self, frames: Mapping[str, Tensor], anchor: Tensor) -> Tensor:
        """Join all vector observations as (b, t, state_size), not yet normalised."""
        n_frames = next(values.shape[1] for key, values in frames.items() if not (self.language and key == INSTRUCTION))
        pieces = [anchor.new_zeros(anchor.shape[0], n_frames, 0)]  # There may be no vectors at all.
        for key in self._vector_keys:
            vector = frames[key].reshape(*frames[key].shape[:2], -1)
            if key == self.spec.state_key:
                if self._arms:
                    pieces.append(vector[..., self._arms[0].span])  # The agent's place in the world.
                vector = self._encode_state(vector) - anchor[:, None, self.state_anchor_axes]
            pieces.append(vector)
        return torch.cat(pieces, dim=-1)

    def _encode_state(self, state: Tensor) -> Tensor:
        if self.features is not None:
            return self.features(state)
        if self.state_form is not None:
            return self.state_form.encode(state)
        return state

    # Actions

    def normalize_actions(self, actions: Tensor, anchor: Tensor) -> Tensor:
        """Turn raw (b, horizon, action) chunks into normalised ones, in the layout `action_form.network_layout`."""
        return self.actions(self._relative_actions(actions, anchor))

    def restore_actions(self, normalized: Tensor, anchor: Tensor) -> Tensor:
        """Undo `normalize_actions`, and make the rotations valid."""
        absolute = self.actions.restore(normalized) + anchor[:, None, self.action_anchor_axes]
        return self.action_form.decode(absolute, self.action_range)

    def _relative_actions(self, actions: Tensor, anchor: Tensor) -> Tensor:
        return self.action_form.encode(actions) - anchor[:, None, self.action_anchor_axes]

    # Fitting

    def fit(self, windows: Mixture) -> None:
        """Fit the normalisers and the ranges to the training windows."""
        for data in self._normalizer_data(windows):
            data.normalizer.fit(data.batches, data.isotropic, data.least)
        self._finish_fitting(windows)

    def adapt_to(self, windows: Mixture) -> None:
        """Count these windows as training data too, and refit only what is far out of scale or in another unit."""
        n_refitted = 0
        renewed = []
        for sensor, ratio in self.other_units(windows):
            log.info("%r is %.3g times as large as before, so the model now takes it in that unit.", sensor.key, ratio)
            self.range_of[sensor.key].clear()
            renewed.append(self._normalizer_of(sensor))
        for data in self._normalizer_data(windows):
            if data.normalizer in renewed:
                data.normalizer.fit(data.batches, data.isotropic)
                continue
            n_refitted += data.normalizer.adapt(data.batches, data.isotropic, data.least)
        if n_refitted:
            log.info(
                "%d inputs and targets lie far outside the loaded model's scale, and are normalised anew.", n_refitted
            )
        self._finish_fitting(windows)

    def other_units(self, windows: Mixture) -> Iterator[tuple[Observation, float]]:
        """Yield each depth image or cloud that these windows hold in another unit, and how many times as large."""
        for sensor in with_lengths(self.spec):
            if ratio := unit_ratio(sensor, windows, self._normalizer_of(sensor), self.range_of[sensor.key]):
                yield sensor, ratio

    def _normalizer_of(self, sensor: Observation) -> Any:
        return dict(zip([*self._cloud_keys, *self._depth_keys], [*self.clouds, *self.depths], strict=True))[sensor.key]

    def targets(self, windows: Mixture) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the fitted windows in batches: normalised actions (b, horizon, action), and `recorded` (b, horizon)."""
        for batch in self._vector_batches(windows):
            yield self.normalize_actions(batch["action"], self._batch_anchor(batch)), batch["recorded"]

    def _normalizer_data(self, windows: Mixture) -> Iterator[_NormalizerData]:
        yield _NormalizerData(self.actions, self._actions_to_fit(windows))
        if self.state_size:
            least = StdFloor.find(self._vector_layouts, next(self._vectors_to_fit(windows)))
            yield _NormalizerData(self.vectors, self._vectors_to_fit(windows), least=least)
        for key, normalizer in zip(self._cloud_keys, self.clouds, strict=True):
            assert isinstance(normalizer, Normalizer)
            yield _NormalizerData(normalizer, self._points_to_fit(windows, key), isotropic=True)
        for key, normalizer in zip(self._depth_keys, self.depths, strict=True):
            assert isinstance(normalizer, Normalizer)
            yield _NormalizerData(normalizer, depth_batches(windows, key))

    def _actions_to_fit(self, windows: Mixture) -> Iterator[Tensor]:
        for batch in self._vector_batches(windows):
            yield self._relative_actions(batch["action"], self._batch_anchor(batch))

    def _vectors_to_fit(self, windows: Mixture) -> Iterator[Tensor]:
        for batch in self._vector_batches(windows):
            yield self._joined_vectors(frames_of(batch), self._batch_anchor(batch))

    def _points_to_fit(self, windows: Mixture, key: str) -> Iterator[Tensor]:
        for batch in cloud_batches(windows, [*self._vector_keys, key], self.action_extent.device):
            yield self._relative_points(frames_of(batch)[key], self._batch_anchor(batch))

    def _vector_batches(self, windows: Mixture) -> Iterator[dict[str, Tensor]]:
        numbers_in_window = self.actions.mean.numel() + self.vectors.mean.numel()
        return vector_batches(windows, self._vector_keys, numbers_in_window, self.action_extent.device)

    def _batch_anchor(self, batch: dict[str, Tensor]) -> Tensor:
        # Without vectors a batch has no frames, and its actions give the anchor's batch size and device.
        return self.anchor(frames_of(batch) or {"action": batch["action"]})

    def _finish_fitting(self, windows: Mixture) -> None:
        if not self._scale_rotations:
            for part in self.action_form.network_layout.rotations:
                self.actions.leave_alone(part.span)
        self._widen_ranges(windows)
        for targets, _ in self.targets(windows):
            self.action_extent = self.action_extent.maximum(targets.nan_to_num().abs().max())

    def _widen_ranges(self, windows: Mixture) -> None:
        for block in windows.iter_rows(self.spec.action_key):
            actions = torch.from_numpy(block).reshape(len(block), -1)
            self.action_range.widen(self.action_form.with_deltas_wrapped(actions))
        for key in self._cloud_keys:
            for block in windows.iter_rows(key, CLOUDS_FOR_STATISTICS):
                self.range_of[key].widen(torch.from_numpy(block))
        for key in self._depth_keys:
            for readings in depth_batches(windows, key):
                self.range_of[key].widen(readings)
        for key in self._vector_keys:
            for block in windows.iter_rows(key):
                vectors = torch.from_numpy(block)
                if key == self.spec.state_key and self.state_form:
                    vectors = self.state_form.encode(vectors)
                self.range_of[key].widen(vectors)


def _anchored_arms(spec: Spec) -> list[Part]:
    """Choose the state's positions that serve as anchors: one for each arm that acts, or else only the agent's."""
    reason = why_not_relative(spec)
    if reason:
        raise PfpError(f"model.relative=true is not possible: {reason}. Declare it, or set model.relative=false.")
    assert spec.state_layout is not None
    observed_positions = spec.state_layout.positions
    n_arms = len(spec.action_parts.positions)
    if 1 < n_arms <= len(observed_positions):
        return observed_positions[:n_arms]
    return observed_positions[:1]


def _anchor_axes(layout: Layout | None, size: int, arms: list[Part]) -> Tensor:
    """Index, for each of a layout's `size` columns, the entry of `Preprocessor.anchor` that it is measured from."""
    axes = torch.zeros(size, dtype=torch.int64)
    if layout is None or not arms:
        return axes
    for index, position in enumerate(layout.positions):
        arm = index if len(arms) > 1 else 0
        first_axis = 1 + arm * position.size
        axes[position.span] = torch.arange(first_axis, first_axis + position.size)
    return axes
