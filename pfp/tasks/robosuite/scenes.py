"""What differs between the tabletop tasks. Lengths are metres in the world frame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pfp.geometry.cameras import Camera

TABLE_HEIGHT = 0.8
CUBE_RANGE = 0.1  # From the table's centre, in x and in y.
WRIST = "wrist"  # The camera whose position and target are in the gripper's frame.
_WRIST_CAMERA = Camera.looking_at((0.0, 0.065, -0.035), (0.0, 0.0, 0.035), field_of_view_deg=75, resolution=32)

Box = tuple[float, float, float, float, float, float]  # The lowest x, y, z, then the highest.


@dataclass(frozen=True, eq=False)
class Scene:
    """The cloud is `cloud_points` of what some `depth_cameras` see inside any box of `workspace`.

    `object_name` is robosuite's, and `object_key` the column of its pose. The object starts `drop` above where it
    comes to rest. `options` gives the further arguments of `robosuite.make`.
    """

    env_name: str
    object_name: str
    object_key: str
    drop: float
    depth_cameras: Mapping[str, Camera]
    workspace: tuple[Box, ...]
    cloud_points: int
    video_camera: Camera
    options: Callable[[], dict[str, Any]]
    expert_name: str

    def expert(self, seed: int) -> Any:
        return getattr(import_module("pfp.tasks.robosuite.experts"), self.expert_name)(seed)  # SciPy loads slowly.


def _wide_cube_placement() -> dict[str, Any]:
    from robosuite.utils.placement_samplers import UniformRandomSampler

    placement = UniformRandomSampler(
        name="cube",
        x_range=(-CUBE_RANGE, CUBE_RANGE),
        y_range=(-CUBE_RANGE, CUBE_RANGE),
        rotation=None,  # Any yaw.
        ensure_object_boundary_in_range=False,
        reference_pos=(0, 0, TABLE_HEIGHT),
        z_offset=0.01,
    )
    return {"placement_initializer": placement}


def _same_model_every_episode() -> dict[str, Any]:
    """Compiling it takes a second, and nothing in it is random."""
    return {"hard_reset": False}


LIFT = Scene(
    env_name="Lift",
    object_name="cube",
    object_key="cube_pose",
    drop=0.01,
    depth_cameras={
        "front": Camera.looking_at((0.5, 0.0, 1.25), (0.0, 0.0, 0.86), field_of_view_deg=36, resolution=64),
        "side": Camera.looking_at((0.0, 0.5, 1.25), (0.0, 0.0, 0.86), field_of_view_deg=36, resolution=64),
        WRIST: _WRIST_CAMERA,
    },
    workspace=((-0.25, -0.25, TABLE_HEIGHT + 0.004, 0.25, 0.25, TABLE_HEIGHT + 0.25),),
    cloud_points=256,
    video_camera=Camera.looking_at((0.75, 0.45, 1.3), (-0.08, 0.0, 0.97), field_of_view_deg=40, resolution=320),
    options=_wide_cube_placement,
    expert_name="LiftExpert",
)

CAN = Scene(
    env_name="PickPlaceCan",
    object_name="Can",
    object_key="can_pose",
    drop=0.0,
    depth_cameras={
        "front": Camera.looking_at((0.55, 0.0, 1.65), (0.1, 0.0, 0.85), field_of_view_deg=58, resolution=80),
        "side": Camera.looking_at((0.1, -0.7, 1.45), (0.1, -0.22, 0.85), field_of_view_deg=40, resolution=48),
        WRIST: _WRIST_CAMERA,
    },
    # The inside of the first bin and of the can's compartment, and the air above the walls.
    workspace=(
        (-0.085, -0.485, 0.824, 0.285, -0.015, 0.905),
        (0.115, 0.295, 0.824, 0.285, 0.515, 0.905),
        (-0.1, -0.5, 0.905, 0.3, 0.53, 1.03),
    ),
    cloud_points=256,
    video_camera=Camera.looking_at((1.05, 0.35, 1.65), (0.05, 0.0, 0.92), field_of_view_deg=48, resolution=320),
    options=_same_model_every_episode,
    expert_name="CanExpert",
)

SQUARE = Scene(
    env_name="NutAssemblySquare",
    object_name="SquareNut",
    object_key="nut_pose",
    drop=0.06,
    depth_cameras={
        "front": Camera.looking_at((0.6, 0.15, 1.45), (0.04, 0.14, 0.87), field_of_view_deg=38, resolution=56),
        "side": Camera.looking_at((-0.05, 0.7, 1.3), (0.0, 0.15, 0.87), field_of_view_deg=44, resolution=64),
        WRIST: _WRIST_CAMERA,
    },
    workspace=((-0.25, -0.03, 0.824, 0.35, 0.35, 1.02),),
    cloud_points=256,
    video_camera=Camera.looking_at((0.75, 0.65, 1.35), (0.02, 0.1, 0.95), field_of_view_deg=40, resolution=320),
    options=_same_model_every_episode,
    expert_name="SquareExpert",
)
