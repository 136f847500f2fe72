"""A shipped experiment's keys for an option, such as `denoiser.width`, go when the group is chosen anew.

So one word still swaps a part: `denoiser=unet` leaves no width of an MLP behind. Hydra has no such rule. It is
therefore given those keys as an option of their own, `mlp+EXPERIMENT`, which is on no disk.

Its `protocol` section goes with its task in the same way. That holds keys of any section, such as `rollout.metric`.
"""

from collections.abc import Collection, Mapping
from typing import Any

_JOINT = "+"


def split_name(name: str) -> tuple[str, str]:
    """Return the plain option in a name, and the experiment that tuned it, which is empty if none did."""
    option, _, experiment = name.removesuffix(".yaml").partition(_JOINT)
    return option, experiment


def split_off_options(
    name: str, experiment: dict[str, Any], shared_keys: Mapping[str, Collection[str]]
) -> dict[str, dict[str, Any]]:
    """Move such keys out of `experiment`, let it choose the tuned options, and return those by `GROUP/OPTION`.

    Args:
        shared_keys: For each group, the keys that do not depend on its option.
    """
    tuned = {}
    for group in shared_keys.keys() & experiment.keys():
        keys = [key for key in experiment[group] if key not in shared_keys[group]]
        for entry in experiment.get("defaults", []):
            if keys and isinstance(entry, dict) and (option := entry.get(f"override /{group}")):
                entry[f"override /{group}"] = f"{option}{_JOINT}{name}"
                tuned[f"{group}/{option}"] = {"defaults": [option], **{key: experiment[group].pop(key) for key in keys}}
    for entry in experiment.get("defaults", []):
        if "protocol" in experiment and isinstance(entry, dict) and (option := entry.get("override /task")):
            entry["override /task"] = f"{option}{_JOINT}{name}"
            tuned[f"task/{option}"] = {"defaults": [f"{option}@task", "_self_"], **experiment.pop("protocol")}
    return tuned
