"""Deriving a Spec from a dataset's columns."""

import logging
from collections.abc import Sequence

import numpy as np

from pfp.data.episodes import Column, Episodes
from pfp.data.settings import DatasetSettings
from pfp.errors import PfpError, require_choice
from pfp.geometry.poses import POSE_LAYOUT
from pfp.spec import Layout, Observation, Spec

log = logging.getLogger(__name__)

OBS_MODES = ("pcd", "state")
_STATE_NAMES = ("robot_state", "state", "agent_pos")
_MIN_CLOUD_POINTS = 16  # Fewer are keypoints, whose order means something.


def kind_of(column: Column) -> str:
    """`cloud`, `image`, `vector`, or `other` for what is not numbers."""
    if column.dtype.kind not in "fiub":
        return "other"
    if len(column.shape) > 2:
        return "image"
    is_points = len(column.shape) == 2 and column.shape[0] >= _MIN_CLOUD_POINTS
    if is_points and column.shape[1] in (3, 6) and column.dtype.kind == "f":
        return "cloud"
    return "vector"


def infer_obs_keys(episodes: Episodes, obs_mode: str | None) -> list[str]:
    """The columns to observe, where the dataset leaves no doubt."""
    states = [name for name in _STATE_NAMES if name in episodes.columns]
    clouds = [name for name, column in episodes.columns.items() if kind_of(column) == "cloud" and "col" not in name]
    mode = obs_mode or ("pcd" if clouds else "state")
    require_choice("obs_mode", mode, OBS_MODES)
    if len(states) != 1:
        raise _ask_for_keys(episodes, f"one state column out of {', '.join(_STATE_NAMES)}", states)
    if mode == "pcd" and len(clouds) != 1:
        raise _ask_for_keys(episodes, "one point cloud of shape (points, 3 or 6)", clouds)
    keys = states + (clouds if mode == "pcd" else [])
    log.info("Inferred obs_mode=%s and obs_keys=[%s] from the dataset's columns.", mode, ",".join(keys))
    return keys


def _ask_for_keys(episodes: Episodes, expected: str, found: Sequence[str]) -> PfpError:
    return PfpError(
        f"Cannot tell what to observe in {episodes.path}: expected {expected}, found {', '.join(found) or 'none'}. "
        f"Name the columns with obs_keys=[...]. It has {describe_columns(episodes)}."
    )


def describe_columns(episodes: Episodes) -> str:
    return ", ".join(f"{name} {column.shape}" for name, column in episodes.columns.items())


def infer_spec(
    episodes: Episodes, obs_keys: Sequence[str], settings: DatasetSettings, n_obs_steps: int, n_pred_steps: int
) -> Spec:
    """Targets come from `action`; a dataset without one is taken to command its future states."""
    if not obs_keys or len(set(obs_keys)) < len(obs_keys):
        raise PfpError(f"obs_keys must name at least one column, and none twice, but is {list(obs_keys)}.")
    observations = tuple(_observation(episodes, key, settings.n_points) for key in obs_keys)
    vectors = [observation.key for observation in observations if observation.kind == "vector"]
    state_key = next((name for name in (*_STATE_NAMES, *vectors) if name in vectors), None)
    state_words: Sequence[str] | None = settings.state_layout
    if not state_words and state_key == "robot_state" and _holds_poses(episodes, state_key):
        state_words = POSE_LAYOUT
        log.info("Inferred dataset.state_layout=[%s] from the values of robot_state.", ",".join(POSE_LAYOUT))

    stride, first, action_words = settings.subs_factor, settings.action_offset, settings.action_layout
    if "action" in episodes.columns:
        action_key = "action"
    elif state_key is not None:
        action_key, first, action_words = state_key, first + stride, action_words or list(state_words or ())
        log.info("The dataset has no action column, so the targets are future values of %r.", state_key)
    else:
        raise PfpError(f"{episodes.path} has no action column, and no state is observed whose future could stand in.")
    if action_key in obs_keys and first == 0:
        raise PfpError("obs_keys holds 'action', which would show the policy the very action that it is to predict.")
    action = episodes.columns[action_key]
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


def _observation(episodes: Episodes, key: str, n_points: int) -> Observation:
    column = episodes.require(key)
    kind = kind_of(column)
    if kind == "cloud":
        return Observation(key, "cloud", (n_points, 3))
    if kind == "vector":
        return Observation(key, "vector", column.shape)
    raise PfpError(
        f"{episodes.path}: {key!r} holds {column.dtype} of shape {column.shape}, but pfp's policies observe only "
        "vectors and point clouds. Take it out of obs_keys."
    )


def _holds_poses(episodes: Episodes, key: str) -> bool:
    """Whether a column is PointFlowMatch's 10-D pose, going by its two orthonormal rotation columns."""
    if episodes.columns[key].shape != (10,):
        return False
    axes = episodes.read(key, 0)[:, 3:9].reshape(-1, 2, 3)
    return bool(np.allclose(axes @ axes.transpose(0, 2, 1), np.eye(2), atol=1e-2))
