"""robosuite's Lift: a Panda under absolute pose control, seen as a ray-cast point cloud."""

import copy
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.envs.base import Frame, Simulator
from pfp.geometry.cameras import Camera
from pfp.geometry.clouds import crop, resize_evenly
from pfp.geometry.poses import pack_pose, unpack_pose

CONTROL_HZ = 20
CLOUD_POINTS = 256
TABLE_HEIGHT = 0.8  # m
CUBE_RANGE = 0.1  # m from the table's centre, in x and in y
FINGER_GAP = 0.08  # m, when fully open
HOLD_STEPS = 10  # A cube that was only knocked into the air does not stay there this long.

_DEPTH_CAMERA = Camera((0.5, 0.0, 1.25), (0.0, 0.0, 0.86), field_of_view_deg=36, resolution=64)
_VIDEO_CAMERA = Camera((0.75, 0.45, 1.3), (-0.08, 0.0, 0.97), field_of_view_deg=40, resolution=320)
_WORKSPACE = np.array([-0.25, -0.25, TABLE_HEIGHT + 0.004]), np.array([0.25, 0.25, TABLE_HEIGHT + 0.25])


class LiftEnv(Simulator):
    """Observes `robot_state` (10,), `pcd_xyz` (256, 3) and `cube_pose` (9,); takes a 10-D pose. All in the world frame.

    `gl_backend` is for video frames only; with None they are drawn from depth. With `other_scene_cloud` the cloud
    shows the cube where it lies in an independently drawn scene, which tells whether a policy relies on its cloud.
    """

    def __init__(self, gl_backend: str | None = None, other_scene_cloud: bool = False) -> None:
        shapes = {"robot_state": (10,), "pcd_xyz": (CLOUD_POINTS, 3), "cube_pose": (9,)}
        self.observation_space = spaces.Dict(
            {key: spaces.Box(-np.inf, np.inf, shape, np.float32) for key, shape in shapes.items()}
        )
        self.action_space = spaces.Box(-np.inf, np.inf, (10,), np.float32)
        self._gl_backend = gl_backend
        self._other_scene_cloud = other_scene_cloud
        self._env: Any = None
        self._video_view: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        if self._env is None:
            self._build()
        self._close_video_view()  # robosuite builds a new model for each episode.
        with _global_numpy_seed(int(self.np_random.integers(2**32))):
            self._env.reset()
            position, quaternion, _ = self._env.placement_initializer.sample()["cube"]
        self._other_cube = np.concatenate([position, quaternion])
        self._other_cube[2] -= self._env.placement_initializer.z_offset  # Cubes are dropped; this one has landed.
        self._model, self._data = self._env.sim.model._model, self._env.sim.data._data
        self._steps_held = 0
        return self._observe(), {}

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        from scipy.spatial.transform import Rotation

        position, rotation, openness = unpack_pose(action)
        grip = -1.0 if openness > 0.5 else 1.0
        self._env.step(np.concatenate([position, Rotation.from_matrix(rotation).as_rotvec(), [grip]]))
        self._steps_held = self._steps_held + 1 if self._env._check_success() else 0
        solved = self._steps_held >= HOLD_STEPS
        return self._observe(), float(solved), solved, False, {"success": solved, "score": float(solved)}

    def render(self) -> Any:
        from pfp.envs.mujoco_views import OpenGLView, RayView

        if self._gl_backend is None:
            return RayView(_VIDEO_CAMERA).picture(self._model, self._data, self._env.cube_body_id)
        self._video_view = self._video_view or OpenGLView(_VIDEO_CAMERA, self._model)
        return self._video_view.picture(self._data)

    def close(self) -> None:
        self._close_video_view()
        if self._env is not None:
            self._env.close()
            self._env = None

    def _close_video_view(self) -> None:
        if self._video_view is not None:
            self._video_view.close()
            self._video_view = None

    def _build(self) -> None:
        with _simulator_imports(self._gl_backend):
            from pfp.envs.mujoco_views import RayView  # isort: skip
            import robosuite
            from robosuite.utils.placement_samplers import UniformRandomSampler

            controller = robosuite.load_composite_controller_config(robot="Panda")
        controller["body_parts"]["right"].update(input_type="absolute", input_ref_frame="world")
        placement = UniformRandomSampler(
            name="cube",
            x_range=(-CUBE_RANGE, CUBE_RANGE),
            y_range=(-CUBE_RANGE, CUBE_RANGE),
            rotation=None,  # Any yaw.
            ensure_object_boundary_in_range=False,
            reference_pos=(0, 0, TABLE_HEIGHT),
            z_offset=0.01,
        )
        self._depth_view = RayView(_DEPTH_CAMERA)
        with _global_numpy_seed(0):
            self._env = robosuite.make(
                "Lift",
                robots="Panda",
                controller_configs=controller,
                placement_initializer=placement,
                control_freq=CONTROL_HZ,
                ignore_done=True,
                has_offscreen_renderer=False,
                use_camera_obs=False,
                use_object_obs=False,
            )
        # State is read from MuJoCo once a step; robosuite's sensors would run at every physics step.
        for name in self._env.observation_names:
            self._env.modify_observable(name, "enabled", False)

    def _observe(self) -> Frame:
        robot = self._env.robots[0]
        gripper, cube = self._data.site(robot.eef_site_id["right"]), self._data.body(self._env.cube_body_id)
        gap = sum(abs(self._data.joint(name).qpos[0]) for name in robot.gripper["right"].joints)
        frame = {
            "robot_state": pack_pose(gripper.xpos, gripper.xmat.reshape(3, 3), gap / FINGER_GAP),
            "cube_pose": pack_pose(cube.xpos, cube.xmat.reshape(3, 3), 0)[:9],
        }
        if self.wants("pcd_xyz"):
            frame["pcd_xyz"] = self._cloud()
        return frame

    def _cloud(self) -> NDArray[np.float32]:
        import mujoco

        data = self._data
        if self._other_scene_cloud:
            data = copy.copy(data)
            data.joint(self._env.cube.joints[0]).qpos = self._other_cube
            mujoco.mj_kinematics(self._model, data)
        seen = self._depth_view.points(self._model, data)
        inside = crop(seen, *_WORKSPACE)
        # With both the arm and the cube gone from the workspace, the camera still sees the table.
        return resize_evenly(inside if len(inside) else seen, CLOUD_POINTS).astype(np.float32)


@contextmanager
def _simulator_imports(gl_backend: str | None) -> Iterator[None]:
    """Import MuJoCo, then robosuite, inside this: the first reads `MUJOCO_GL`, and the second overwrites it."""
    before = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = gl_backend or "disable"
    logger = logging.getLogger("robosuite_logs")
    logger.addFilter(lambda record: record.levelno >= logging.ERROR)  # It warns of extras that Lift does not use.
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]
        if before is not None:
            os.environ["MUJOCO_GL"] = before


@contextmanager
def _global_numpy_seed(seed: int) -> Iterator[None]:
    """robosuite draws its scenes from NumPy's global generator."""
    before = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(before)
