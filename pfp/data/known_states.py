"""States that pfp recognises, and whose layout therefore need not be declared: UMI's and PointFlowMatch's."""

import logging

import numpy as np
from einops import einsum, rearrange

from pfp.data.column_names import STATE_NAMES
from pfp.data.episodes import Episodes
from pfp.data.mapping import MappedEpisodes
from pfp.geometry.poses import POSE_LAYOUT

log = logging.getLogger(__name__)

_UMI_MAX_ARMS = 4
_UMI_LAYOUT = {"eef_pos": "position", "eef_rot_axis_angle": "axis_angle", "gripper_width": "gripper"}

# PointFlowMatch's `robot_state` is a position, two axes of a rotation matrix, and a gripper.
_POSE_SHAPE = (10,)
_POSE_ROTATION = slice(3, 9)


def join_known_states(episodes: Episodes) -> Episodes:
    """Join UMI's three columns for each arm into one `state` with a layout. Return other datasets as they are."""
    if any(episodes.has(name) for name in STATE_NAMES):
        return episodes
    names: list[str] = []
    layout: list[str] = []
    for arm in range(_UMI_MAX_ARMS):
        arm_names = [f"robot{arm}_{suffix}" for suffix in _UMI_LAYOUT]
        if all(name in episodes.columns for name in arm_names):
            names += arm_names
            layout += _UMI_LAYOUT.values()
    if not names:
        return episodes

    log.info("Inferred dataset.columns.state=[%s] from UMI's column names.", ",".join(names))
    joined = MappedEpisodes(episodes, {"state": names})
    joined.metadata["state_layout"] = layout
    return joined


def known_state_layout(episodes: Episodes, state_key: str | None) -> list[str] | None:
    """Return the words of the state's layout, if the dataset states it or the state is PointFlowMatch's pose."""
    if state_key == "state" and "state_layout" in episodes.metadata:
        return episodes.metadata["state_layout"]
    if state_key == "robot_state" and _holds_poses(episodes, state_key):
        log.info("Inferred dataset.state_layout=[%s] from the values of robot_state.", ",".join(POSE_LAYOUT))
        return list(POSE_LAYOUT)
    return None


def _holds_poses(episodes: Episodes, key: str) -> bool:
    """Tell whether the first episode has two orthonormal axes where a pose has its rotation."""
    if episodes.columns[key].shape != _POSE_SHAPE:
        return False
    axes = rearrange(episodes.read(key, 0)[:, _POSE_ROTATION], "step (i xyz) -> step i xyz", xyz=3)
    dot_products = einsum(axes, axes, "step i xyz, step j xyz -> step i j")
    return np.allclose(dot_products, np.eye(2), atol=1e-2)
