"""Deriving a Spec from a dataset's columns."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pfp.core.errors import PfpError, require_choice
from pfp.core.layouts import Layout
from pfp.core.spec import NO_ACTIONS, Observation, Spec
from pfp.data.columns import cloud_color_scale, image_shape, kind_of
from pfp.data.episodes import Episodes
from pfp.data.mapping import MappedEpisodes
from pfp.data.settings import DatasetSettings
from pfp.geometry.poses import POSE_LAYOUT

log = logging.getLogger(__name__)

OBS_MODES = ("pcd", "rgb", "state")
_STATE_NAMES = ("robot_state", "state", "agent_pos", "observation.state", "proprio", "robot_eef_pose", "obs")
_OBJECT_NAMES = ("observation.environment_state", "cube_pose")  # Known only to a simulator, so not used with a camera.
_GEOMETRIC = re.compile("depth|cloud|pcd|xyz|(?<!key)points?(?![a-z])", re.IGNORECASE)
_CAMERA = re.compile("image|img|rgb|cam|video|pixels", re.IGNORECASE)
_COMMAND = re.compile("cmd|command|ctrl|control|target|setpoint|desired|teleop|leader|master|delta", re.IGNORECASE)
_NO_COMMAND = re.compile(
    "obs|state|pos|vel|joint|grip|eef|quat|rot|force|torque|wrench|effort|current|tactile|contact|keypoint|object|goal"
    "|extrinsic|intrinsic|time|stamp|index|idx|step|frame|episode|task|seed|reward|done|terminal|success|stage|mask",
    re.IGNORECASE,
)
_UMI_PARTS = {"eef_pos": "position", "eef_rot_axis_angle": "axis_angle", "gripper_width": "gripper"}


def join_known_states(episodes: Episodes) -> Episodes:
    """UMI stores each arm's pose in three columns, and often no action. Joined, they are a state with a layout."""
    arms = [arm for arm in range(4) if all(f"robot{arm}_{part}" in episodes.columns for part in _UMI_PARTS)]
    if not arms or any(episodes.has(name) for name in _STATE_NAMES):
        return episodes
    parts = [f"robot{arm}_{part}" for arm in arms for part in _UMI_PARTS]
    log.info("Inferred dataset.columns.state=[%s] from UMI's column names.", ",".join(parts))
    joined = MappedEpisodes(episodes, {"state": parts})
    joined.metadata["state_layout"] = [*_UMI_PARTS.values()] * len(arms)
    return joined


def names_of_kind(episodes: Episodes, kind: str) -> list[str]:
    names = [name for name, column in episodes.columns.items() if kind_of(column) == kind]
    if kind == "image":  # Three depth maps, or a grid of points, have an image's shape too.
        return [name for name in names if episodes.columns[name].dtype == np.uint8 or not _GEOMETRIC.search(name)]
    colors = {_color_column(name) for name in names}
    return [name for name in names if name not in colors]


def _color_column(cloud: str) -> str:
    return f"{cloud.removesuffix('_xyz')}_color"


def infer_obs_keys(episodes: Episodes, obs_mode: str | None) -> list[str]:
    """The columns to observe, where the dataset leaves no doubt."""
    clouds = names_of_kind(episodes, "cloud")
    mode = obs_mode or ("pcd" if clouds else "rgb" if names_of_kind(episodes, "image") else "state")
    require_choice("obs_mode", mode, OBS_MODES)
    named = [name for name in _STATE_NAMES if episodes.has(name)]
    states = named or [key for key in episodes.metadata.get("state_keys", []) if episodes.has(key)]
    if not states or (len(named) > 1 and mode != "state"):
        raise _ask_for_keys(episodes, f"one state column, such as {', '.join(_STATE_NAMES[:4])}", states)
    if mode == "state":
        keys = states + [name for name in _OBJECT_NAMES if episodes.has(name)]
    else:
        seen = clouds if mode == "pcd" else names_of_kind(episodes, "image")
        if not seen or (mode == "pcd" and len(seen) > 1):
            raise _ask_for_keys(episodes, "one cloud of shape (points, 3 or 6)" if mode == "pcd" else "images", seen)
        keys = [name for name in states if not name.startswith("object") and name not in seen] + seen
    sensors = [name for name in (*episodes.columns, *episodes.unreadable) if _looks_like_a_sensor(episodes, name)]
    if obs_mode is None and mode == "state" and (unseen := [name for name in sensors if name not in keys]):
        raise PfpError(
            f"A policy cannot see {', '.join(unseen)}, and would act blind: a camera must be readable and in colour, "
            f"and a cloud have the shape (points, 3, 4 or 6). {episodes.path} has {describe_columns(episodes)}. "
            "If the state shows all that matters, set obs_mode=state."
        )
    log.info("Inferred obs_mode=%s and obs_keys=[%s] from the dataset's columns.", mode, ",".join(keys))
    return keys


def _looks_like_a_sensor(episodes: Episodes, name: str) -> bool:
    if name in episodes.unreadable:
        return bool(_GEOMETRIC.search(name) or _CAMERA.search(name))
    column = episodes.columns[name]
    return kind_of(column) != "vector" and column.dtype.kind in "fiub"


def possible_actions(episodes: Episodes, obs_keys: Sequence[str] = ()) -> list[str]:
    """Of a dataset without `action`: the unused vectors whose names do not show that they are something else."""
    names = []
    for name, column in episodes.columns.items():
        is_used = name in (*obs_keys, *_STATE_NAMES, *episodes.metadata.get("joined", ()))
        is_unknown = kind_of(column) == "vector" and not is_used and not _NO_COMMAND.search(name)
        if is_unknown or (kind_of(column) == "vector" and not is_used and _COMMAND.search(name)):
            names.append(name)
    return [name for name in (*episodes.columns, *episodes.unreadable) if "action" in name.lower() or name in names]


def _ask_for_keys(episodes: Episodes, expected: str, found: Sequence[str]) -> PfpError:
    return PfpError(
        f"Cannot tell what to observe in {episodes.path}: expected {expected}, found {', '.join(found) or 'none'}. "
        f"Name the columns with obs_keys=[...]. It has {describe_columns(episodes)}."
    )


def describe_columns(episodes: Episodes) -> str:
    described = [f"{name} {column.shape}" for name, column in episodes.columns.items()]
    return ", ".join(described + [f"{name} (unreadable: {reason})" for name, reason in episodes.unreadable.items()])


def infer_spec(
    episodes: Episodes, obs_keys: Sequence[str], settings: DatasetSettings, n_obs_steps: int, n_pred_steps: int
) -> Spec:
    """Targets come from `action`. A dataset with nothing like one is taken to command its future states."""
    if not obs_keys or len(set(obs_keys)) < len(obs_keys):
        raise PfpError(f"obs_keys must name at least one column, and none twice, but is {list(obs_keys)}.")
    observations = tuple(observation_of(episodes, key, settings) for key in obs_keys)
    if (settings.crop_box or settings.use_pc_color) and not any(item.kind == "cloud" for item in observations):
        raise PfpError(f"dataset.crop_box and dataset.use_pc_color need a cloud, and none of {list(obs_keys)} is one.")
    vectors = [observation.key for observation in observations if observation.kind == "vector"]
    state_key = choose_state_key(vectors)
    state_words = settings.state_layout or _known_state_layout(episodes, state_key)

    stride, first, action_words = settings.subs_factor, settings.action_offset or 0, settings.action_layout
    if episodes.has("action") and not settings.future_states:
        action_key = "action"
    elif not settings.future_states and (similar := possible_actions(episodes, obs_keys)):
        raise PfpError(
            f"{episodes.path} has no column 'action', but has {', '.join(similar)}. "
            f"Say which holds the actions, as in dataset.columns.action={similar[0]}. If none does, and the robot is "
            "to be sent its future states, set dataset.future_states=true."
        )
    elif state_key is not None:
        action_key, first, action_words = state_key, first + stride, action_words or state_words
        log.info("Without an action column, the targets are future values of %r.", state_key)
    else:
        raise PfpError(f"{episodes.path} has no action column, and no state is observed whose future could stand in.")
    if action_key in obs_keys and first == 0:
        raise PfpError("obs_keys holds 'action', which would show the policy the very action that it is to predict.")
    action = episodes.require(action_key)
    if kind_of(action) != "vector" or len(action.shape) > 1:
        raise PfpError(f"{episodes.path}: a step of {action_key!r} must be one vector, but has shape {action.shape}.")
    return Spec(
        observations=observations,
        action_key=action_key,
        action_size=int(np.prod(action.shape)),
        obs_offsets=tuple(range(-(n_obs_steps - 1) * stride, 1, stride)),
        action_offsets=tuple(range(first, first + n_pred_steps * stride, stride)),
        stride=stride,
        control_hz=settings.control_hz or episodes.metadata.get("control_hz"),
        state_key=state_key,
        state_layout=Layout.parse(state_words) if state_words else None,
        action_layout=Layout.parse(action_words) if action_words else None,
    )


def infer_video_spec(
    episodes: Episodes, obs_keys: Sequence[str] | None, settings: DatasetSettings, n_obs_steps: int, n_pred_steps: int
) -> Spec:
    """For data without actions, of which only the images are observed. One number stands in for an action."""
    cameras = names_of_kind(episodes, "image")
    for key in obs_keys or ():
        require_choice("In data without actions, each of obs_keys is a camera, and obs_keys", key, cameras)
    if not (keys := obs_keys or cameras):
        raise PfpError(f"{episodes.path} has neither actions nor images to observe, but {describe_columns(episodes)}.")
    stride = settings.subs_factor
    return Spec(
        observations=tuple(observation_of(episodes, key, settings) for key in sorted(keys)),
        action_key=NO_ACTIONS,
        action_size=1,
        obs_offsets=tuple(range(-(n_obs_steps - 1) * stride, 1, stride)),
        action_offsets=tuple((settings.action_offset or 0) + step * stride for step in range(n_pred_steps)),
        stride=stride,
        action_layout=Layout.parse(["other"]),
    )


def choose_state_key(vectors: Sequence[str]) -> str | None:
    """The observed vector that `state_layout` describes: one with a state's usual name, or else the first."""
    return next((name for name in (*_STATE_NAMES, *vectors) if name in vectors), None)


def observation_of(episodes: Episodes, key: str, settings: DatasetSettings) -> Observation:
    column = episodes.require(key)
    kind = kind_of(column)
    if kind == "vector":
        return Observation(key, "vector", column.shape)
    if kind == "image":
        return Observation(key, "image", image_shape(column))
    if kind != "cloud":
        raise PfpError(
            f"{episodes.path}: {key!r} holds {column.dtype} of shape {column.shape}, which is no vector, "
            "point cloud or colour image. Take it out of obs_keys."
        )
    crop_box = tuple(settings.crop_box) if settings.crop_box else None
    voxel_size = settings.voxel_size if settings.point_sampler == "voxel" else None
    plain = Observation(
        key, "cloud", (settings.n_points, 3), crop_box, sampler=settings.point_sampler, voxel_size=voxel_size
    )
    if not settings.use_pc_color:
        return plain
    color_key = key if column.shape[1] == 6 else _color_column(key)
    if color_key != key and (not episodes.has(color_key) or episodes.require(color_key).shape != (column.shape[0], 3)):
        raise PfpError(f"{episodes.path}: dataset.use_pc_color needs 6 values a point in {key!r}, or {color_key!r}.")
    colored = replace(plain, shape=(settings.n_points, 6), color_key=color_key)
    return replace(colored, color_scale=cloud_color_scale(episodes, colored))


def _known_state_layout(episodes: Episodes, key: str | None) -> list[str] | None:
    if key == "state" and "state_layout" in episodes.metadata:
        return episodes.metadata["state_layout"]
    if key != "robot_state" or episodes.columns[key].shape != (10,):
        return None
    axes = episodes.read(key, 0)[:, 3:9].reshape(-1, 2, 3)
    if not np.allclose(
        axes @ axes.transpose(0, 2, 1), np.eye(2), atol=1e-2
    ):  # PointFlowMatch's pose has a rotation here.
        return None
    log.info("Inferred dataset.state_layout=[%s] from the values of robot_state.", ",".join(POSE_LAYOUT))
    return list(POSE_LAYOUT)
