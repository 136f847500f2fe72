"""Reading a robomimic file's `env_args`, and turning them into arguments for the installed robosuite.

`env_args` describe the simulator that the file was recorded in: its `env_name`, and the `env_kwargs` it was built with.
"""

import copy
from collections.abc import Mapping
from typing import Any

from pfp.core.errors import PfpError

EnvArgs = Mapping[str, Any]

ROBOSUITE_ENV_TYPE = 1  # robomimic's code for it, in `env_args["type"]`.

# pfp renders by itself, and ends episodes by itself.
_FORCED_KWARGS = {
    "has_renderer": False,
    "has_offscreen_renderer": False,
    "use_camera_obs": False,
    "use_object_obs": True,
    "ignore_done": True,
}
_DROPPED_KWARG_PREFIXES = ("camera_", "render", "env_name", "env_lang")
_CONVERTIBLE_CONTROLLERS = ("OSC_POSE", "OSC_POSITION", "JOINT_POSITION", "JOINT_VELOCITY", "JOINT_TORQUE")
_RENAMED_CONTROLLER_KEYS = {"damping": "damping_ratio", "damping_limits": "damping_ratio_limits"}


def require_robosuite(env_args: Any) -> dict[str, Any]:
    """Return what a file stores as its `env_args`, or refuse it if it describes no robosuite simulator."""
    describes_robosuite = (
        isinstance(env_args, Mapping)
        and isinstance(env_args.get("env_kwargs"), Mapping)
        and env_args.get("type", ROBOSUITE_ENV_TYPE) == ROBOSUITE_ENV_TYPE
        and "robots" in env_args["env_kwargs"]
    )
    if not describes_robosuite:
        raise PfpError(
            "task=robomimic needs a file whose env_args describe a robosuite simulator: env_name, type 1, and "
            "env_kwargs with robots. To train without a simulator, pass task=real."
        )
    return env_args


def predates_robosuite_1_5(env_args: EnvArgs) -> bool:
    """Tell whether robosuite 1.4 or earlier recorded the file. Those versions have flat controller configs."""
    return any("body_parts" not in config for config in _stored_controllers(env_args) if config)


def robot_names(env_args: EnvArgs) -> list[str]:
    names = env_args["env_kwargs"]["robots"]
    return [names] if isinstance(names, str) else list(names)


def robot_controllers(env_args: EnvArgs) -> list[dict[str, Any] | None]:
    """Return a copy of each robot's controller config in robosuite 1.5's form, or None where it uses its default."""
    controllers: list[dict[str, Any] | None] = []
    for stored in _stored_controllers(env_args):
        if not stored:
            controllers.append(None)
        elif "body_parts" in stored:
            controllers.append(_with_arms_as_body_parts(stored))
        else:
            controllers.append(_convert_flat_controller(stored, env_args.get("env_version", "1.4 or earlier")))
    return controllers


def arm_controllers(env_args: EnvArgs) -> list[dict[str, Any]]:
    """Return the controller config of each robot's right arm, which is robosuite's name for a single arm."""
    default = {"type": "OSC_POSE"}
    return [config["body_parts"].get("right", {}) if config else default for config in robot_controllers(env_args)]


def has_pose_control(env_args: EnvArgs) -> bool:
    """Tell whether every arm is commanded by a pose or a change of pose, at a fixed stiffness."""
    arms = arm_controllers(env_args)
    return all(arm.get("type") == "OSC_POSE" and arm.get("impedance_mode", "fixed") == "fixed" for arm in arms)


def declares_absolute_actions(env_args: EnvArgs) -> bool:
    """Tell whether any arm's controller is configured to take absolute targets."""
    return any(arm.get("input_type") == "absolute" for arm in arm_controllers(env_args))


def make_arguments(robosuite: Any, env_args: EnvArgs, pose_frame: str | None) -> dict[str, Any]:
    """Build the keywords of `robosuite.make`.

    Args:
        robosuite: The imported package.
        env_args: The file's.
        pose_frame: `world` or `base` makes the arms take absolute poses in that frame. None keeps the file's control.
    """
    controllers = []
    for robot, stored in zip(robot_names(env_args), robot_controllers(env_args), strict=True):
        controller = stored or robosuite.load_composite_controller_config(robot=robot)
        if pose_frame:
            controller["body_parts"]["right"].update(input_type="absolute", input_ref_frame=pose_frame)
        controllers.append(controller)

    stored_kwargs = env_args["env_kwargs"]
    kwargs = {key: value for key, value in stored_kwargs.items() if not key.startswith(_DROPPED_KWARG_PREFIXES)}
    if predates_robosuite_1_5(env_args):
        kwargs.setdefault("lite_physics", False)  # 1.5's shortcut changes trajectories slightly.
    return {**kwargs, **_FORCED_KWARGS, "controller_configs": controllers}


def _stored_controllers(env_args: EnvArgs) -> list[Any]:
    """Return each robot's controller config as the file has it. A file may give one for all robots."""
    configs = env_args["env_kwargs"].get("controller_configs")
    return configs if isinstance(configs, list) else [configs] * len(robot_names(env_args))


def _with_arms_as_body_parts(stored: dict[str, Any]) -> dict[str, Any]:
    """Move the arms out of the group `arms`, as robosuite does when it loads a config file."""
    config = copy.deepcopy(stored)
    arms = config["body_parts"].pop("arms", {})
    config["body_parts"].update(arms)
    return config


def _convert_flat_controller(stored: dict[str, Any], recorded_version: str) -> dict[str, Any]:
    """Convert a single arm's config from before robosuite 1.5."""
    if stored.get("type") not in _CONVERTIBLE_CONTROLLERS:
        raise PfpError(
            f"The file's controller {stored.get('type')!r} is from robosuite {recorded_version}, "
            f"and has no equal in robosuite 1.5. These are converted: {', '.join(_CONVERTIBLE_CONTROLLERS)}."
        )
    arm = {_RENAMED_CONTROLLER_KEYS.get(key, key): value for key, value in copy.deepcopy(stored).items()}
    takes_deltas = arm.pop("control_delta", True)
    arm["input_type"] = "delta" if takes_deltas else "absolute"
    arm["input_ref_frame"] = "world"  # Those versions knew no other.
    arm["gripper"] = {"type": "GRIP"}
    return {"type": "BASIC", "body_parts": {"right": arm}}
