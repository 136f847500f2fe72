"""Models that pfp did not train: recognising LeRobot's folders, and describing a model whose data is not known."""

import math
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pfp.core.columns import READING, ColumnDescription, DataDescription, Entry, Fact, stated_meaning
from pfp.core.description import Description
from pfp.core.spec import Spec
from pfp.runs.description import package_versions
from pfp.runs.folder import BUNDLE_FILES
from pfp.runs.migrations import FORMAT_VERSION

CONFIG_FILE = "config.json"
ADAPTER_FILE = "adapter_model.safetensors"
_POLICY_FOLDER = "pretrained_model"  # In each checkpoint of LeRobot's trainer.


def is_foreign(folder: Path) -> bool:
    return (folder / CONFIG_FILE).is_file() and not (folder / BUNDLE_FILES[0]).exists()


def find_foreign(path: Path) -> Path | None:
    """Find the policy in its own folder, in a checkpoint, or in the last of a trainer's checkpoints."""
    if path.name == CONFIG_FILE:
        path = path.parent
    steps = path / "checkpoints" if (path / "checkpoints").is_dir() else path
    numbered = [folder for folder in steps.glob("[0-9]*") if folder.name.isdecimal()]
    # `last` is a link, which copying often loses.
    checkpoints = [path, steps / "last", *sorted(numbered, key=lambda folder: -int(folder.name))[:1]]
    return next(filter(is_foreign, [path, *(folder / _POLICY_FOLDER for folder in checkpoints)]), None)


def foreign_reader() -> Any:
    """Return the module with `describe` and `read_weights` for such a folder. It lies with its model."""
    return resolve_name("pfp.models.lerobot.checkpoints")


def bare_description(spec: Spec, model: dict[str, Any], task: dict[str, Any], fingerprint: str) -> Description:
    """What is not known of the training data is left empty, as in the bundles of early releases."""
    return Description(
        format_version=FORMAT_VERSION,
        spec=spec.to_json(),
        model=model,
        task=task,
        run_id=None,
        unhashed=[],
        plugins=[],
        recorded={
            "whole_actions": False,
            "largest_steps": {},
            "largest_action_steps": None,
            "starts": {},
            "sensors": {},
            "cameras": {},
        },
        reading={
            "flip_images": None,
            "libero_upside_down": True,
            "spikes": "keep",
            "failures": "keep",
            "excluded": [],
            "action_lead": 0,
        },
        data={"fingerprint": fingerprint, "training_episodes": 0, "training_steps": 0},
        ensemble=False,
        columns={},
        names={},
        data_description=_describe_columns(spec).to_json(),
        trained_on=[],
        optimization=None,
        weights="raw",
        versions=package_versions(),
    )


def _describe_columns(spec: Spec) -> DataDescription:
    observations = []
    for column in spec.observations:
        entries = (Entry(meaning=READING),) * math.prod(column.shape) if column in spec.vectors else ()
        observations.append(ColumnDescription(column.key, Fact(column.kind, "bundle"), column.shape, entries))
    parts = spec.action_parts.part_of_each_column()
    commands = tuple(Entry(meaning=stated_meaning(part, None, "bundle")) for part in parts)
    action = ColumnDescription(spec.action_key, Fact("vector", "format"), (spec.action_size,), commands)
    return DataDescription(tuple(observations), action, Fact(0, "format"))
