"""The simulator that a robomimic file was recorded in."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.geometry.cameras import Camera
from pfp.geometry.clouds import is_inside
from pfp.sim.base import Frame, StepResult, sparse_reward_step, vector_spaces
from pfp.sim.clouds import CLOUD_COLOR_KEY, CLOUD_KEY, Box, cloud_columns, cloud_spaces
from pfp.sim.robosuite.base import RobosuiteEnv, pose_spaces
from pfp.sim.robosuite.startup import global_numpy_seed
from pfp.sim.scene_cameras import Rendering
from pfp.tasks.robosuite import old_models
from pfp.tasks.robosuite.env_args import EnvArgs, make_arguments, robot_controllers
from pfp.tasks.robosuite.scenes import Scene

_CLOUD_POINTS = 1024
_DEPTH_IMAGE_SIZE = (128, 128)
_ARM_POSE_SIZE = 6  # Position and axis-angle.
_START_TIME = 1e-3  # s. MuJoCo's clock is below it only before the first step.
_MAX_QUOTED_ERROR = 400  # Characters.

# The cloud's default workspace, in metres. It starts just above the table, to leave the table out.
_WORKSPACE_HALF_X = 0.4
_WORKSPACE_HALF_Y = 0.55
_WORKSPACE_BOTTOM = 0.004
_WORKSPACE_TOP = 0.3
_BIN_FLOOR_HEIGHT = 0.82  # It stands in for the table in scenes that have none.


@dataclass(frozen=True)
class Recording:
    """Which simulator to build, and what it observes besides images.

    Attributes:
        env_args: The file's description of its simulator.
        pose_frame: `world` or `base` makes the arms take absolute poses in that frame. None keeps the file's control.
        shapes: The shapes of the low-dimensional columns and of `action`.
        cloud_cameras: The cameras whose depth is fused into a coloured cloud. With none, there is no cloud.
        workspace: The box that the cloud is cropped to. None is the space above the table.
        expert_scene: For collecting demonstrations. The frames then also hold the poses that its expert reads.
    """

    env_args: EnvArgs
    pose_frame: str | None
    shapes: Mapping[str, tuple[int, ...]]
    cloud_cameras: tuple[str, ...] = ()
    workspace: Box | None = None
    expert_scene: Scene | None = None


@dataclass(frozen=True)
class SimulatorContents:
    """The shapes of a simulator's low-dimensional columns and of `action`, and the names of its cameras."""

    shapes: Mapping[str, tuple[int, ...]]
    camera_names: tuple[str, ...]


class RecordedEnv(RobosuiteEnv):
    """A robomimic file's simulator.

    It observes robosuite's sensors under robomimic's names, and MuJoCo's state as `states`. An episode ends as soon as
    robosuite reports success.
    """

    restores_states = True

    def __init__(self, recording: Recording, rendering: Rendering) -> None:
        observed = vector_spaces({key: shape for key, shape in recording.shapes.items() if key != "action"})
        if "states" in observed:  # In full precision, or a replay would drift.
            observed["states"] = spaces.Box(-np.inf, np.inf, recording.shapes["states"], np.float64)
        if recording.expert_scene:
            observed.update(pose_spaces(recording.expert_scene.object_key))
        if recording.cloud_cameras:
            observed.update(cloud_spaces(_CLOUD_POINTS, colored=True))
        super().__init__(observed, rendering)
        self.action_space = spaces.Box(-np.inf, np.inf, recording.shapes.get("action", ()), np.float32)
        self._recording = recording

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        """Start the seed's episode or, with `options={"state": ..., "model_file": ...}`, restore a recorded start."""
        super().reset(seed=seed)
        self._build_once()
        options = options or {}
        is_recorded_start = "state" in options
        with global_numpy_seed(0 if is_recorded_start else self._draw_scene_seed()):
            if options.get("model_file"):
                self._env.reset_from_xml_string(self._loadable_model(options["model_file"]))
            else:
                self._env.reset()
        self._adopt_model()
        if is_recorded_start:
            self.restore(options["state"])
            self._restart_controllers()

        # A collected file stores each episode's model, as robomimic's do.
        info = {"model_file": self._env.model.get_xml()} if self._recording.expert_scene else {}
        return self.observe(), info

    def _loadable_model(self, model_file: str) -> str:
        if old_models.is_loadable(model_file):
            return self._env.edit_model_xml(model_file)
        return old_models.with_recorded_scene(self._env.model.get_xml(), model_file)

    def step(self, action: NDArray) -> StepResult:
        import mujoco

        self._env.step(np.asarray(action, np.float64))
        # MuJoCo leaves the poses of bodies and cameras a physics step behind the state. A file's observations are not.
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
        success = bool(self._env._check_success())
        return sparse_reward_step(self.observe(), success)

    def observe(self) -> Frame:
        """Return the frame of the present state."""
        sensed = self._read_sensors()
        declared_keys = [key for key in self._recording.shapes if key in sensed]
        frame = {key: sensed[key].astype(self.observation_space[key].dtype) for key in declared_keys}

        scene = self._recording.expert_scene
        if scene:
            object_body_id = self._model.body(f"{scene.object_name}_main").id
            frame.update(self._observe_poses(scene.object_key, object_body_id))
        if self._recording.cloud_cameras and (self.wants(CLOUD_KEY) or self.wants(CLOUD_COLOR_KEY)):
            frame.update(self._observe_cloud())
        frame.update(self._observe_images())
        return frame

    def restore(self, state: NDArray) -> None:
        """Go to a recorded state, which holds the time, then MuJoCo's positions, then its velocities."""
        state_size = 1 + self._model.nq + self._model.nv
        if len(state) != state_size:
            raise ValueError(f"a recorded state has {len(state)} numbers, and this simulator's has {state_size}")
        self._env.sim.set_state_from_flattened(np.asarray(state, np.float64))
        self._env.sim.forward()

    def visit(self, start: Mapping[str, Any], states: NDArray) -> list[Frame]:
        self.reset(**start)
        frames = []
        for state in states:
            self.restore(state)
            frames.append(self.observe())
        return frames

    def to_absolute_action(self, action: NDArray) -> NDArray:
        """Replace each arm's delta by the pose that it asks for in the present state.

        Returns:
            The action, with a position in metres and an axis-angle for each arm, both in the world frame. The grippers'
            commands are unchanged.
        """
        absolute_action = np.array(action, np.float64)
        first_column = 0
        for robot in self._env.robots:
            arm_columns = slice(first_column, first_column + _ARM_POSE_SIZE)
            absolute_action[arm_columns] = _goal_pose(robot, absolute_action[arm_columns])
            first_column += robot.action_dim
        return absolute_action

    def contents(self) -> SimulatorContents:
        """Build the simulation, and report what it really has, whatever the `Recording` declares."""
        self.reset(seed=0)
        shapes = {key: vector.shape for key, vector in self._read_sensors().items()}
        shapes["action"] = (self._env.action_dim,)
        return SimulatorContents(shapes, self._env.sim.model.camera_names)

    def _restart_controllers(self) -> None:
        """Tell the controllers of a restored state. They still hold the pose and the joints of the reset."""
        for robot in self._env.robots:
            robot.composite_controller.update_state()
            for arm in robot.arms:
                controller = robot.part_controllers[arm]
                controller.update(force=True)
                controller.update_initial_joints(controller.joint_pos.copy())

    def _read_sensors(self) -> Frame:
        """Read the low-dimensional columns, under robomimic's names."""
        readings = self._env._get_observations(force_update=True)
        vectors = {}
        for key, reading in readings.items():
            if key.startswith("robot") and "-" not in key:  # "robot0_proprio-state" only joins the others.
                vectors[key] = np.asarray(reading)
        if "object-state" in readings:
            vectors["object"] = readings["object-state"]
        vectors["states"] = self._env.sim.get_state().flatten()
        return vectors

    def _observe_cloud(self) -> Frame:
        clouds = []
        for name in self._recording.cloud_cameras:
            camera = self._named_camera(name, _DEPTH_IMAGE_SIZE)
            clouds.append(self._open_renderer().colored_points(self._data, camera))
        seen_points = np.concatenate(clouds)

        workspace = self._recording.workspace or self._space_above_table()
        if self._data.time < _START_TIME and not is_inside(seen_points[:, :3], workspace).any():
            raise ValueError(f"the cameras see nothing inside task.workspace {list(workspace)}")
        return cloud_columns(seen_points, [workspace], _CLOUD_POINTS)

    def _space_above_table(self) -> Box:
        table_height = self._env.table_offset[2] if hasattr(self._env, "table_offset") else _BIN_FLOOR_HEIGHT
        lowest = (-_WORKSPACE_HALF_X, -_WORKSPACE_HALF_Y, table_height + _WORKSPACE_BOTTOM)
        highest = (_WORKSPACE_HALF_X, _WORKSPACE_HALF_Y, table_height + _WORKSPACE_TOP)
        return (*lowest, *highest)

    def _make_env(self, robosuite: Any) -> Any:
        env_args = self._recording.env_args
        if env_args["env_name"] not in robosuite.ALL_ENVIRONMENTS:
            raise PfpError(
                f"The file was recorded in {env_args['env_name']!r}, which robosuite {version('robosuite')} does not "
                "have. It comes from another package, such as MimicGen, so pfp can neither replay the file nor make "
                "observations from its states. To train on the observations that it holds, pass task=real."
            )
        env = robosuite.make(env_args["env_name"], **make_arguments(robosuite, env_args, self._recording.pose_frame))
        update_sensors = env._update_observables

        # robosuite would poll its sensors at every physics step. `_read_sensors` forces one update a control step.
        def update_sensors_if_forced(force: bool = False) -> None:
            if force:
                update_sensors(force=True)

        env._update_observables = update_sensors_if_forced
        return env

    def _video_camera(self, size: int) -> Camera:
        name = "agentview" if "agentview" in self._env.sim.model.camera_names else "frontview"
        return self._named_camera(name, (size, size))


def _goal_pose(robot: Any, delta: NDArray) -> NDArray:
    """Let the arm's controller turn a (6,) delta into its goal: a position and an axis-angle in the world frame."""
    from scipy.spatial.transform import Rotation  # SciPy loads slowly.

    controller = robot.part_controllers["right"]
    robot.composite_controller.update_state()
    controller.update(force=True)
    controller.set_goal(delta)

    position = controller.goal_pos
    rotation = controller.goal_ori
    if controller.input_ref_frame == "base":
        position = controller.origin_pos + controller.origin_ori @ position
        rotation = controller.origin_ori @ rotation
    return np.concatenate([position, Rotation.from_matrix(rotation).as_rotvec()])


def probe_simulator(env_args: EnvArgs) -> SimulatorContents:
    """Find out what the simulator of `env_args` has. It is built for that once in a process."""
    return _probe_simulator(json.dumps(env_args))


@cache
def _probe_simulator(env_args_json: str) -> SimulatorContents:
    env_args = json.loads(env_args_json)
    robot_controllers(env_args)  # It refuses a controller that cannot be converted, with a message of its own.
    try:
        with closing(RecordedEnv(Recording(env_args, pose_frame=None, shapes={}), Rendering())) as env:
            return env.contents()
    except PfpError:
        raise
    except Exception as error:  # robosuite reports a wrong argument in many ways.
        cause = " ".join(str(error).split())[:_MAX_QUOTED_ERROR]
        raise PfpError(
            f"robosuite {version('robosuite')} cannot build {env_args.get('env_name')!r} from the file's env_args, of "
            f"version {env_args.get('env_version', 'unknown')}: {cause}"
        ) from error
