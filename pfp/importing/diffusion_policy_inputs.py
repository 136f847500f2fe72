"""What a Diffusion Policy checkpoint observes and predicts, and how it normalises that."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from pfp.core import registry
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from pfp.data.infer_spec import choose_state_key
from pfp.importing.imported import Scaling
from pfp.importing.networks import Rules
from pfp.importing.source_config import SourceConfig

_RUNNER = "task.env_runner"
_CAMERA_FEATURES = 64
_KEYPOINT_VALUES = 18  # The x and y of nine points on the block. The agent's follow.
_SIZE_OF_ROBOT_SENSOR = {"eef_pos": 3, "eef_quat": 4, "gripper_qpos": 2}  # robomimic's


@dataclass(frozen=True)
class Statistics:
    """The `LinearNormalizer` in a state dict, which maps a raw value to `raw * scale + offset`."""

    tensors: Mapping[str, Tensor]
    config: SourceConfig

    def scaling(self, key: str, size: int) -> Scaling:
        scale = self._values(key, "scale", size)
        if not (scale > 0).all():
            self.config.refuse(f"its normalizer scales {key!r} by {scale.min():g}")
        return Scaling(-self._values(key, "offset", size) / scale, 1 / scale)

    def range(self, key: str, size: int) -> tuple[Tensor, Tensor]:
        return self._values(key, "input_stats.min", size), self._values(key, "input_stats.max", size)

    def _values(self, key: str, name: str, size: int) -> Tensor:
        values = self.tensors.get(f"normalizer.params_dict.{key}.{name}")
        if values is None or values.shape not in ((1,), (size,)):
            self.config.refuse(f"its normalizer has no {name} for the {size} values of {key!r}")
        return values.expand(size)


@dataclass(frozen=True)
class Inputs:
    """`settings`, `vectors` and `ranges` are as in `Imported`.

    Attributes:
        task: `pusht`, or `real` for a simulator that pfp does not have.
        order: For each of a frame's features in pfp, its place among the source's.
        rules: For the tensors of the image encoders.
    """

    task: str
    spec: Spec
    vectors: Scaling
    ranges: Mapping[str, tuple[Tensor, Tensor]]
    order: Sequence[int]
    settings: Mapping[str, Any] = field(default_factory=dict)
    rules: Rules = field(default_factory=dict)


def of_vectors(config: SourceConfig, statistics: Statistics) -> Inputs:
    """A low-dim policy reads one vector, which is split here into the columns that it was joined from."""
    size = config.count("policy.obs_dim")
    scaling = statistics.scaling("obs", size)
    low, high = statistics.range("obs", size)
    action_size = config.count("policy.action_dim")
    if config.class_name(_RUNNER) == "PushTKeypointsRunner":
        return _of_keypoints(config, scaling, low, high)

    sizes = _joined_columns(config, size)
    ends = zip(low.split([*sizes.values()]), high.split([*sizes.values()]), strict=True)
    spec = _spec(config, [Observation(key, "vector", (count,)) for key, count in sizes.items()], action_size)
    return Inputs("real", spec, scaling, dict(zip(sizes, ends, strict=True)), range(size))


def _joined_columns(config: SourceConfig, size: int) -> dict[str, int]:
    """Size robomimic's columns, of which only `object` varies by task. Any other vector stays whole, as `state`."""
    keys = [str(key) for key in config.get("task.obs_keys", [])]
    sizes = {key: _SIZE_OF_ROBOT_SENSOR.get(re.sub(r"^robot\d_", "", key), 0) for key in keys}
    rest = size - sum(sizes.values())
    if [key for key in keys if not sizes[key]] != ["object"] or rest < 1:
        return {"state": size}
    return {**sizes, "object": rest}


def _of_keypoints(config: SourceConfig, scaling: Scaling, low: Tensor, high: Tensor) -> Inputs:
    """pfp observes Push-T's state, and derives the keypoints from it inside the model."""
    config.require("policy.obs_dim", _KEYPOINT_VALUES + 2)
    config.require(f"{_RUNNER}.agent_keypoints", False, default=False)
    config.require(f"{_RUNNER}.keypoint_visible_rate", 1.0, default=1.0)
    agent_first = [_KEYPOINT_VALUES, _KEYPOINT_VALUES + 1, *range(_KEYPOINT_VALUES)]
    # The block's origin lies among its keypoints.
    block_low = low[:_KEYPOINT_VALUES].view(-1, 2).amin(dim=0)
    block_high = high[:_KEYPOINT_VALUES].view(-1, 2).amax(dim=0)
    state_low = torch.cat([low[_KEYPOINT_VALUES:], block_low, torch.zeros(1)])
    state_high = torch.cat([high[_KEYPOINT_VALUES:], block_high, torch.tensor([math.tau])])

    spec = _spec(config, [Observation("state", "vector", (len(state_low),))], config.count("policy.action_dim"))
    vectors = Scaling(scaling.mean[agent_first], scaling.spread[agent_first])
    settings = {"model.features": "pusht_keypoints"}
    return _in_pusht(config, Inputs("real", spec, vectors, {"state": (state_low, state_high)}, agent_first, settings))


def with_images(config: SourceConfig, statistics: Statistics) -> Inputs:
    """The source joins a frame's features in the order of `shape_meta`, and pfp puts the vectors first."""
    config.require("policy.obs_encoder_group_norm", True, default=False, otherwise="its encoders have BatchNorm")
    columns = [_column(config, key) for key in config.get("policy.shape_meta.obs")]
    vectors = [column for column in columns if column.kind == "vector"]
    cameras = [column for column in columns if column.kind == "image"]
    for camera in cameras:
        pixels = statistics.scaling(camera.key, 1)
        if (float(pixels.mean), float(pixels.spread)) != (0.5, 0.5):
            config.refuse(f"its normalizer does not map the pixels of {camera.key!r} onto -1 to 1")

    sizes = [_CAMERA_FEATURES if column in cameras else column.shape[0] for column in columns]
    places = {
        column: range(end - size, end) for column, size, end in zip(columns, sizes, accumulate(sizes), strict=True)
    }
    scalings = [statistics.scaling(vector.key, vector.shape[0]) for vector in vectors]
    rules: dict[str, str | None] = {}
    for index, camera in enumerate(cameras):
        encoder = rf"obs_encoder\.obs_nets\.{re.escape(camera.key)}\."
        rules[rf"{encoder}nets\."] = f"backbone.nets.{index}."
        rules[rf"{encoder}(backbone|pool)\."] = None  # The same tensors under a second name.

    is_pusht = config.class_name(_RUNNER) == "PushTImageRunner"
    named_cameras = [replace(camera, key="img") if is_pusht else camera for camera in cameras]
    observed = Inputs(
        task="real",
        spec=_spec(config, [*vectors, *named_cameras], config.counts("policy.shape_meta.action.shape")[0]),
        vectors=Scaling(
            torch.cat([torch.empty(0), *(scaling.mean for scaling in scalings)]),
            torch.cat([torch.empty(0), *(scaling.spread for scaling in scalings)]),
        ),
        ranges={vector.key: statistics.range(vector.key, vector.shape[0]) for vector in vectors},
        order=[place for column in (*vectors, *cameras) for place in places[column]],
        settings={"model.images.crop": _crop(config, cameras)},
        rules=rules,
    )
    return _in_pusht(config, observed) if is_pusht else observed


def _column(config: SourceConfig, key: str) -> Observation:
    kind = config.require(f"policy.shape_meta.obs.{key}.type", "low_dim", "rgb", default="low_dim")
    shape = config.counts(f"policy.shape_meta.obs.{key}.shape")
    if kind == "rgb" and len(shape) == 3 and shape[0] == 3:
        return Observation(key, "image", (*shape[1:], 3))
    if kind == "rgb" or len(shape) > 1:
        config.refuse(f"its {kind} observation {key!r} has the shape {shape}")
    return Observation(key, "vector", tuple(shape))


def _crop(config: SourceConfig, cameras: Sequence[Observation]) -> float:
    if "crop_shape" in config.get("policy") and config.get("policy.crop_shape", None) is None:
        return 1.0
    config.require("policy.eval_fixed_crop", True, default=False, otherwise="it crops at random when it acts")
    crop = config.counts("policy.crop_shape", [76, 76])
    margins = [(side - crop[0]) / 2 for camera in cameras for side in camera.shape[:2]]
    if crop != [crop[0]] * 2 or any(round(margin) != math.floor(margin) for margin in margins):
        config.refuse(f"its policy.crop_shape {crop} is no square, or lies a pixel off pfp's central crop")
    return crop[0]


def _spec(config: SourceConfig, observations: Sequence[Observation], action_size: int) -> Spec:
    """The source's horizon includes the actions of the earlier frames, and pfp's chunk does not."""
    earlier_frames = config.count("policy.n_obs_steps") - 1
    return Spec(
        observations=tuple(observations),
        action_key="action",
        action_size=action_size,
        obs_offsets=tuple(range(-earlier_frames, 1)),
        action_offsets=tuple(range(config.count("policy.horizon") - earlier_frames)),
        state_key=choose_state_key([column.key for column in observations if column.kind == "vector"]),
        earlier_actions=earlier_frames > 0,
    )


def _in_pusht(config: SourceConfig, observed: Inputs) -> Inputs:
    """Add what pfp's Push-T knows of the columns, and the source's rules for an episode."""
    task = registry.build("task", {"name": "pusht"})
    spec = observed.spec
    if spec.keys not in task.obs_presets.values():
        config.refuse(f"it observes {list(spec.keys)}, which Push-T does not give")
    spec = replace(
        spec,
        control_hz=task.control_hz,
        state_layout=Layout.parse(task.state_layout if spec.state_key == task.state_key else task.action_layout),
        action_layout=Layout.parse(task.action_layout),
    )
    rules = {
        "task.horizon": config.count(f"{_RUNNER}.max_steps", 200),
        "task.legacy_start": config.require(f"{_RUNNER}.legacy_test", True, False, default=False),
        "task.image_size": next((camera.shape[0] for camera in spec.of_kind("image")), None),
    }
    return replace(observed, task="pusht", spec=spec, settings={**observed.settings, **rules})
