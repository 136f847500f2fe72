"""Deriving a Spec from a dataset's columns: what to observe, and where the targets come from."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pfp.core.errors import PfpError, require_choice
from pfp.core.layouts import Layout
from pfp.core.spec import NO_ACTIONS, Observation, Spec
from pfp.data.column_names import (
    OBJECT_STATE_NAMES,
    STATE_NAMES,
    color_column_of,
    may_be_command,
    suggests_camera,
    suggests_geometry,
)
from pfp.data.columns import cloud_color_scale, image_shape, kind_of
from pfp.data.episodes import Episodes
from pfp.data.known_states import known_state_layout
from pfp.data.settings import DatasetSettings

log = logging.getLogger(__name__)

OBS_MODES = ("pcd", "rgb", "state")


def names_of_kind(episodes: Episodes, kind: str) -> list[str]:
    """List the columns that hold a `vector`, a `cloud` or an `image`."""
    names = [name for name, column in episodes.columns.items() if kind_of(column) == kind]
    if kind == "image":
        # Three depth maps, or a grid of points, have an image's shape too.
        return [name for name in names if episodes.columns[name].dtype == np.uint8 or not suggests_geometry(name)]
    # A cloud's colours have a cloud's shape too.
    color_columns = {color_column_of(name) for name in names}
    return [name for name in names if name not in color_columns]


def describe_columns(episodes: Episodes) -> str:
    """List every column with its shape, for an error message."""
    readable = [f"{name} {column.shape}" for name, column in episodes.columns.items()]
    unreadable = [f"{name} (unreadable: {reason})" for name, reason in episodes.unreadable.items()]
    return ", ".join(readable + unreadable)


def infer_obs_keys(episodes: Episodes, obs_mode: str | None) -> list[str]:
    """Choose the columns to observe, or refuse a dataset that leaves any doubt.

    Without an `obs_mode`, a cloud is preferred to cameras, and cameras to the state alone.
    """
    mode = obs_mode or _default_obs_mode(episodes)
    require_choice("obs_mode", mode, OBS_MODES)
    if obs_mode is None and mode == "rgb":
        refuse_unreadable_sensors(episodes, "pcd")  # It would have been preferred.
    if mode != "state":
        refuse_unreadable_sensors(episodes, mode)
    states = _state_columns(episodes, mode)
    if mode == "state":
        keys = states + [name for name in OBJECT_STATE_NAMES if episodes.has(name)]
        if obs_mode is None:
            _refuse_unobserved_sensors(episodes, keys)
    else:
        sensors = _sensor_columns(episodes, mode)
        robot_states = [name for name in states if not name.startswith("object") and name not in sensors]
        keys = robot_states + sensors
    log.info("Inferred obs_mode=%s and obs_keys=[%s] from the dataset's columns.", mode, ",".join(keys))
    return keys


def refuse_unreadable_sensors(episodes: Episodes, mode: str) -> None:
    """Refuse a camera (`rgb`) or a cloud (`pcd`) that was recorded but cannot be read, and so would go unobserved."""
    for name, reason in episodes.unreadable.items():
        if mode == "rgb":
            is_sensor = name in episodes.declared_cameras or (suggests_camera(name) and not suggests_geometry(name))
        else:
            is_sensor = suggests_geometry(name) and "depth" not in name.lower()
        if is_sensor and name not in episodes.without_values:
            raise PfpError(
                f"{episodes.path}: {name!r} cannot be read: {reason}. Mend that, leave a damaged episode out with "
                "dataset.exclude_episodes=[...], or name the columns to observe with obs_keys=[...]."
            )


def _default_obs_mode(episodes: Episodes) -> str:
    if names_of_kind(episodes, "cloud"):
        return "pcd"
    return "rgb" if names_of_kind(episodes, "image") else "state"


def _state_columns(episodes: Episodes, mode: str) -> list[str]:
    with_usual_name = [name for name in STATE_NAMES if episodes.has(name)]
    states = with_usual_name or [key for key in episodes.metadata.get("state_keys", []) if episodes.has(key)]
    is_ambiguous = len(with_usual_name) > 1 and mode != "state"
    if not states or is_ambiguous:
        raise _ask_for_obs_keys(episodes, f"one state column, such as {', '.join(STATE_NAMES[:4])}", states)
    return states


def _sensor_columns(episodes: Episodes, mode: str) -> list[str]:
    if mode == "pcd":
        clouds = names_of_kind(episodes, "cloud")
        if len(clouds) != 1:
            raise _ask_for_obs_keys(episodes, "one cloud of shape (points, 3 or 6)", clouds)
        return clouds
    cameras = names_of_kind(episodes, "image")
    if not cameras:
        raise _ask_for_obs_keys(episodes, "images", cameras)
    return cameras


def _ask_for_obs_keys(episodes: Episodes, expected: str, candidates: Sequence[str]) -> PfpError:
    return PfpError(
        f"Cannot tell what to observe in {episodes.path}: expected {expected}, "
        f"found {', '.join(candidates) or 'none'}. "
        f"Name the columns with obs_keys=[...]. It has {describe_columns(episodes)}."
    )


def _refuse_unobserved_sensors(episodes: Episodes, obs_keys: Sequence[str]) -> None:
    declared = [*episodes.columns, *episodes.unreadable]
    unobserved = [name for name in declared if _looks_like_a_sensor(episodes, name) and name not in obs_keys]
    if unobserved:
        raise PfpError(
            f"A policy cannot see {', '.join(unobserved)}, and would act blind: a camera must be readable and in "
            f"colour, and a cloud have the shape (points, 3, 4 or 6). {episodes.path} has "
            f"{describe_columns(episodes)}. If the state shows all that matters, set obs_mode=state."
        )


def _looks_like_a_sensor(episodes: Episodes, name: str) -> bool:
    if name in episodes.unreadable:
        return name in episodes.declared_cameras or suggests_geometry(name) or suggests_camera(name)
    column = episodes.columns[name]
    return column.is_numeric and kind_of(column) != "vector"


def possible_actions(episodes: Episodes, obs_keys: Sequence[str] = ()) -> list[str]:
    """List the columns that may hold the actions of a dataset in which none is called `action`.

    Those have "action" in their name, or are unused vectors whose name does not show them to be something else.
    """
    used = {*obs_keys, *STATE_NAMES, *episodes.metadata.get("joined", ())}
    candidates = []
    for name in (*episodes.columns, *episodes.unreadable):
        is_vector = name in episodes.columns and kind_of(episodes.columns[name]) == "vector"
        if "action" in name.lower() or (is_vector and name not in used and may_be_command(name)):
            candidates.append(name)
    return candidates


def choose_state_key(vectors: Sequence[str]) -> str | None:
    """Choose the observed vector that `state_layout` describes: one with a state's usual name, or else the first."""
    for name in STATE_NAMES:
        if name in vectors:
            return name
    return vectors[0] if vectors else None


def infer_spec(
    episodes: Episodes, obs_keys: Sequence[str], settings: DatasetSettings, n_obs_steps: int, n_pred_steps: int
) -> Spec:
    """Derive the spec of a model that observes `n_obs_steps` frames of `obs_keys` and predicts `n_pred_steps` targets.

    The targets come from `action`. A dataset with nothing like that column is taken to command its future states.
    """
    observations = _describe_observations(episodes, obs_keys, settings)
    state_key = choose_state_key([observation.key for observation in observations if observation.kind == "vector"])
    state_layout = settings.state_layout or known_state_layout(episodes, state_key)

    targets = _choose_targets(episodes, obs_keys, settings, state_key, state_layout)
    if targets.key in obs_keys and targets.first_offset == 0:
        raise PfpError("obs_keys holds 'action', which would show the policy the very action that it is to predict.")
    column = episodes.require(targets.key)
    if kind_of(column) != "vector" or len(column.shape) > 1:
        raise PfpError(f"{episodes.path}: a step of {targets.key!r} must be one vector, but has shape {column.shape}.")

    stride = settings.subs_factor
    return Spec(
        observations=observations,
        action_key=targets.key,
        action_size=int(math.prod(column.shape)),
        obs_offsets=_obs_offsets(n_obs_steps, stride),
        action_offsets=_action_offsets(targets.first_offset, n_pred_steps, stride),
        stride=stride,
        control_hz=settings.control_hz or episodes.metadata.get("control_hz"),
        state_key=state_key,
        state_layout=Layout.parse(state_layout) if state_layout else None,
        action_layout=Layout.parse(targets.layout) if targets.layout else None,
    )


def infer_video_spec(
    episodes: Episodes, obs_keys: Sequence[str] | None, settings: DatasetSettings, n_obs_steps: int, n_pred_steps: int
) -> Spec:
    """Derive a spec from data without actions. Only images are observed, and one number stands in for an action."""
    cameras = names_of_kind(episodes, "image")
    for key in obs_keys or ():
        require_choice("In data without actions, each of obs_keys is a camera, and obs_keys", key, cameras)
    if not obs_keys:
        refuse_unreadable_sensors(episodes, "rgb")
    keys = obs_keys or cameras
    if not keys:
        raise PfpError(f"{episodes.path} has neither actions nor images to observe, but {describe_columns(episodes)}.")

    stride = settings.subs_factor
    return Spec(
        observations=tuple(_describe_observation(episodes, key, settings) for key in sorted(keys)),
        action_key=NO_ACTIONS,
        action_size=1,
        obs_offsets=_obs_offsets(n_obs_steps, stride),
        action_offsets=_action_offsets(settings.action_offset or 0, n_pred_steps, stride),
        stride=stride,
        action_layout=Layout.parse(["other"]),
    )


def _obs_offsets(n_obs_steps: int, stride: int) -> tuple[int, ...]:
    """Count up to the present step: (-4, -2, 0) for three frames at a stride of 2."""
    return tuple(range(-(n_obs_steps - 1) * stride, 1, stride))


def _action_offsets(first_offset: int, n_pred_steps: int, stride: int) -> tuple[int, ...]:
    return tuple(range(first_offset, first_offset + n_pred_steps * stride, stride))


@dataclass(frozen=True)
class _Targets:
    """The column that a model predicts, from `first_offset` steps after the present one."""

    key: str
    first_offset: int
    layout: list[str] | None


def _choose_targets(
    episodes: Episodes,
    obs_keys: Sequence[str],
    settings: DatasetSettings,
    state_key: str | None,
    state_layout: list[str] | None,
) -> _Targets:
    action_offset = settings.action_offset or 0
    if not settings.future_states:
        if episodes.has("action"):
            _refuse_forgotten_actions(episodes)
            return _Targets("action", action_offset, settings.action_layout)
        candidates = possible_actions(episodes, obs_keys)
        if candidates:
            raise PfpError(
                f"{episodes.path} has no column 'action', but has {', '.join(candidates)}. "
                f"Say which holds the actions, as in dataset.columns.action={candidates[0]}. If none does, and the "
                "robot is to be sent its future states, set dataset.future_states=true."
            )
    if state_key is None:
        raise PfpError(f"{episodes.path} has no action column, and no state is observed whose future could stand in.")
    log.info("Without an action column, the targets are future values of %r.", state_key)
    return _Targets(state_key, action_offset + settings.subs_factor, settings.action_layout or state_layout)


def _refuse_forgotten_actions(episodes: Episodes) -> None:
    """Refuse commands beside `action` that are not all zero, unless the user has said what the actions are."""
    joined = episodes.metadata.get("joined", ())
    for name in episodes.metadata.get("further_actions", ()):
        if name in joined or "action" in joined or name not in episodes.columns:
            continue
        if any(episodes.read(name, episode).any() for episode in range(len(episodes))):
            raise PfpError(
                f"{episodes.path} also commands the robot through {name!r}. To predict both, set "
                f"dataset.columns.action=[action,{name}]. To leave it out, set dataset.columns.action=[action]."
            )


def _describe_observations(
    episodes: Episodes, obs_keys: Sequence[str], settings: DatasetSettings
) -> tuple[Observation, ...]:
    if not obs_keys or len(set(obs_keys)) < len(obs_keys):
        raise PfpError(f"obs_keys must name at least one column, and none twice, but is {list(obs_keys)}.")
    observations = tuple(_describe_observation(episodes, key, settings) for key in obs_keys)
    has_cloud = any(observation.kind == "cloud" for observation in observations)
    if (settings.crop_box or settings.use_pc_color) and not has_cloud:
        raise PfpError(f"dataset.crop_box and dataset.use_pc_color need a cloud, and none of {list(obs_keys)} is one.")
    return observations


def _describe_observation(episodes: Episodes, key: str, settings: DatasetSettings) -> Observation:
    column = episodes.require(key)
    kind = kind_of(column)
    if kind == "vector":
        return Observation(key, "vector", column.shape)
    if kind == "image":
        return Observation(key, "image", image_shape(column))
    if kind == "cloud":
        return _describe_cloud(episodes, key, settings)
    raise PfpError(
        f"{episodes.path}: {key!r} holds {column.dtype} of shape {column.shape}, which is no vector, "
        "point cloud or colour image. Take it out of obs_keys."
    )


def _describe_cloud(episodes: Episodes, key: str, settings: DatasetSettings) -> Observation:
    cloud = Observation(
        key,
        "cloud",
        shape=(settings.n_points, 3),
        crop_box=tuple(settings.crop_box) if settings.crop_box else None,
        sampler=settings.point_sampler,
        voxel_size=settings.voxel_size if settings.point_sampler == "voxel" else None,
    )
    if not settings.use_pc_color:
        return cloud
    colored = replace(cloud, shape=(settings.n_points, 6), color_key=_find_color_key(episodes, key))
    return replace(colored, color_scale=cloud_color_scale(episodes, colored))


def _find_color_key(episodes: Episodes, key: str) -> str:
    """Name the column that holds a cloud's colours, which may be the cloud's."""
    n_points, n_channels = episodes.require(key).shape
    if n_channels == 6:
        return key
    color_key = color_column_of(key)
    if not episodes.has(color_key) or episodes.require(color_key).shape != (n_points, 3):
        raise PfpError(f"{episodes.path}: dataset.use_pc_color needs 6 values a point in {key!r}, or {color_key!r}.")
    return color_key
