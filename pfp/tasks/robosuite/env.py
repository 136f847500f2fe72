"""robosuite's Lift, Can and Square, with a Panda under absolute pose control."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera
from pfp.geometry.poses import unpack_pose
from pfp.sim.base import Frame, StepResult, sparse_reward_step
from pfp.sim.clouds import CLOUD_COLOR_KEY, CLOUD_KEY, cloud_columns, cloud_spaces
from pfp.sim.robosuite.base import ROBOT_POSE_SIZE, RobosuiteEnv, pose_spaces
from pfp.sim.robosuite.startup import global_numpy_seed
from pfp.sim.robosuite.substeps import shorten_substeps
from pfp.sim.scene_cameras import Rendering
from pfp.tasks.robosuite.scenes import WRIST, Scene

CONTROL_HZ = 20
# Success must last this many steps. An object that was only knocked into place does not stay there so long.
_HOLD_STEPS = 10
# robosuite's gripper commands.
_OPEN_GRIPPER = -1.0
_CLOSE_GRIPPER = 1.0


@dataclass(frozen=True)
class CloudSettings:
    """How the point cloud is made.

    Attributes:
        cameras: The scene's depth cameras whose points are fused.
        from_depth: Renders depth images with OpenGL, which gives the points colours. Otherwise rays are cast.
        from_other_scene: Shows the object where it lies in an independently drawn scene. A policy that relies on its
            cloud then fails.
    """

    cameras: Sequence[str]
    from_depth: bool
    from_other_scene: bool


class TabletopEnv(RobosuiteEnv):
    """A Panda and one object on a table.

    It observes `robot_state` (10,), the object's pose (9,), the cloud (point, 3) and any images. An action is the
    gripper's target as a 10-D pose. Poses and points are in metres in the world frame.
    """

    def __init__(self, scene: Scene, rendering: Rendering, cloud: CloudSettings) -> None:
        observed = {**pose_spaces(scene.object_key), **cloud_spaces(scene.cloud_points, colored=cloud.from_depth)}
        super().__init__(observed, rendering)
        self.action_space = spaces.Box(-np.inf, np.inf, (ROBOT_POSE_SIZE,), np.float32)
        self._scene = scene
        self._cloud = cloud

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        self._build_once()
        with global_numpy_seed(self._draw_scene_seed()):
            self._env.reset()
            other_placements = self._env.placement_initializer.sample()
        self._adopt_model()

        other_position, other_quaternion, scene_object = other_placements[self._scene.object_name]
        resting_position = np.subtract(other_position, [0, 0, self._scene.drop_height])
        self._pose_in_other_scene = np.concatenate([resting_position, other_quaternion])
        self._object_body_id = self._model.body(scene_object.root_body).id
        self._object_joint = scene_object.joints[0]
        self._steps_held = 0
        return self._observe(), {}

    def step(self, action: NDArray) -> StepResult:
        self._command(action)
        self._steps_held = self._steps_held + 1 if self._env._check_success() else 0
        return sparse_reward_step(self._observe(), success=self._steps_held >= _HOLD_STEPS)

    def _command(self, action: NDArray) -> None:
        """Run the physics for one step towards a 10-D target pose."""
        from scipy.spatial.transform import Rotation  # SciPy loads slowly.

        position, rotation, openness = unpack_pose(action)
        axis_angle = Rotation.from_matrix(rotation).as_rotvec()
        gripper_command = _OPEN_GRIPPER if openness > 0.5 else _CLOSE_GRIPPER
        self._env.step(np.concatenate([position, axis_angle, [gripper_command]]))

    def raw_cloud(self) -> NDArray:
        """Return all that the cloud's cameras see, uncropped: (point, 3), or (point, 6) with colours."""
        data = self._data_of_other_scene() if self._cloud.from_other_scene else self._data
        gripper = data.site(self._env.robots[0].eef_site_id["right"])
        clouds = []
        for name in self._cloud.cameras:
            camera = self._scene.depth_cameras[name]
            if name == WRIST:
                camera = camera.mounted_on(gripper.xpos, gripper.xmat.reshape(3, 3))
            if self._cloud.from_depth:
                clouds.append(self._open_renderer().colored_points(data, camera))
            else:
                clouds.append(self._views.cast_points(self._model, data, camera))
        return np.concatenate(clouds)

    def _data_of_other_scene(self) -> Any:
        """Copy MuJoCo's state, and move the object in the copy."""
        import mujoco

        data = copy.copy(self._data)
        data.joint(self._object_joint).qpos = self._pose_in_other_scene
        mujoco.mj_kinematics(self._model, data)
        return data

    def _observe(self) -> Frame:
        frame = self._observe_poses(self._scene.object_key, self._object_body_id)
        frame.update(self._observe_images())
        wants_colors = self._cloud.from_depth and self.wants(CLOUD_COLOR_KEY)
        if self.wants(CLOUD_KEY) or wants_colors:
            frame.update(cloud_columns(self.raw_cloud(), self._scene.workspace, self._scene.cloud_points))
        return frame

    def _make_env(self, robosuite: Any) -> Any:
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
            **self._scene.make_env_kwargs(),
        )
        # State is read from MuJoCo once a step; robosuite's sensors would run at every physics step.
        for name in env.observation_names:
            env.modify_observable(name, "enabled", False)
        # Without these, a reset of Can or Square would look for the sensors of their objects.
        env.object_id_to_sensors = {}
        env.nut_id_to_sensors = {}
        shorten_substeps(env)
        return env

    def _video_camera(self, size: int) -> Camera:
        return replace(self._scene.video_camera, size=(size, size))
