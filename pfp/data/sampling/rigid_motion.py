"""Augmentation by one random rigid motion for each sample, of its clouds, states and actions alike."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from einops import rearrange, repeat
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout, Part
from pfp.core.randomness import uniform
from pfp.core.spec import Spec
from pfp.data.kinds import kind_of
from pfp.data.sampling.windows import GOAL_PREFIX, OBS_PREFIX, Augmentation, Batch, frames_of
from pfp.data.settings import MotionSettings
from pfp.geometry.rotations import from_rotation, to_rotation

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

_CLOUD_LAYOUT = Layout.parse(["position"])  # Colours may follow, and stay as they are.


@dataclass(frozen=True)
class _Motions:
    """One motion for each sample, x -> R x + t, with b rotations R and (b, 3) translations t."""

    rotations: "Rotation"
    translations: NDArray


def rigid_motion(spec: Spec, settings: MotionSettings) -> Augmentation | None:
    """Make the augmentation, or return None if the settings ask for no motion. Refuse data that cannot be moved."""
    if not (settings.translation or settings.rotation):
        return None
    reason = _why_impossible(spec, settings)
    if reason:
        raise PfpError(f"dataset.rigid_motion cannot move this data: {reason}.")
    return partial(_move_batch, spec, settings)


def _why_impossible(spec: Spec, settings: MotionSettings) -> str | None:
    if spec.state_layout is None or spec.action_layout is None:
        return "dataset.state_layout and dataset.action_layout must both be declared"
    for observation in spec.observations:
        if observation.is_in_camera_frame:
            return f"{observation.key!r} is in its camera's frame. Give that one's pose as dataset.extrinsics"
        if not kind_of(observation).is_point_set and observation.key != spec.state_key:
            return f"{observation.key!r} is neither a cloud nor the state, so it would stay behind"
    parts = [*spec.state_layout, *spec.action_layout]
    if any(part.kind in ("joints", "angle") for part in parts):
        return "joint angles cannot follow the scene"
    if any(part.kind == "speed" for part in parts):
        return "a speed may be along any axis, so it cannot be turned with the scene"
    if not spec.state_layout.positions or any(part.kind == "position" and part.size != 3 for part in parts):
        return "the state needs a position, and every position 3 axes"
    if settings.rotation and any(_is_delta_euler(part) for part in parts):
        return "delta_euler may be a rotation or a difference of angles, which turn differently. Set its rotation to 0"
    return None


def _is_delta_euler(part: Part) -> bool:
    return part.delta and part.kind == "euler"


def _move_batch(spec: Spec, settings: MotionSettings, batch: Batch) -> Batch:
    assert spec.state_layout and spec.action_layout
    state_name = f"{OBS_PREFIX}{spec.state_key}"
    agent_positions = batch[state_name][:, -1, spec.state_layout.positions[0].span].astype(np.float64)
    motions = _draw_motions(batch["key"], agent_positions, settings)

    layouts = {state_name: spec.state_layout, "action": spec.action_layout}
    for cloud in spec.of_kind("cloud"):
        layouts[OBS_PREFIX + cloud.key] = _CLOUD_LAYOUT
    for key, layout in frames_of(layouts).items():
        layouts[GOAL_PREFIX + key] = layout
    moved = {name: _move(batch[name], layout, motions) for name, layout in layouts.items() if name in batch}
    return {**batch, **moved}


def _draw_motions(rng_keys: NDArray[np.int64], pivots: NDArray, settings: MotionSettings) -> _Motions:
    """Draw a Gaussian rotation vector about each of the (b, 3) pivots, followed by a Gaussian shift.

    The pivot is the agent, because a turn about a faraway origin would be mostly a shift.
    """
    # SciPy loads slowly.
    from scipy.spatial.transform import Rotation
    from scipy.special import ndtri

    noise = ndtri(uniform(rng_keys, "rigid motion", 6))
    shift_noise = noise[:, :3]
    turn_noise = noise[:, 3:]
    if settings.axes == "z":
        shift_noise[:, 2] = 0
        turn_noise[:, :2] = 0
    rotations = Rotation.from_rotvec(settings.rotation * turn_noise)
    translations = pivots - rotations.apply(pivots) + settings.translation * shift_noise
    return _Motions(rotations, translations)


def _move(vectors: NDArray, layout: Layout, motions: _Motions) -> NDArray:
    """Move (b, ..., d) vectors with this layout. Deltas are taken to be in the world's frame."""
    moved = rearrange(vectors, "b ... d -> b (...) d").copy()
    # The vectors are rows, so R x is x @ R^T.
    transposed = rearrange(motions.rotations.as_matrix(), "b row column -> b column row").astype(vectors.dtype)
    translations = rearrange(motions.translations, "b xyz -> b 1 xyz").astype(vectors.dtype)
    for part in layout:
        entries = moved[..., part.span]
        if part.kind == "position" or (part.delta and part.kind == "axis_angle"):
            moved[..., part.span] = entries @ transposed + (0 if part.delta else translations)
        elif part.role == "rotation" and not _is_delta_euler(part):
            moved[..., part.span] = _turn_orientations(entries, part, motions.rotations)
    return moved.reshape(vectors.shape)


def _turn_orientations(orientations: NDArray, part: Part, rotations: "Rotation") -> NDArray:
    """Turn (b, t, part.size) orientations Q by b rotations R: to R Q, or to R Q R^-1 if they are deltas."""
    batch_size, n_steps, _ = orientations.shape
    turns = rotations[repeat(np.arange(batch_size), "b -> (b t)", t=n_steps)]
    turned = turns * to_rotation(rearrange(orientations, "b t d -> (b t) d"), part)
    if part.delta:
        turned = turned * turns.inv()
    return rearrange(from_rotation(turned, part), "(b t) d -> b t d", b=batch_size)
