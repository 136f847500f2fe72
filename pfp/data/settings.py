"""How datasets become samples. The keys' meanings are in conf/data.yaml."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.data.corrections import CorrectionSettings

_READING_KEYS = (
    "columns",
    "filter_key",
    "valid_filter_key",
    "flip_images",
    "libero_upside_down",
    "allow_missing_chunks",
    "trust_meta",
)


@dataclass
class MotionSettings:
    """The `dataset.rigid_motion.*` keys: standard deviations, in the positions' unit and in radians."""

    translation: float = 0.0
    rotation: float = 0.0
    axes: str = "xyz"

    def __post_init__(self) -> None:
        require_choice("dataset.rigid_motion.axes", self.axes, ("xyz", "z"))
        if self.translation < 0 or self.rotation < 0:
            raise PfpError("dataset.rigid_motion.translation and .rotation are standard deviations, so at least 0.")


@dataclass
class DatasetSettings:
    """The `dataset.*` keys: how a dataset is read, checked, split and cut into windows."""

    columns: dict[str, Any] = field(default_factory=dict)
    kinds: dict[str, Any] = field(default_factory=dict)
    intrinsics: dict[str, Any] = field(default_factory=dict)
    extrinsics: dict[str, Any] = field(default_factory=dict)
    depth_scale: dict[str, Any] = field(default_factory=dict)
    depth_size: int = 128
    episodes: Any = None  # `EpisodeChoice` checks these two.
    exclude_episodes: Any = None
    failures: str = "skip"
    corrections: CorrectionSettings = field(default_factory=CorrectionSettings)
    ignore_instructions: bool = False
    mix_by_position: bool = False
    filter_key: str | None = None
    valid_filter_key: str | None = None
    flip_images: bool | None = None
    libero_upside_down: bool = True
    allow_missing_chunks: bool = False
    trust_meta: bool = False
    cache: bool = True
    compress: bool | None = None
    weights: list[float] | None = None
    sample_weight: str | None = None
    subs_factor: int = 1
    action_offset: int | None = None
    future_states: bool = False
    frameskip: int = 1
    window_stride: int = 1
    n_points: int = 256
    point_sampler: str = "random"
    voxel_size: float = 0.01
    use_pc_color: bool = False
    crop_box: list[float] | None = None
    rigid_motion: MotionSettings = field(default_factory=MotionSettings)
    train_fraction: float = 0.9
    split_seed: int = 0
    group_by: str | None = None
    max_episodes: int | None = None
    action_layout: list[str] | None = None
    state_layout: list[str] | None = None
    control_hz: float | None = None
    find_angles: bool = True
    find_impacts: bool = True
    trust_layouts: bool = False
    spikes: str | None = None
    validate_on_seen: bool = False
    validate_on_model_labels: bool = False
    trim_idle: bool | None = None

    def __post_init__(self) -> None:
        require_count("dataset.subs_factor", self.subs_factor)
        require_count("dataset.action_offset", self.action_offset or 0, minimum=0)
        require_choice("dataset.spikes", self.spikes or "keep", ("interpolate", "keep"))
        require_count("dataset.frameskip", self.frameskip)
        require_count("dataset.window_stride", self.window_stride)
        if self.frameskip % self.window_stride:
            raise PfpError(
                f"dataset.window_stride={self.window_stride} is for world models, and must divide "
                f"dataset.frameskip={self.frameskip}."
            )
        self._check_clouds()
        self._check_depth_cameras()
        self._check_episodes()
        if self.control_hz is not None and not self.control_hz > 0:
            raise PfpError(f"dataset.control_hz must be above 0, but is {self.control_hz}.")

    def _check_clouds(self) -> None:
        require_count("dataset.n_points", self.n_points)
        require_choice("dataset.point_sampler", self.point_sampler, ("random", "voxel", "farthest"))
        if not self.voxel_size >= 1e-6:
            raise PfpError(f"dataset.voxel_size must be at least 1e-6, but is {self.voxel_size}.")
        box = self.crop_box
        if box is not None and not _is_box(box):
            raise PfpError(f"dataset.crop_box must be the lowest x, y, z and then the highest x, y, z, but is {box}.")

    def _check_depth_cameras(self) -> None:
        require_count("dataset.depth_size", self.depth_size, minimum=8)
        for key, intrinsics in self.intrinsics.items():
            numbers = _numbers_in(intrinsics)
            if numbers.shape != (4,) or not (numbers > 0).all():
                raise PfpError(f"dataset.intrinsics.{key} must be [fx,fy,cx,cy] in pixels, but is {intrinsics}.")
            if self.kinds.get(key, "cloud") not in ("cloud", "depth"):
                raise PfpError(
                    f"dataset.intrinsics.{key} is for a depth image, but dataset.kinds.{key} says otherwise."
                )
        for section in ("extrinsics", "depth_scale"):
            for key in getattr(self, section).keys() - self.intrinsics.keys():
                raise PfpError(f"dataset.{section}.{key} has no effect without dataset.intrinsics.{key}=[fx,fy,cx,cy].")
        for key, scale in self.depth_scale.items():
            if _numbers_in(scale).shape != () or not scale > 0:
                raise PfpError(f"dataset.depth_scale.{key} must be one number above 0, but is {scale}.")
        for key, pose in self.extrinsics.items():
            if not _is_pose(_numbers_in(pose).ravel()):
                raise PfpError(
                    f"dataset.extrinsics.{key} must be the 4 x 4 matrix from the camera's frame to the robot's, row "
                    f"by row, with a rotation at its top left, but is {pose}."
                )

    def _check_episodes(self) -> None:
        require_choice("dataset.failures", self.failures, ("skip", "keep"))
        if self.max_episodes is not None:
            require_count("dataset.max_episodes", self.max_episodes)
        if not 0 < self.train_fraction <= 1:
            raise PfpError(f"dataset.train_fraction must be above 0 and at most 1, but is {self.train_fraction}.")
        if self.weights is not None and not all(0 < weight < math.inf for weight in self.weights):
            raise PfpError(f"dataset.weights must all be above 0, but are {self.weights}.")
        if self.valid_filter_key is not None and self.filter_key in (None, self.valid_filter_key):
            raise PfpError("dataset.valid_filter_key needs another dataset.filter_key, or its episodes are trained on.")

    def reading(self) -> dict[str, Any]:
        """Return the settings that say how a dataset is read, where they differ from the defaults."""
        defaults = DatasetSettings()
        return {key: getattr(self, key) for key in _READING_KEYS if getattr(self, key) != getattr(defaults, key)}


def _numbers_in(value: Any) -> np.ndarray:
    """Return a setting as an array, which is empty unless it holds only finite numbers."""
    elements = np.array(value, dtype=object)
    are_numbers = all(isinstance(element, int | float) and math.isfinite(element) for element in elements.flat)
    return elements.astype(float) if are_numbers else np.empty(0)


def _is_pose(numbers: np.ndarray) -> bool:
    """Tell whether these are the rows of a rigid motion's matrix, with or without the last."""
    if len(numbers) not in (12, 16) or numbers[12:].tolist() not in ([], [0, 0, 0, 1]):
        return False
    rotation = numbers[:12].reshape(3, 4)[:, :3]
    return bool(np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02) and np.linalg.det(rotation) > 0)


def _is_box(corners: list[float]) -> bool:
    return len(corners) == 6 and all(low < high for low, high in zip(corners[:3], corners[3:], strict=True))


@dataclass
class GoalSettings:
    """The `goal.*` keys: which frames a policy is told to reach."""

    source: str | None = None
    frames: int = 1
    min_gap: int = 1
    task_by: str | None = None

    def __post_init__(self) -> None:
        require_choice("goal.source", self.source or "future", ("future", "task"))
        require_count("goal.frames", self.frames)
        require_count("goal.min_gap", self.min_gap)
        if self.source == "task" and self.frames != 1:
            raise PfpError(f"A task's goal is one frame, but goal.frames is {self.frames}.")


@dataclass
class DataSettings:
    """The keys that every command with a dataset has. `data_path` is one path or a list."""

    plugins: list[str]
    task: dict[str, Any]
    data_path: Any
    obs_mode: str | None
    obs_keys: list[str] | None
    proprioception: bool
    goal: GoalSettings
    n_obs_steps: int | None
    n_pred_steps: int | None
    dataset: DatasetSettings

    def __post_init__(self) -> None:
        for name in ("n_obs_steps", "n_pred_steps"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        weights = self.dataset.weights
        n_datasets = max(1, len(self.paths))
        if weights is not None and len(weights) != n_datasets:
            raise PfpError(f"dataset.weights has {len(weights)} values, but data_path names {n_datasets} datasets.")

    @property
    def paths(self) -> list[Path]:
        """The datasets that `data_path` names. There are none if the task is to supply its data."""
        given = self.data_path if isinstance(self.data_path, list) else [self.data_path]
        if "" in given or not given:
            raise PfpError("data_path is empty. Name a dataset, or leave the key out for the task's own.")
        return [Path(str(path)).expanduser() for path in given if path is not None]
