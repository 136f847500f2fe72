"""A robomimic file's own simulator, observations, actions and horizon."""

import json
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.episodes import Episodes
from pfp.sim.robosuite.base import Rendering
from pfp.tasks.base import Expert, with_recorded_settings
from pfp.tasks.cameras import USUAL_CAMERAS, CameraTask, require_names
from pfp.tasks.collect import collect_once
from pfp.tasks.robosuite import env_args as arguments
from pfp.tasks.robosuite import scenes
from pfp.tasks.robosuite.resimulation import AbsoluteActions, Regenerated
from pfp.tasks.robosuite.robomimic_env import RecordedEnv, Recording

log = logging.getLogger(__name__)

_SCRIPTED = {scene.env_name: scene for scene in (scenes.LIFT, scenes.CAN, scenes.SQUARE)}
# robomimic's, for proficient and for mixed operators.
_HORIZONS = {"TwoArmTransport": (700, 1100), "ToolHang": (700, 700)}
_USUAL_HORIZONS = (400, 500)
_CAMERAS: dict[str, dict[str, Any]] = {
    "TwoArmTransport": {"cameras": ["robot0_eye_in_hand", "robot1_eye_in_hand", "shouldercamera0", "shouldercamera1"]},
    "ToolHang": {"cameras": ["robot0_eye_in_hand", "sideview"], "image_size": 240},
}
_OBJECT_TOLERANCE = 0.005  # m, or a quaternion's units
_ROBOT_KEYS = ("eef_pos", "eef_quat", "gripper_qpos")


@dataclass(frozen=True)
class RobomimicTask(CameraTask):
    """`actions` is `delta` or `absolute`. Without a file, `demos` scripted ones are recorded in robosuite's `env_name`.

    `Recording` describes the cloud's settings. A None is filled in from the file, as `env_args` and `pose_frame`
    always are.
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
    replay_tolerance = 0.01  # robosuite's recorder leaves its controller at another pose for the first step.
    state_key = "robot0_eef_pos"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("task.actions", self.actions or "delta", ("delta", "absolute"))
        require_count("task.horizon", 1 if self.horizon is None else self.horizon)
        require_count("task.demos", self.demos)
        require_names("task.cloud_cameras", self.cloud_cameras)
        box = self.workspace
        if box is not None and not (np.shape(box) == (6,) and all(box[axis] < box[axis + 3] for axis in range(3))):
            raise PfpError(f"task.workspace must be the lowest x, y, z and then the highest, but is {self.workspace}.")
        if self.env_name is not None:
            require_choice("task.env_name, for which there must be a scripted expert,", self.env_name, _SCRIPTED)

    @property
    def _env_args(self) -> dict[str, Any]:
        if self.env_args is None and self.env_name is None:
            raise PfpError("task=robomimic needs data_path=FILE.hdf5, or task.env_name= to record demonstrations in.")
        stock = {"env_name": self.env_name, "env_version": version("robosuite"), "type": 1}
        return self.env_args or {**stock, "env_kwargs": {"robots": ["Panda"], "control_freq": 20}}

    @property
    def control_hz(self) -> float:
        return self._env_args["env_kwargs"].get("control_freq", 20)

    @property
    def max_steps(self) -> int:
        return self.horizon or _HORIZONS.get(self._env_args["env_name"], _USUAL_HORIZONS)[0]

    @property
    def state_layout(self) -> tuple[str, ...]:
        """None for several robots, or all their targets would be measured from the first."""
        return ("position",) if len(arguments.robots(self._env_args)) == 1 else ()

    @property
    def obs_presets(self) -> Mapping[str, tuple[str, ...]]:
        count = len(arguments.robots(self.env_args)) if self.env_args else 1
        robot = tuple(f"robot{index}_{key}" for index in range(count) for key in _ROBOT_KEYS)
        return {"state": (*robot, "object"), "rgb": (*robot, *self.image_keys), "pcd": (*robot, "pcd_xyz")}

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        """Without a mode, the file's cameras or cloud, if it has any."""
        if obs_mode is None:
            obs_mode = "rgb" if episodes.has(self.image_keys[0]) else "pcd" if episodes.has("pcd_xyz") else "state"
            log.info("Inferred obs_mode=%s from the file's columns.", obs_mode)
        if missing := [key for key in self.preset(obs_mode) if not episodes.has(key)]:
            raise PfpError(
                f"{episodes.path} has no {', '.join(missing)}. Make them from its states with `pfp convert "
                f"obs_mode={obs_mode}`, or name other columns with obs_keys=[...]."
            )
        return self.preset(obs_mode)

    @property
    def action_layout(self) -> tuple[str, ...]:
        """Empty unless every robot is one arm with a gripper, under pose control of fixed stiffness."""
        arms, delta = arguments.arms(self._env_args), "" if self.actions == "absolute" else "delta_"
        if not _takes_poses(self._env_args) or self._shapes["action"] != (7 * len(arms),):
            return ()
        return (f"{delta}position", f"{delta}axis_angle", "gripper") * len(arms)

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return _ask_simulator(json.dumps(self._env_args))[0]

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> "partial[RecordedEnv]":
        cloud_cameras = tuple(self.cloud_cameras or USUAL_CAMERAS) if "pcd_xyz" in keys else ()
        rendering = self.rendering(keys, videos, rendered_clouds=True)
        for camera in (*cloud_cameras, *(key.removesuffix("_image") for key in rendering.images)):
            require_choice("A camera", camera, _ask_simulator(json.dumps(self._env_args))[1])
        frame = self.pose_frame if self.actions == "absolute" and not _is_declared_absolute(self._env_args) else None
        scene = None if self.env_args else _SCRIPTED[str(self.env_name)]
        workspace: Any = self.workspace and tuple(self.workspace)
        return partial(
            RecordedEnv,
            Recording(self._env_args, frame, self._shapes, cloud_cameras, workspace, scene),
            rendering,
        )

    def fitted_to(self, episodes: Episodes) -> Self:
        env_args = episodes.metadata.get("env_args")
        arguments.require_robosuite(env_args)
        assert env_args is not None
        if self.env_name not in (None, env_args["env_name"]):
            raise PfpError(f"{episodes.path} was recorded in {env_args['env_name']}. Set task.env_name=null to use it.")
        frame = _frame_of_stored_poses(episodes, env_args)
        stored = "absolute" if frame else "delta"
        if stored == "absolute" and self.actions == "delta":
            raise PfpError(f"{episodes.path} holds absolute actions, which cannot become task.actions=delta.")
        if self.actions == "absolute" != stored and not _takes_poses(env_args):
            raise PfpError("task.actions=absolute needs arms under OSC_POSE with a fixed impedance.")
        is_mixed = {"better", "worse"} <= set(episodes.metadata.get("masks", ()))
        horizon = self.horizon or _HORIZONS.get(env_args["env_name"], _USUAL_HORIZONS)[is_mixed]
        task = replace(
            self, env_args=env_args, actions=self.actions or stored, horizon=horizon, pose_frame=frame or "world"
        )
        seen = {key: value for key, value in self.seen_cameras(episodes).items() if value}
        usual = {"cameras": None, "image_size": None, **_CAMERAS.get(env_args["env_name"], {})}
        return with_recorded_settings(task, episodes, {**usual, **seen, "cloud_cameras": None, "workspace": None})

    def adapt(self, episodes: Episodes) -> Episodes:
        if self.actions != "absolute" or _frame_of_stored_poses(episodes, self._env_args):
            return episodes
        return AbsoluteActions(episodes, replace(self, actions="delta").env_factory())

    def regenerate(self, episodes: Episodes, obs_mode: str) -> Regenerated:
        """The file with this mode's observations, and the low-dimensional ones, made anew from its states."""
        task = replace(self.fitted_to(episodes), render=self.render)
        keys = [key for key in task.recorded_keys(task.preset(obs_mode)) if key != "states"]
        made = Regenerated(episodes, task.env_factory(keys), keys, task.recorded_start)
        # Other frames were rendered with other settings than the file will now record.
        for key in [
            key
            for key in made.columns
            if key not in keys and key.endswith(("_image", "_depth", "pcd_xyz", "pcd_color"))
        ]:
            made.unreadable[key] = "it is not among the observations that are made anew"
            del made.columns[key]
        made.metadata["task_settings"] = task.recording_metadata()["task_settings"]
        return made

    def data_faults(self, episodes: Episodes, spec: Spec) -> Iterator[str]:
        """Before 1.5, robosuite ordered or signed some of the columns of `object` otherwise."""
        if not arguments.is_old(self._env_args) or "object" not in spec.keys or "task_settings" in episodes.metadata:
            return
        source = f"{episodes.path} is from robosuite {self._env_args.get('env_version', '1.4 or earlier')}"
        if not episodes.has("states"):
            yield (
                f"{source}, and has no `states` to show that its 'object' is what {version('robosuite')} gives. "
                "Observe other columns with obs_keys, or train without the simulator: task=real."
            )
            return
        with closing(Regenerated(episodes, self.env_factory(), ["object"], self.recorded_start)) as today:
            recorded, simulated = (own.read("object", 0) for own in (episodes, today))
        # Of most steps: robosuite's first has no relative poses yet.
        errors = np.median(np.abs(recorded - simulated), axis=0)
        if wrong := np.flatnonzero(errors > _OBJECT_TOLERANCE).tolist():
            yield (
                f"{source}, and columns {wrong} of its 'object' differ from what {version('robosuite')} gives in the "
                f"same state. Make them anew with `pfp convert data_path={episodes.path} obs_mode=state out=NEW.hdf5`."
            )

    def check_spec(self, spec: Spec) -> None:
        if self.env_args is None:
            raise PfpError("Only a model that was trained with task=robomimic knows which simulator to build.")
        super().check_spec(spec)

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        """A model file from before robosuite 1.5 names its parts differently, so there only the state is restored."""
        if episodes.has("seed") and episodes.metadata.get("task") == self.name:
            return super().recorded_start(episodes, episode)
        model_file = episodes.episode_metadata(episode).get("model_file")
        usable = model_file if model_file and re.search(r"gripper\d+_(right|left)_grip_site", model_file) else None
        if model_file and not usable and episode == 0:
            log.warning("%s has older robosuite's model files, so objects of random size may differ.", episodes.path)
        return {"options": {"state": episodes.read("states", episode, 0, 1)[0], "model_file": usable}}

    def expert(self, seed: int) -> Expert:
        from pfp.tasks.robosuite.experts import as_deltas

        if self.actions == "absolute":
            raise PfpError("Demonstrations are recorded as deltas. Pass task.actions=absolute when you train on them.")
        return as_deltas(_SCRIPTED[self._env_args["env_name"]].expert(seed))

    def recorded_keys(self, keys: Sequence[str] | None) -> Sequence[str]:
        colors = ["pcd_color"] if "pcd_xyz" in (keys or ()) else []
        return [key for key in dict.fromkeys([*self._shapes, *(keys or ()), *colors]) if key != "action"]

    def recording_metadata(self) -> dict[str, Any]:
        metadata = super().recording_metadata()
        cloud = {name: self.config()[name] for name in ("cloud_cameras", "workspace")}
        return {**metadata, "env_args": self._env_args, "task_settings": {**metadata["task_settings"], **cloud}}

    def own_data(self, keys: Collection[str]) -> Path:
        task = replace(self, actions=None, horizon=None)
        return collect_once(task, self.demos, task.recorded_keys(list(keys)), ".hdf5")


def _takes_poses(env_args: Mapping[str, Any]) -> bool:
    arms = arguments.arms(env_args)
    return all(arm.get("type") == "OSC_POSE" and arm.get("impedance_mode", "fixed") == "fixed" for arm in arms)


def _is_declared_absolute(env_args: Mapping[str, Any]) -> bool:
    return any(arm.get("input_type") == "absolute" for arm in arguments.arms(env_args))


def _frame_of_stored_poses(episodes: Episodes, env_args: Mapping[str, Any]) -> str | None:
    """None for deltas. Diffusion Policy's `_abs` files keep a delta controller in env_args, so the values must tell."""
    declared = arguments.arms(env_args)[0].get("input_ref_frame", "base")
    if _is_declared_absolute(env_args) or not _takes_poses(env_args):
        return declared if _is_declared_absolute(env_args) else None
    actions = episodes.read("action", 0)
    if episodes.has("robot0_eef_pos"):
        # A delta stays nowhere near the gripper's position.
        if np.linalg.norm(actions[:, :3] - episodes.read("robot0_eef_pos", 0), axis=1).max() < 0.2:
            return "world"
        declared = "base"
    # Three deltas within ±1 are at most √3 long, and a gripper that points down is turned by about π.
    return declared if np.median(np.linalg.norm(actions[:, 3:6], axis=1)) > 2 else None


@cache
def _ask_simulator(env_args: str) -> tuple[dict[str, tuple[int, ...]], tuple[str, ...]]:
    """The shapes of its columns and the names of its cameras."""
    parsed = json.loads(env_args)
    arguments.controllers(parsed)
    try:
        with closing(RecordedEnv(Recording(parsed, None, {}), Rendering())) as env:
            return env.shapes(), env.camera_names()
    except Exception as error:  # robosuite reports a wrong argument in many ways.
        raise PfpError(
            f"robosuite {version('robosuite')} cannot build {parsed.get('env_name')!r} from the file's env_args, of "
            f"version {parsed.get('env_version', 'unknown')}: {' '.join(str(error).split())[:400]}"
        ) from error
