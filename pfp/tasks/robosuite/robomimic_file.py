"""What a robomimic file does not state, and pfp infers from its values or from robomimic's conventions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pfp.data.episodes import Episodes
from pfp.tasks.robosuite.env_args import EnvArgs, arm_controllers, declares_absolute_actions, has_pose_control

# An absolute target stays this close to the gripper, and a delta stays nowhere near the gripper's position.
_MAX_TARGET_DISTANCE = 0.2  # m
# Three deltas within ±1 are at most √3 long, and a gripper that points down is turned by about π.
_MIN_ABSOLUTE_ANGLE = 2  # rad
_OBJECT_TOLERANCE = 0.005  # m, or a quaternion's units


@dataclass(frozen=True)
class _Benchmark:
    """The settings of robomimic's benchmark for one simulator. None leaves pfp's default.

    Attributes:
        horizon: The most steps in an episode, for data from a proficient operator.
        mixed_horizon: The same, for data from operators of mixed skill.
    """

    horizon: int = 400
    mixed_horizon: int = 500
    cameras: tuple[str, ...] | None = None
    image_size: int | None = None


_UNUSUAL_BENCHMARKS = {
    "TwoArmTransport": _Benchmark(
        horizon=700,
        mixed_horizon=1100,
        cameras=("robot0_eye_in_hand", "robot1_eye_in_hand", "shouldercamera0", "shouldercamera1"),
    ),
    "ToolHang": _Benchmark(horizon=700, mixed_horizon=700, cameras=("robot0_eye_in_hand", "sideview"), image_size=240),
}


def benchmark_horizon(env_name: str, mixed_operators: bool = False) -> int:
    """Return the most steps that robomimic gives an episode of this simulator."""
    benchmark = _UNUSUAL_BENCHMARKS.get(env_name, _Benchmark())
    return benchmark.mixed_horizon if mixed_operators else benchmark.horizon


def benchmark_camera_settings(env_name: str) -> dict[str, Any]:
    """Return robomimic's `cameras` and `image_size` for this simulator, each None where it is the default."""
    benchmark = _UNUSUAL_BENCHMARKS.get(env_name, _Benchmark())
    cameras = list(benchmark.cameras) if benchmark.cameras else None
    return {"cameras": cameras, "image_size": benchmark.image_size}


def has_mixed_operators(episodes: Episodes) -> bool:
    """Tell whether this is a multi-human file. Those have masks that sort their episodes by the operator's skill."""
    return {"better", "worse"} <= set(episodes.metadata.get("masks", ()))


def frame_of_stored_poses(episodes: Episodes, env_args: EnvArgs) -> str | None:
    """Return the frame of the file's absolute actions, `world` or `base`, or None if the actions are deltas.

    Diffusion Policy's `_abs` files keep a delta controller in their `env_args`, so the first episode's values decide.
    """
    declared_frame = arm_controllers(env_args)[0].get("input_ref_frame", "base")
    if declares_absolute_actions(env_args):
        return declared_frame
    if not has_pose_control(env_args):
        return None

    actions = episodes.read("action", 0)
    likely_frame = declared_frame
    if episodes.has("robot0_eef_pos"):
        distances = np.linalg.norm(actions[:, :3] - episodes.read("robot0_eef_pos", 0), axis=1)
        if distances.max() < _MAX_TARGET_DISTANCE:
            return "world"
        likely_frame = "base"
    angles = np.linalg.norm(actions[:, 3:6], axis=1)
    return likely_frame if np.median(angles) > _MIN_ABSOLUTE_ANGLE else None


def recorded_model_file(episodes: Episodes, episode: int, env_name: str) -> str | None:
    """Return an episode's MuJoCo XML, if it has one. Refuse an episode whose scene cannot be restored without it."""
    model_file = episodes.episode_metadata(episode).get("model_file")
    if not model_file and env_name == "Door":
        raise episodes.fault(
            "states", episode, "does not say where the door stands, and the demo has no attribute model_file that does"
        )
    return model_file or None


def differing_object_columns(recorded: Episodes, simulated: Episodes) -> list[int]:
    """List the columns of `object` that differ between the first episodes of two datasets."""
    errors = np.abs(recorded.read("object", 0) - simulated.read("object", 0))
    # Not the largest, since robosuite has no relative poses in the first step. Nor the median, since the gripper's
    # offset from an object that it holds is near zero with either sign.
    return np.flatnonzero(np.quantile(errors, 0.9, axis=0) > _OBJECT_TOLERANCE).tolist()
