"""Train robot policies from demonstrations, and run them. The names in `__all__` are the public Python API."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that a spawned simulator worker starts without torch.
_HOMES = {
    "Backbone": "pfp.nets.backbones.base",
    "Controller": "pfp.control.controller",
    "GymTask": "pfp.tasks.gym",
    "PfpError": "pfp.errors",
    "Policy": "pfp.policies.base",
    "RangeWarning": "pfp.errors",
    "Recorder": "pfp.data.recorder",
    "load": "pfp.bundle",
    "open_episodes": "pfp.data.formats",
    "register": "pfp.registry",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pfp' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
