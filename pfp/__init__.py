"""Train robot policies from demonstrations, and run them. The names in `__all__` are the public Python API."""

from importlib import import_module
from typing import Any

from pfp.core.errors import require_full_install

__version__ = "0.2.0"

# Imported on first use, so that a spawned simulator worker starts without torch.
_HOMES = {
    "Backbone": "pfp.nets.backbones.base",
    "ChunkWindow": "pfp.models.declaration",
    "Controller": "pfp.control.controller",
    "Declaration": "pfp.models.declaration",
    "DynamicsWindow": "pfp.models.declaration",
    "ExportedController": "pfp.deploy.exported_controller",
    "Frozen": "pfp.nets.frozen_weights",
    "GymTask": "pfp.tasks.gym.task",
    "Interrupted": "pfp.core.errors",
    "PfpError": "pfp.core.errors",
    "Policy": "pfp.models.policy",
    "RangeWarning": "pfp.core.errors",
    "Recorder": "pfp.data.writing.recorder",
    "RemoteController": "pfp.deploy.client",
    "ReplaceablePart": "pfp.models.declaration",
    "WorldModel": "pfp.models.world_model",
    "drive": "pfp.robot_api",
    "evaluate": "pfp.api",
    "improve": "pfp.api",
    "load": "pfp.runs.loading",
    "open_episodes": "pfp.data.formats",
    "register": "pfp.core.registry",
    "train": "pfp.api",
    "trial": "pfp.api",
}
__all__ = list(_HOMES)
# Those that the robot's small distribution has too.
_ON_A_ROBOT = (
    "ExportedController",
    "Interrupted",
    "PfpError",
    "RangeWarning",
    "Recorder",
    "RemoteController",
    "drive",
    "open_episodes",
    "register",
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pfp' has no attribute {name!r}")
    if name not in _ON_A_ROBOT:
        require_full_install(f"pfp.{name}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
