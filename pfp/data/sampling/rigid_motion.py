"""Augmentation by one random rigid motion a sample, of its clouds, states and actions alike."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.randomness import uniform
from pfp.core.spec import Spec
from pfp.data.sampling.windows import GOAL_PREFIX, OBS_PREFIX, Augmentation, Batch, frames_of
from pfp.data.settings import MotionSettings
from pfp.geometry.rotations import from_rotation, to_rotation


def rigid_motion(spec: Spec, settings: MotionSettings) -> Augmentation | None:
    if not (settings.translation or settings.rotation):
        return None
    if reason := _why_impossible(spec, settings):
        raise PfpError(f"dataset.rigid_motion cannot move this data: {reason}.")
    return partial(_move_batch, spec, settings)


def _why_impossible(spec: Spec, settings: MotionSettings) -> str | None:
    if spec.state_layout is None or spec.action_layout is None:
        return "dataset.state_layout and dataset.action_layout must both be declared"
    if others := [item.key for item in spec.observations if item.kind != "cloud" and item.key != spec.state_key]:
        return f"{others[0]!r} is neither a cloud nor the state, so it would stay behind"
    parts = [*spec.state_layout, *spec.action_layout]
    if any(part.kind in ("joints", "angle") for part in parts):
        return "joint angles cannot follow the scene"
    if not spec.state_layout.positions or any(part.kind == "position" and part.size != 3 for part in parts):
        return "the state needs a position, and every position 3 axes"
    if settings.rotation and any(part.delta and part.kind == "euler" for part in parts):
        return "delta_euler may be a rotation or a difference of angles, which turn differently. Set its rotation to 0"
    return None


def _move_batch(spec: Spec, settings: MotionSettings, batch: Batch) -> Batch:
    from scipy.spatial.transform import Rotation
    from scipy.special import ndtri

    assert spec.state_layout and spec.action_layout
    draws, state_name = ndtri(uniform(batch["key"], "rigid motion", 6)), f"{OBS_PREFIX}{spec.state_key}"
    if settings.axes == "z":
        draws[:, 2:5] = 0
    turn = Rotation.from_rotvec(settings.rotation * draws[:, 3:])
    # About the agent: a turn about a faraway origin would be mostly a shift.
    centre = batch[state_name][:, -1, spec.state_layout.positions[0].span].astype(np.float64)
    shift = centre - turn.apply(centre) + settings.translation * draws[:, :3]
    layouts = {state_name: spec.state_layout, "action": spec.action_layout}
    for cloud in spec.of_kind("cloud"):
        layouts[OBS_PREFIX + cloud.key] = Layout.parse(["position"])
    layouts.update({GOAL_PREFIX + key: layout for key, layout in frames_of(layouts).items()})
    moved = {name: _move(batch[name], layout, turn, shift) for name, layout in layouts.items() if name in batch}
    return {**batch, **moved}


def _move(values: NDArray, layout: Layout, turn: Any, shift: NDArray) -> NDArray:
    """(B, ..., columns) values under B turns and (B, 3) shifts. Deltas are taken to be in the world's frame."""
    moved = values.reshape(len(values), -1, values.shape[-1]).copy()
    transposed = turn.as_matrix().transpose(0, 2, 1).astype(values.dtype)
    for part in layout:
        piece = moved[..., part.span]
        if part.kind == "position" or (part.delta and part.kind == "axis_angle"):
            piece[:] = piece @ transposed + (0 if part.delta else shift[:, None].astype(values.dtype))
        elif part.role == "rotation" and not (part.delta and part.kind == "euler"):
            each = turn[np.repeat(np.arange(len(values)), moved.shape[1])]
            turned = each * to_rotation(piece.reshape(-1, part.size), part)
            piece[:] = from_rotation(turned * each.inv() if part.delta else turned, part).reshape(piece.shape)
    return moved.reshape(values.shape)
