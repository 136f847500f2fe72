"""robosuite's Lift, Can and Square, with a Panda under absolute pose control."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera
from pfp.geometry.poses import unpack_pose
from pfp.sim.base import Frame, vector_spaces
from pfp.sim.robosuite.base import Rendering, RobosuiteEnv, cloud_columns, cloud_spaces
from pfp.sim.robosuite.startup import global_numpy_seed
from pfp.tasks.robosuite.scenes import WRIST, Scene

CONTROL_HZ = 20
HOLD_STEPS = 10  # An object that was only knocked into place does not stay there this long.


class TabletopEnv(RobosuiteEnv):
    """Observes `robot_state` (10,), the object's pose (9,), `pcd_xyz` (P, 3) and any images; takes a 10-D pose. All
    are in the world frame.

    The cloud is fused from `cloud_cameras`. It is ray-cast or, with `cloud_from_depth`, rendered and has `pcd_color`.
    With `other_scene_cloud` it shows the object where it lies in an independently drawn scene, which tells whether a
    policy relies on its cloud.
    """

    def __init__(
        self,
        scene: Scene,
        rendering: Rendering,
        cloud_cameras: Sequence[str],
        cloud_from_depth: bool,
        other_scene_cloud: bool,
    ) -> None:
        poses = vector_spaces({"robot_state": (10,), scene.object_key: (9,)})
        super().__init__({**poses, **cloud_spaces(scene.cloud_points, cloud_from_depth)}, rendering)
        self.action_space = spaces.Box(-np.inf, np.inf, (10,), np.float32)
        self._scene, self._cloud_cameras = scene, cloud_cameras
        self._cloud_from_depth, self._other_scene_cloud = cloud_from_depth, other_scene_cloud

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        self._build_once()
        with global_numpy_seed(int(self.np_random.integers(2**32))):
            self._env.reset()
            position, quaternion, item = self._env.placement_initializer.sample()[self._scene.object_name]
        self._adopt_model()
        self._other_pose = np.concatenate([np.subtract(position, [0, 0, self._scene.drop]), quaternion])
        self._object_body, self._object_joint = self._model.body(item.root_body).id, item.joints[0]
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

    def raw_cloud(self) -> NDArray:
        """(N, 3 or 6): all that the cameras see, uncropped."""
        import mujoco

        data = self._data
        if self._other_scene_cloud:
            data = copy.copy(data)
            data.joint(self._object_joint).qpos = self._other_pose
            mujoco.mj_kinematics(self._model, data)
        gripper, views = data.site(self._env.robots[0].eef_site_id["right"]), []
        for name in self._cloud_cameras:
            camera = self._scene.depth_cameras[name]
            camera = camera.mounted_on(gripper.xpos, gripper.xmat.reshape(3, 3)) if name == WRIST else camera
            if self._cloud_from_depth:
                views.append(self._paint().colored_points(data, camera))
            else:
                views.append(self._views.cast_points(self._model, data, camera))
        return np.concatenate(views)

    def _make(self, robosuite: Any) -> Any:
        controller = robosuite.load_composite_controller_config(robot="Panda")
        controller["body_parts"]["right"].update(input_type="absolute", input_ref_frame="world")
        env = robosuite.make(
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
        for name in env.observation_names:
            env.modify_observable(name, "enabled", False)
        env.object_id_to_sensors = env.nut_id_to_sensors = {}  # Or a reset would look for the objects'.
        return env

    def _video_camera(self, size: int) -> Camera:
        return replace(self._scene.video_camera, size=(size, size))

    def _observe(self) -> Frame:
        frame = {**self._poses(self._scene.object_key, self._object_body), **self._images()}
        if self.wants("pcd_xyz") or (self._cloud_from_depth and self.wants("pcd_color")):
            frame.update(cloud_columns(self.raw_cloud(), self._scene.workspace, self._scene.cloud_points))
        return frame
