"""robosuite's Lift, Can and Square: a Panda under absolute pose control, seen as a ray-cast point cloud."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.envs.base import Frame, Simulator
from pfp.envs.robosuite.scenes import WRIST, Scene
from pfp.envs.robosuite.startup import global_numpy_seed, import_robosuite
from pfp.geometry.clouds import is_inside, resize_evenly
from pfp.geometry.poses import pack_pose, unpack_pose

CONTROL_HZ = 20
FINGER_GAP = 0.08  # m, when fully open
HOLD_STEPS = 10  # An object that was only knocked into place does not stay there this long.


class TabletopEnv(Simulator):
    """Observes `robot_state` (10,), `pcd_xyz` (P, 3) and the object's pose (9,); takes a 10-D pose. All in the world
    frame. The cloud is fused from `cloud_cameras`.

    `gl_backend` is for video frames only; with None they are drawn from depth. With `other_scene_cloud` the cloud
    shows the object where it lies in an independently drawn scene, which tells whether a policy relies on its cloud.
    """

    def __init__(
        self, scene: Scene, cloud_cameras: Sequence[str], gl_backend: str | None = None, other_scene_cloud: bool = False
    ) -> None:
        shapes = {"robot_state": (10,), "pcd_xyz": (scene.cloud_points, 3), scene.object_key: (9,)}
        self.observation_space = spaces.Dict(
            {key: spaces.Box(-np.inf, np.inf, shape, np.float32) for key, shape in shapes.items()}
        )
        self.action_space = spaces.Box(-np.inf, np.inf, (10,), np.float32)
        self._scene, self._cloud_cameras = scene, cloud_cameras
        self._gl_backend = gl_backend
        self._other_scene_cloud = other_scene_cloud
        self._env: Any = None
        self._video_view: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        if self._env is None:
            self._build()
        self._close_video_view()  # robosuite may build a new model for each episode.
        with global_numpy_seed(int(self.np_random.integers(2**32))):
            self._env.reset()
            position, quaternion, item = self._env.placement_initializer.sample()[self._scene.object_name]
        self._other_pose = np.concatenate([np.subtract(position, [0, 0, self._scene.drop]), quaternion])
        self._model, self._data = self._env.sim.model._model, self._env.sim.data._data
        self._object_body, self._object_joint = self._model.body(item.root_body).id, item.joints[0]
        self._gripper_site = self._env.robots[0].eef_site_id["right"]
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
        from pfp.envs.robosuite.views import OpenGLView, RayView

        if self._gl_backend is None:
            return RayView(self._scene.video_camera).picture(self._model, self._data, self._object_body)
        self._video_view = self._video_view or OpenGLView(self._scene.video_camera, self._model)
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
        robosuite = import_robosuite(self._gl_backend)
        from pfp.envs.robosuite.views import RayView

        controller = robosuite.load_composite_controller_config(robot="Panda")
        controller["body_parts"]["right"].update(input_type="absolute", input_ref_frame="world")
        self._depth_views = {name: RayView(self._scene.depth_cameras[name]) for name in self._cloud_cameras}
        with global_numpy_seed(0):
            self._env = robosuite.make(
                self._scene.env_name,
                robots="Panda",
                controller_configs=controller,
                control_freq=CONTROL_HZ,
                ignore_done=True,
                has_offscreen_renderer=False,
                use_camera_obs=False,
                use_object_obs=False,
                **self._scene.options(),
            )
        # State is read from MuJoCo once a step; robosuite's sensors would run at every physics step.
        for name in self._env.observation_names:
            self._env.modify_observable(name, "enabled", False)
        self._env.object_id_to_sensors = self._env.nut_id_to_sensors = {}  # Or a reset would look for the objects'.

    def _observe(self) -> Frame:
        gripper, item = self._data.site(self._gripper_site), self._data.body(self._object_body)
        gap = sum(abs(self._data.joint(name).qpos[0]) for name in self._env.robots[0].gripper["right"].joints)
        frame = {
            "robot_state": pack_pose(gripper.xpos, gripper.xmat.reshape(3, 3), gap / FINGER_GAP),
            self._scene.object_key: pack_pose(item.xpos, item.xmat.reshape(3, 3), 0)[:9],
        }
        if self.wants("pcd_xyz"):
            frame["pcd_xyz"] = self._cloud()
        return frame

    def raw_cloud(self) -> NDArray:
        """(N, 3): all that the cameras see, uncropped."""
        import mujoco

        data = self._data
        if self._other_scene_cloud:
            data = copy.copy(data)
            data.joint(self._object_joint).qpos = self._other_pose
            mujoco.mj_kinematics(self._model, data)
        return np.concatenate(
            [
                view.points(self._model, data, self._gripper_site if name == WRIST else None)
                for name, view in self._depth_views.items()
            ]
        )

    def _cloud(self) -> NDArray[np.float32]:
        seen = self.raw_cloud()
        inside = seen[np.any([is_inside(seen, box) for box in self._scene.workspace], axis=0)]
        # With both the arm and the object gone from the workspace, the cameras still see the table.
        return resize_evenly(inside if len(inside) else seen, self._scene.cloud_points).astype(np.float32)
