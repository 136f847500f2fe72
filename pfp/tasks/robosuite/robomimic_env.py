"""The simulator that a robomimic file was recorded in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera
from pfp.geometry.clouds import is_inside
from pfp.sim.base import Frame, vector_spaces
from pfp.sim.robosuite.base import Rendering, RobosuiteEnv, cloud_columns, cloud_spaces
from pfp.sim.robosuite.startup import global_numpy_seed
from pfp.tasks.robosuite.env_args import make_arguments
from pfp.tasks.robosuite.scenes import Box, Scene

CLOUD_POINTS = 1024
_CLOUD_IMAGE_SIZE = (128, 128)


@dataclass(frozen=True)
class Recording:
    """`shapes` are those of the low-dimensional columns and of `action`. With `pose_frame`, the arms take poses in it.

    The cloud is what `cloud_cameras` see in `workspace` (None: above the table). With `expert_scene`, the frames also
    hold what its scripted expert reads.
    """

    env_args: Mapping[str, Any]
    pose_frame: str | None
    shapes: Mapping[str, tuple[int, ...]]
    cloud_cameras: tuple[str, ...] = ()
    workspace: Box | None = None
    expert_scene: Scene | None = None


class RecordedEnv(RobosuiteEnv):
    """Observes robosuite's keys under robomimic's names, and `states`. It succeeds when robosuite first says so.

    `reset(options={"state": ..., "model_file": ...})` restores a recorded start in place of the seed's.
    """

    def __init__(self, recording: Recording, rendering: Rendering) -> None:
        observed = vector_spaces({key: shape for key, shape in recording.shapes.items() if key != "action"})
        if "states" in observed:  # In full precision, or a replay would drift.
            observed["states"] = spaces.Box(-np.inf, np.inf, recording.shapes["states"], np.float64)
        if scene := recording.expert_scene:
            observed.update(vector_spaces({"robot_state": (10,), scene.object_key: (9,)}))
        super().__init__(
            {**observed, **(cloud_spaces(CLOUD_POINTS, True) if recording.cloud_cameras else {})}, rendering
        )
        self.action_space = spaces.Box(-np.inf, np.inf, recording.shapes.get("action", ()), np.float32)
        self._recording = recording

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """What the simulator really has, whatever was declared."""
        self.reset(seed=0, options={"observe": False})
        return {**{key: values.shape for key, values in self._vectors().items()}, "action": (self._env.action_dim,)}

    def camera_names(self) -> tuple[str, ...]:
        self._build_once()
        return self._env.sim.model.camera_names

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        self._build_once()
        options = options or {}
        with global_numpy_seed(0 if "state" in options else int(self.np_random.integers(2**32))):
            if options.get("model_file"):
                self._env.reset_from_xml_string(self._env.edit_model_xml(options["model_file"]))
            else:
                self._env.reset()
        self._adopt_model()
        if "state" in options:
            self.restore(options["state"])
            self._restart_controllers()
        info = {"model_file": self._env.model.get_xml()} if self._recording.expert_scene else {}
        return self.observe() if options.get("observe", True) else {}, info

    def restore(self, state: NDArray) -> None:
        """Go to a recorded step: time, then MuJoCo's positions and velocities."""
        if len(state) != (size := 1 + self._model.nq + self._model.nv):
            raise ValueError(f"a recorded state has {len(state)} numbers, and this simulator's has {size}")
        self._env.sim.set_state_from_flattened(np.asarray(state, np.float64))
        self._env.sim.forward()

    def visit(self, start: Mapping[str, Any], states: NDArray) -> list[Frame]:
        """The frame in each of an episode's recorded `states`, after a `reset` with the keywords `start`."""
        self.reset(**start)
        frames = []
        for state in states:
            self.restore(state)
            frames.append(self.observe())
        return frames

    def _restart_controllers(self) -> None:
        """They still hold the pose and the joints of the reset."""
        for robot in self._env.robots:
            robot.composite_controller.update_state()
            for name in robot.arms:
                arm = robot.part_controllers[name]
                arm.update(force=True)
                arm.update_initial_joints(arm.joint_pos.copy())

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        import mujoco

        self._env.step(np.asarray(action, np.float64))
        # These lag a physics step behind the state, and in a file's observations they do not.
        for update in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            update(self._model, self._data)
        solved = bool(self._env._check_success())
        return self.observe(), float(solved), solved, False, {"success": solved, "score": float(solved)}

    def goal_poses(self, action: NDArray) -> NDArray:
        """The action with each arm's delta replaced by the pose, in the world frame, that it now asks for."""
        from scipy.spatial.transform import Rotation

        absolute, start = np.array(action, np.float64), 0
        for robot in self._env.robots:
            arm = robot.part_controllers["right"]
            robot.composite_controller.update_state()
            arm.update(force=True)
            arm.set_goal(absolute[start : start + 6])
            position, rotation = arm.goal_pos, arm.goal_ori
            if arm.input_ref_frame == "base":
                position, rotation = arm.origin_pos + arm.origin_ori @ position, arm.origin_ori @ rotation
            absolute[start : start + 6] = *position, *Rotation.from_matrix(rotation).as_rotvec()
            start += robot.action_dim
        return absolute

    def observe(self) -> Frame:
        vectors = self._vectors()
        frame = {
            key: vectors[key].astype(self.observation_space[key].dtype)
            for key in self._recording.shapes
            if key in vectors
        }
        if scene := self._recording.expert_scene:
            frame.update(self._poses(scene.object_key, self._model.body(f"{scene.object_name}_main").id))
        if self._recording.cloud_cameras and (self.wants("pcd_xyz") or self.wants("pcd_color")):
            cameras = (self._named_camera(name, _CLOUD_IMAGE_SIZE) for name in self._recording.cloud_cameras)
            seen = np.concatenate([self._paint().colored_points(self._data, camera) for camera in cameras])
            box = self._recording.workspace or self._above_the_table()
            if self._data.time < 1e-3 and not is_inside(seen[:, :3], box).any():
                raise ValueError(f"the cameras see nothing inside task.workspace {list(box)}")
            frame.update(cloud_columns(seen, (box,), CLOUD_POINTS))
        return {**frame, **self._images()}

    def _vectors(self) -> Frame:
        sensed = self._env._get_observations(force_update=True)
        vectors = {
            key: np.asarray(values) for key, values in sensed.items() if key.startswith("robot") and "-" not in key
        }
        objects = {"object": sensed["object-state"]} if "object-state" in sensed else {}
        return {**vectors, **objects, "states": self._env.sim.get_state().flatten()}

    def _above_the_table(self) -> Box:
        height = self._env.table_offset[2] if hasattr(self._env, "table_offset") else 0.82  # The bins' floor.
        return -0.4, -0.55, height + 0.004, 0.4, 0.55, height + 0.3

    def _make(self, robosuite: Any) -> Any:
        env_args = self._recording.env_args
        env = robosuite.make(env_args["env_name"], **make_arguments(robosuite, env_args, self._recording.pose_frame))
        # The sensors are read once a step, when they are forced to; robosuite would poll them at every physics step.
        update = env._update_observables
        env._update_observables = lambda force=False: update(force=True) if force else None
        return env

    def _video_camera(self, size: int) -> Camera:
        return self._named_camera("agentview" if "agentview" in self.camera_names() else "frontview", (size, size))
