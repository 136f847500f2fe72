"""What differs between the tabletop tasks. Lengths are in metres, in the world frame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from pfp.geometry.cameras import Camera
from pfp.sim.base import Frame
from pfp.sim.clouds import Box

TABLE_HEIGHT = 0.8
WRIST = "wrist"  # The one depth camera whose pose is given in the gripper's frame.
_WRIST_CAMERA = Camera.looking_at((0.0, 0.065, -0.035), (0.0, 0.0, 0.035), field_of_view_deg=75, resolution=32)
_CUBE_RANGE = 0.1  # From the table's centre, in x and in y.
_CUBE_DROP_HEIGHT = 0.01


@dataclass(frozen=True, eq=False)
class Scene:
    """One of robosuite's tasks, with pfp's cameras and scripted expert for it.

    Attributes:
        env_name: robosuite's name for the task.
        object_name: robosuite's name for the object that is moved.
        object_key: The column of that object's pose.
        drop_height: How far above its resting place robosuite puts the object.
        depth_cameras: The cameras that a cloud may be fused from, by name.
        workspace: The cloud keeps the points that lie in any of these boxes.
        cloud_points: The number of points in the cloud.
        video_camera: The view of the videos.
        make_env_kwargs: Returns further keywords for `robosuite.make`.
        expert_name: The expert's class in `experts.py`.
    """

    env_name: str
    object_name: str
    object_key: str
    drop_height: float
    depth_cameras: Mapping[str, Camera]
    workspace: tuple[Box, ...]
    cloud_points: int
    video_camera: Camera
    make_env_kwargs: Callable[[], dict[str, Any]]
    expert_name: str

    def expert(self, seed: int) -> Callable[[Frame], NDArray]:
        """Build the scripted expert for the episode `seed`."""
        from pfp.tasks.robosuite import experts  # It imports SciPy, which loads slowly.

        return getattr(experts, self.expert_name)(seed)


def _wide_cube_placement() -> dict[str, Any]:
    """Spread the cube further than robosuite does, so that a policy has to look for it."""
    from robosuite.utils.placement_samplers import UniformRandomSampler

    placement = UniformRandomSampler(
        name="cube",
        x_range=(-_CUBE_RANGE, _CUBE_RANGE),
        y_range=(-_CUBE_RANGE, _CUBE_RANGE),
        rotation=None,  # Any yaw.
        ensure_object_boundary_in_range=False,
        reference_pos=(0, 0, TABLE_HEIGHT),
        z_offset=_CUBE_DROP_HEIGHT,
    )
    return {"placement_initializer": placement}


def _same_model_every_episode() -> dict[str, Any]:
    """Keep the MuJoCo model across resets. Compiling it takes a second, and nothing in it is random."""
    return {"hard_reset": False}


LIFT = Scene(
    env_name="Lift",
    object_name="cube",
    object_key="cube_pose",
    drop_height=_CUBE_DROP_HEIGHT,
    depth_cameras={
        "front": Camera.looking_at((0.5, 0.0, 1.25), (0.0, 0.0, 0.86), field_of_view_deg=36, resolution=64),
        "side": Camera.looking_at((0.0, 0.5, 1.25), (0.0, 0.0, 0.86), field_of_view_deg=36, resolution=64),
        WRIST: _WRIST_CAMERA,
    },
    workspace=((-0.25, -0.25, TABLE_HEIGHT + 0.004, 0.25, 0.25, TABLE_HEIGHT + 0.25),),
    cloud_points=256,
    video_camera=Camera.looking_at((0.75, 0.45, 1.3), (-0.08, 0.0, 0.97), field_of_view_deg=40, resolution=320),
    make_env_kwargs=_wide_cube_placement,
    expert_name="LiftExpert",
)

CAN = Scene(
    env_name="PickPlaceCan",
    object_name="Can",
    object_key="can_pose",
    drop_height=0.0,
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
    make_env_kwargs=_same_model_every_episode,
    expert_name="CanExpert",
)

SQUARE = Scene(
    env_name="NutAssemblySquare",
    object_name="SquareNut",
    object_key="nut_pose",
    drop_height=0.06,
    depth_cameras={
        "front": Camera.looking_at((0.6, 0.15, 1.45), (0.04, 0.14, 0.87), field_of_view_deg=38, resolution=56),
        "side": Camera.looking_at((-0.05, 0.7, 1.3), (0.0, 0.15, 0.87), field_of_view_deg=44, resolution=64),
        WRIST: _WRIST_CAMERA,
    },
    workspace=((-0.25, -0.03, 0.824, 0.35, 0.35, 1.02),),
    cloud_points=256,
    video_camera=Camera.looking_at((0.75, 0.65, 1.35), (0.02, 0.1, 0.95), field_of_view_deg=40, resolution=320),
    make_env_kwargs=_same_model_every_episode,
    expert_name="SquareExpert",
)
