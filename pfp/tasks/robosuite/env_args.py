"""A robomimic file's `env_args`, as the arguments of the installed robosuite."""

import copy
from collections.abc import Mapping
from typing import Any

from pfp.core.errors import PfpError

_ROBOSUITE_TYPE = 1
# pfp renders by itself, and ends episodes by itself.
_OWN_ARGUMENTS = {
    "has_renderer": False,
    "has_offscreen_renderer": False,
    "use_camera_obs": False,
    "use_object_obs": True,
    "ignore_done": True,
}
_UNUSED_PREFIXES = ("camera_", "render", "env_name", "env_lang")
_SINGLE_ARM_CONTROLLERS = ("OSC_POSE", "OSC_POSITION", "JOINT_POSITION", "JOINT_VELOCITY", "JOINT_TORQUE")


def require_robosuite(env_args: Any) -> None:
    is_whole = isinstance(env_args, Mapping) and isinstance(env_args.get("env_kwargs"), Mapping)
    if (
        not is_whole
        or env_args.get("type", _ROBOSUITE_TYPE) != _ROBOSUITE_TYPE
        or "robots" not in env_args["env_kwargs"]
    ):
        raise PfpError(
            "task=robomimic needs a file whose env_args describe a robosuite simulator: env_name, type 1, and "
            "env_kwargs with robots. To train without a simulator, pass task=real."
        )


def is_old(env_args: Mapping[str, Any]) -> bool:
    """Whether robosuite 1.4 or earlier recorded it: those have one flat controller config."""
    return any("body_parts" not in config for config in _controller_configs(env_args) if config)


def robots(env_args: Mapping[str, Any]) -> list[str]:
    names = env_args["env_kwargs"]["robots"]
    return [names] if isinstance(names, str) else list(names)


def _controller_configs(env_args: Mapping[str, Any]) -> list[Any]:
    configs = env_args["env_kwargs"].get("controller_configs")
    return configs if isinstance(configs, list) else [configs] * len(robots(env_args))


def controllers(env_args: Mapping[str, Any]) -> list[dict[str, Any] | None]:
    """Each robot's config in robosuite 1.5's form; None is the robot's default."""
    return [config and _composite(copy.deepcopy(config), env_args) for config in _controller_configs(env_args)]


def _composite(config: dict[str, Any], env_args: Mapping[str, Any]) -> dict[str, Any]:
    if "body_parts" in config:
        config["body_parts"].update(config["body_parts"].pop("arms", {}))
        return config
    if config.get("type") not in _SINGLE_ARM_CONTROLLERS:
        recorded_with = env_args.get("env_version", "1.4 or earlier")
        raise PfpError(
            f"The file's controller {config.get('type')!r} is from robosuite {recorded_with}, "
            f"and has no equal in robosuite 1.5. These are converted: {', '.join(_SINGLE_ARM_CONTROLLERS)}."
        )
    # Versions before 1.5 knew only the world frame, and some named the damping differently.
    renamed = {"damping": "damping_ratio", "damping_limits": "damping_ratio_limits"}
    arm = {renamed.get(key, key): value for key, value in config.items() if key != "control_delta"}
    arm.update(input_type="delta" if config.get("control_delta", True) else "absolute", input_ref_frame="world")
    return {"type": "BASIC", "body_parts": {"right": {**arm, "gripper": {"type": "GRIP"}}}}


def arms(env_args: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The controller of each single-armed robot."""
    default = {"type": "OSC_POSE"}
    return [config["body_parts"].get("right", {}) if config else default for config in controllers(env_args)]


def make_arguments(robosuite: Any, env_args: Mapping[str, Any], pose_frame: str | None) -> dict[str, Any]:
    """For `robosuite.make`. With a `pose_frame`, `world` or `base`, the arms take poses in it."""
    arguments = {key: value for key, value in env_args["env_kwargs"].items() if not key.startswith(_UNUSED_PREFIXES)}
    configs = [
        config or robosuite.load_composite_controller_config(robot=robot)
        for config, robot in zip(controllers(env_args), robots(env_args), strict=True)
    ]
    for config in configs if pose_frame else []:
        config["body_parts"]["right"].update(input_type="absolute", input_ref_frame=pose_frame)
    if is_old(env_args):
        arguments.setdefault("lite_physics", False)  # 1.5's shortcut changes trajectories slightly.
    return {**arguments, **_OWN_ARGUMENTS, "controller_configs": configs}
