"""A robomimic file's own simulator, observations, actions and horizon."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.episodes import Episodes
from pfp.sim.clouds import CLOUD_COLOR_KEY, CLOUD_KEY
from pfp.sim.expert_goals import ExpertGoals
from pfp.sim.footprint import Footprint
from pfp.sim.scene_cameras import IMAGE_SUFFIX
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert, with_recorded_settings
from pfp.tasks.cameras import DEFAULT_CAMERAS, CameraTask, infer_camera_settings, require_names
from pfp.tasks.collect import collect_once
from pfp.tasks.robosuite import robomimic_file, scenes
from pfp.tasks.robosuite.env_args import (
    ROBOSUITE_ENV_TYPE,
    arm_controllers,
    declares_absolute_actions,
    has_pose_control,
    predates_robosuite_1_5,
    require_robosuite,
    robot_names,
)
from pfp.tasks.robosuite.resimulation import AbsoluteActions, RegeneratedObservations
from pfp.tasks.robosuite.robomimic_env import RecordedEnv, Recording, probe_simulator

log = logging.getLogger(__name__)

_SCENES_WITH_EXPERT = {scene.env_name: scene for scene in (scenes.LIFT, scenes.CAN, scenes.SQUARE)}
_ROBOT_SENSORS = ("eef_pos", "eef_quat", "gripper_qpos")
_ARM_ACTION_SIZE = 7  # Position, axis-angle and gripper.
_DEFAULT_CONTROL_HZ = 20


@dataclass(frozen=True)
class RobomimicTask(CameraTask):
    """The task that a robomimic file was recorded in. A setting that is None is filled in from the file.

    Attributes:
        actions: `delta` or `absolute`. A file's deltas can be converted to absolute poses, but not the reverse.
        horizon: The most steps in an episode.
        cloud_cameras: The cameras whose depth is fused into the cloud.
        workspace: The cloud's box in metres: the lowest x, y and z, then the highest. The default is above the table.
        env_name: Without a file, the robosuite task in which to collect scripted demonstrations.
        demos: How many of those to collect.
        env_args: The file's description of its simulator. It is always taken from the file.
        pose_frame: The frame of absolute actions, `world` or `base`. It is always taken from the file.
    """

    actions: str | None = None
    horizon: int | None = None
    cloud_cameras: Sequence[str] | None = None
    workspace: Sequence[float] | None = None
    env_name: str | None = None
    demos: int = 100
    env_args: dict[str, Any] | None = None
    pose_frame: str = "world"

    name = "robomimic"
    footprint = Footprint(first=810, further=160)
    replay_tolerance = 0.01  # robosuite's recorder leaves its controller at another pose for the first step.
    has_goals = True
    state_key = "robot0_eef_pos"
    cloud_settings = ("cloud_cameras", "workspace")
    collection_settings = ("demos",)  # Not `env_name`, which `fitted_to` checks against the file.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("task.actions", self.actions or "delta", ("delta", "absolute"))
        if self.horizon is not None:
            require_count("task.horizon", self.horizon)
        require_count("task.demos", self.demos)
        require_names("task.cloud_cameras", self.cloud_cameras)
        if self.workspace is not None and not _is_box(self.workspace):
            raise PfpError(f"task.workspace must be the lowest x, y, z and then the highest, but is {self.workspace}.")
        if self.env_name is not None:
            setting = "task.env_name, for which there must be a scripted expert,"
            require_choice(setting, self.env_name, _SCENES_WITH_EXPERT)

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        unused = super().unused_settings(obs_keys, has_data_path)
        if has_data_path:
            unused["pose_frame"] = "the frame is inferred from the dataset's actions"
            unused["env_args"] = "the simulator is built from the env_args in data_path"
        return unused

    # The simulator.

    @property
    def simulator_args(self) -> dict[str, Any]:
        """The file's `env_args` or, before there is a file, those of a stock Panda in `env_name`."""
        if self.env_args is None and self.env_name is None:
            raise PfpError("task=robomimic needs data_path=FILE.hdf5, or task.env_name= to record demonstrations in.")
        return self.env_args or {
            "env_name": self.env_name,
            "env_version": version("robosuite"),
            "type": ROBOSUITE_ENV_TYPE,
            "env_kwargs": {"robots": ["Panda"], "control_freq": _DEFAULT_CONTROL_HZ},
        }

    @property
    def control_hz(self) -> float:
        return self.simulator_args["env_kwargs"].get("control_freq", _DEFAULT_CONTROL_HZ)

    @property
    def max_steps(self) -> int:
        return self.horizon or robomimic_file.benchmark_horizon(self.simulator_args["env_name"])

    @property
    def state_layout(self) -> tuple[str, ...]:
        """Empty for several robots, or all their targets would be measured from the first robot's position."""
        return ("position",) if len(robot_names(self.simulator_args)) == 1 else ()

    @property
    def action_layout(self) -> tuple[str, ...]:
        """Empty unless every robot is one arm with a gripper, under pose control of fixed stiffness."""
        if not has_pose_control(self.simulator_args):
            return ()
        n_arms = len(arm_controllers(self.simulator_args))
        if probe_simulator(self.simulator_args).shapes["action"] != (_ARM_ACTION_SIZE * n_arms,):
            return ()
        if self.actions == "absolute":
            return ("position", "axis_angle", "gripper") * n_arms
        return ("delta_position", "delta_axis_angle", "gripper") * n_arms

    @property
    def obs_presets(self) -> Mapping[str, tuple[str, ...]]:
        n_robots = len(robot_names(self.env_args)) if self.env_args else 1
        robot_keys = []
        for robot in range(n_robots):
            robot_keys += [f"robot{robot}_{sensor}" for sensor in _ROBOT_SENSORS]
        if self.env_args:  # A gripper without fingers, such as Wipe's, has no joints to observe.
            shapes = probe_simulator(self.env_args).shapes
            robot_keys = [key for key in robot_keys if shapes.get(key) != (0,)]
        return {
            "state": (*robot_keys, "object"),
            "rgb": (*robot_keys, *self.image_keys),
            "pcd": (*robot_keys, CLOUD_KEY),
        }

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> "partial[RecordedEnv]":
        rendering = self.rendering(keys, videos, cloud_from_depth=True)
        contents = probe_simulator(self.simulator_args)
        cloud_cameras = tuple(self.cloud_cameras or DEFAULT_CAMERAS) if CLOUD_KEY in keys else ()
        image_cameras = [key.removesuffix(IMAGE_SUFFIX) for key in rendering.images]
        for camera in (*cloud_cameras, *image_cameras):
            require_choice("A camera", camera, contents.camera_names)

        needs_absolute_control = self.actions == "absolute" and not declares_absolute_actions(self.simulator_args)
        workspace: Any = tuple(self.workspace) if self.workspace else None
        recording = Recording(
            env_args=self.simulator_args,
            pose_frame=self.pose_frame if needs_absolute_control else None,
            shapes=contents.shapes,
            cloud_cameras=cloud_cameras,
            workspace=workspace,
            expert_scene=None if self.env_args else _SCENES_WITH_EXPERT[str(self.env_name)],
        )
        return partial(RecordedEnv, recording, rendering)

    def env_factory_with_goals(self, keys: Collection[str], videos: bool) -> EnvFactory:
        recording, rendering = self.env_factory(keys, videos).args
        recording = replace(recording, expert_scene=self._scene_for_goals())
        return partial(ExpertGoals, partial(RecordedEnv, recording, rendering), self.expert, self.max_steps)

    def _scene_for_goals(self) -> scenes.Scene:
        env_args = self.simulator_args
        is_steerable = robot_names(env_args) == ["Panda"] and "delta_position" in self.action_layout
        if env_args["env_name"] not in _SCENES_WITH_EXPERT or not is_steerable:
            raise PfpError(
                "This simulator gives no goals. A scripted expert makes them, and there is one only for "
                f"{', '.join(_SCENES_WITH_EXPERT)} with a Panda and delta actions. Set goal.source=null, or train "
                "without rollouts: rollout.episodes=0."
            )
        return _SCENES_WITH_EXPERT[env_args["env_name"]]

    def check_spec(self, spec: Spec) -> None:
        if self.env_args is None:
            raise PfpError("Only a model that was trained with task=robomimic knows which simulator to build.")
        if spec.goal:
            self._scene_for_goals()
        super().check_spec(spec)

    # Reading a file.

    def fitted_to(self, episodes: Episodes) -> Self:
        env_args = require_robosuite(episodes.metadata.get("env_args"))
        env_name = env_args["env_name"]
        if self.env_name not in (None, env_name):
            raise PfpError(f"{episodes.path} was recorded in {env_name}. Set task.env_name=null to use it.")

        pose_frame = robomimic_file.frame_of_stored_poses(episodes, env_args)
        stored_actions = "absolute" if pose_frame else "delta"
        if stored_actions == "absolute" and self.actions == "delta":
            raise PfpError(f"{episodes.path} holds absolute actions, which cannot become task.actions=delta.")
        if stored_actions == "delta" and self.actions == "absolute" and not has_pose_control(env_args):
            raise PfpError("task.actions=absolute needs arms under OSC_POSE with a fixed impedance.")

        mixed_operators = robomimic_file.has_mixed_operators(episodes)
        task = replace(
            self,
            env_args=env_args,
            actions=self.actions or stored_actions,
            horizon=self.horizon or robomimic_file.benchmark_horizon(env_name, mixed_operators),
            pose_frame=pose_frame or "world",
        )

        fallbacks = robomimic_file.benchmark_camera_settings(env_name)
        inferred = infer_camera_settings(CameraTask.adapt(task, episodes))
        fallbacks.update({name: value for name, value in inferred.items() if value})
        fallbacks.update(cloud_cameras=None, workspace=None)
        return with_recorded_settings(task, episodes, fallbacks)

    def adapt(self, episodes: Episodes) -> Episodes:
        """Make an outdated `object` anew, and convert the file's delta actions if absolute ones are asked for."""
        episodes = super().adapt(episodes)
        if self._may_have_old_object(episodes) and episodes.has("states"):
            with suppress(PfpError):  # `data_faults` reports the cause, if `object` is observed.
                if columns := self._differing_object_columns(episodes):
                    log.info("Columns %s of 'object' are of an older robosuite, so it is made from `states`.", columns)
                    episodes = self._with_simulated_object(episodes)
        if self.actions != "absolute" or robomimic_file.frame_of_stored_poses(episodes, self.simulator_args):
            return episodes
        return AbsoluteActions(episodes, replace(self, actions="delta").env_factory())

    def _may_have_old_object(self, episodes: Episodes) -> bool:
        """robosuite 1.5 changed the order or the sign of some of its parts."""
        is_made_by_pfp = "task_settings" in episodes.metadata
        return predates_robosuite_1_5(self.simulator_args) and episodes.has("object") and not is_made_by_pfp

    def _with_simulated_object(self, episodes: Episodes) -> RegeneratedObservations:
        return RegeneratedObservations(episodes, self.env_factory(), ["object"], self.recorded_start)

    def _differing_object_columns(self, episodes: Episodes) -> list[int]:
        with closing(self._with_simulated_object(episodes)) as simulated:
            return robomimic_file.differing_object_columns(episodes, simulated)

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        """Return the mode's columns. Without a mode, observe the file's images, else its cloud, else its state."""
        if obs_mode is None:
            obs_mode = self._infer_obs_mode(episodes)
            log.info("Inferred obs_mode=%s from the file's columns.", obs_mode)
        keys = self.keys_of_mode(obs_mode)
        missing_keys = [key for key in keys if not episodes.has(key)]
        if missing_keys:
            raise PfpError(
                f"{episodes.path} has no {', '.join(missing_keys)}. Make them from its states with `pfp convert "
                f"obs_mode={obs_mode}`, or name other columns with obs_keys=[...]."
            )
        return keys

    def _infer_obs_mode(self, episodes: Episodes) -> str:
        if episodes.has(self.image_keys[0]):
            return "rgb"
        return "pcd" if episodes.has(CLOUD_KEY) else "state"

    def regenerate(self, episodes: Episodes, obs_mode: str) -> RegeneratedObservations:
        """Return the file with this mode's observations, and all low-dimensional ones, made anew from its states."""
        task = replace(self.fitted_to(episodes), render=self.render)  # How the file was rendered no longer matters.
        keys = [key for key in task.recorded_keys(task.keys_of_mode(obs_mode)) if key != "states"]
        regenerated = RegeneratedObservations(episodes, task.env_factory(keys), keys, task.recorded_start)
        regenerated.metadata["task_settings"] = task.recording_metadata()["task_settings"]
        regenerated.drop_stored_renderings()  # They were made with other settings than the file now records.
        return regenerated

    def data_faults(self, episodes: Episodes, spec: Spec) -> Iterator[str]:
        """Report an `object` column from before robosuite 1.5 that `adapt` could not make anew."""
        if "object" not in spec.keys or not self._may_have_old_object(episodes):
            return
        origin = f"{episodes.path} is from robosuite {self.simulator_args.get('env_version', '1.4 or earlier')}"
        if not episodes.has("states"):
            yield (
                f"{origin}, and has no `states` to show that its 'object' is what {version('robosuite')} gives. "
                "Observe other columns with obs_keys, or train without the simulator: task=real."
            )
            return

        if columns := self._differing_object_columns(episodes):
            yield (
                f"{origin}, and columns {columns} of its 'object' differ from what {version('robosuite')} gives in the "
                f"same state. Make them anew with `pfp convert data_path={episodes.path} obs_mode=state out=NEW.hdf5`."
            )

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        """Restore an episode that pfp collected from its seed, and any other from its first state and its model."""
        if episodes.has("seed") and episodes.metadata.get("task") == self.name:
            return super().recorded_start(episodes, episode)
        model_file = robomimic_file.recorded_model_file(episodes, episode, self.simulator_args["env_name"])
        state = episodes.read("states", episode, 0, 1)[0]
        return {"options": {"state": state, "model_file": model_file}}

    # Collecting demonstrations.

    def default_data(self, keys: Collection[str]) -> Path:
        task = replace(self, actions=None, horizon=None)
        return collect_once(task, self.demos, task.recorded_keys(list(keys)), ".hdf5")

    def expert(self, seed: int) -> Expert:
        from pfp.tasks.robosuite.steering import as_deltas  # It imports SciPy, which loads slowly.

        if self.actions == "absolute":
            raise PfpError("Demonstrations are recorded as deltas. Pass task.actions=absolute when you train on them.")
        scene = _SCENES_WITH_EXPERT[self.simulator_args["env_name"]]
        return as_deltas(scene.expert(seed))

    def recorded_keys(self, keys: Sequence[str] | None) -> Sequence[str]:
        """Record every low-dimensional column, `keys`, and the colours of a cloud among them."""
        recorded = [*probe_simulator(self.simulator_args).shapes, *(keys or ())]
        if CLOUD_KEY in recorded:
            recorded.append(CLOUD_COLOR_KEY)
        return [key for key in dict.fromkeys(recorded) if key != "action"]

    def recording_metadata(self) -> dict[str, Any]:
        metadata = super().recording_metadata()
        config = self.config()
        metadata["task_settings"].update(cloud_cameras=config["cloud_cameras"], workspace=config["workspace"])
        metadata["env_args"] = self.simulator_args
        return metadata


def _is_box(bounds: Sequence[float]) -> bool:
    """Tell whether these are the lowest x, y and z, and then three higher ones."""
    return np.shape(bounds) == (6,) and all(low < high for low, high in zip(bounds[:3], bounds[3:], strict=True))
