"""What one robomimic or LIBERO file holds, apart from its arrays: its demos, masks and attributes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pfp.core.errors import PfpError, suggest

_MAX_SHOWN_GROUPS = 10
_MAX_SHOWN_DEMOS = 5


def demo_names(file: Path, hdf5: h5py.File, filter_key: str | None) -> list[str]:
    """List the demos of the open `file`, or those in its mask `filter_key`, in numeric order."""
    data = hdf5.get("data")
    children = list(data) if isinstance(data, h5py.Group) else []
    names = [name for name in children if re.fullmatch(r"demo_\d+", name)]
    if not names:
        contents = ", ".join(list(hdf5)[:_MAX_SHOWN_GROUPS]) or "nothing"
        raise PfpError(
            f"{file} has neither robomimic's data/demo_N groups nor stable-worldmodel's ep_len, and is no ALOHA "
            f"episode. It holds: {contents}."
        )
    if filter_key is not None:
        names = _demos_in_mask(file, hdf5, filter_key, names)
    return sorted(names, key=lambda name: int(name.removeprefix("demo_")))  # HDF5 lists demo_10 before demo_2.


def _demos_in_mask(file: Path, hdf5: h5py.File, filter_key: str, all_names: list[str]) -> list[str]:
    masks = hdf5.get("mask", {})
    if filter_key not in masks:
        raise PfpError(f"{file} has no filter key {filter_key!r}. {suggest(filter_key, list(masks))}")
    chosen = mask_members(masks[filter_key])
    absent = sorted(chosen - set(all_names))
    if not chosen or absent:
        raise PfpError(f"{file}: mask/{filter_key} is empty or names absent demos {absent[:_MAX_SHOWN_DEMOS]}.")
    return list(chosen)


def mask_members(mask: h5py.Dataset) -> set[str]:
    """Read the names of the demos in a dataset of the group `mask`."""
    return {to_plain(name) for name in mask[:]}


def demo_length(demo: h5py.Group) -> int:
    """Count a demo's steps: by its attribute `num_samples`, or else by its actions or its first observation."""
    if "num_samples" in demo.attrs:
        return int(demo.attrs["num_samples"])
    if "actions" in demo:
        return len(demo["actions"])
    first_observation = next(iter(demo["obs"].values()))
    return len(first_observation)


def demo_arrays(demo: h5py.Group) -> dict[str, h5py.Dataset]:
    """Find a demo's arrays, by their location in it, such as `obs/object`. Scalars are left out."""
    arrays = {}

    def collect(location: str, node: h5py.Group | h5py.Dataset) -> None:
        if isinstance(node, h5py.Dataset) and node.ndim > 0:
            arrays[location] = node

    demo.visititems(collect)
    return arrays


def plain_attributes(group: h5py.Group) -> dict[str, Any]:
    """Read a group's attributes as values that JSON can hold."""
    return {name: to_plain(attribute) for name, attribute in group.attrs.items()}


def to_plain(attribute: Any) -> Any:
    """Convert what h5py reads to a value that JSON can hold."""
    if isinstance(attribute, np.ndarray | np.generic):
        attribute = attribute.tolist()
    if isinstance(attribute, list):
        return [to_plain(element) for element in attribute]
    if isinstance(attribute, bytes):
        return attribute.decode()
    if isinstance(attribute, h5py.Empty):
        return None
    return attribute


def stated_control_rate(attributes: Mapping[str, Any]) -> float | None:
    """Return the control rate in Hz from the attributes of `data`: the simulator's, or else the one that pfp wrote."""
    env_args = json.loads(attributes.get("env_args", "{}"))
    simulator_rate = env_args.get("env_kwargs", {}).get("control_freq")
    return simulator_rate or json.loads(attributes.get("pfp_metadata", "{}")).get("control_hz")


def is_original_libero(attributes: Mapping[str, Any]) -> bool:
    """Tell from the attributes of `data` whether LIBERO itself wrote the file. Regenerated copies lack these."""
    return "bddl_file_name" in attributes or "problem_info" in attributes
