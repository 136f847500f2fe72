"""A bundle with the `config.json` by which LeRobot's commands hand it to pfp's plug-in, in eval/lerobot_plugin."""

from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.spec import Observation, Spec
from pfp.core.storage import write_json
from pfp.data.kinds import kind_of
from pfp.models.policy import Policy
from pfp.runs import bundle


def lerobot_key(spec: Spec, observation: Observation) -> str:
    """Name an observed column as LeRobot would. One from a LeRobot dataset keeps its name."""
    if observation.key.startswith("observation."):
        return observation.key
    if observation in spec.sensors:
        return f"observation.images.{observation.key}"
    return "observation.state" if observation.key == spec.state_key else f"observation.{observation.key}"


def write_lerobot_folder(policy: Policy, folder: Path, clamp: bool | None, guard: bool) -> None:
    if save := getattr(policy, "save_for_lerobot", None):  # One of LeRobot's own needs no plug-in.
        save(folder)
        return
    spec = policy.spec
    has_other_sensors = any(not kind_of(sensor).is_video or len(sensor.shape) > 3 for sensor in spec.sensors)
    if policy.declaration.plans or spec.goal or has_other_sensors or not spec.has_actions:
        raise PfpError("LeRobot runs a policy on vectors and single cameras. It has no goals, depths or point clouds.")

    inputs = {}
    for observation in spec.observations:
        is_image = observation in spec.sensors
        shape = (3, *observation.shape[:2]) if is_image else observation.shape
        inputs[lerobot_key(spec, observation)] = {"type": "VISUAL" if is_image else "STATE", "shape": list(shape)}
    bundle.save(policy, folder)
    config = {
        "type": "pfp",
        "input_features": inputs,
        "output_features": {"action": {"type": "ACTION", "shape": [spec.action_size]}},
        "action_feature_names": policy.description["names"].get(spec.action_key),  # LeRobot orders the joints by it.
        "push_to_hub": False,
        "clamp": clamp,
        "guard": guard,
    }
    write_json(folder / "config.json", config)
