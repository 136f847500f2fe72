"""Keeping this machine's paths out of what is made to be shared: bundles, exports, results and reports.

A stand-in takes each path's place. The run's own record maps the stand-ins back.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_PATH_KEYS = ("goals_from", "goal_file", "source", "pretrained")  # Theirs is a path even where it has since gone.
_FOLDERS = re.compile(r"(?<![\w.:/])(?:~|\.\.)?(?:/[^/\s'\"=,;()\[\]]+)+/(?=[^/\s])")


def hide(config: Any, key: str, paths: dict[str, str] | None = None) -> Any:
    """A copy of a nested config, which is called `key`, with stand-ins. `paths` is given what they stand for."""
    if isinstance(config, Mapping):
        return {name: hide(value, f"{key}.{name}", paths) for name, value in config.items()}
    if isinstance(config, list | tuple):
        return [hide(value, f"{key}.{index}", paths) for index, value in enumerate(config)]
    if not (isinstance(config, str) and _is_local(config, key)):
        return config
    path = Path(os.path.expanduser(config)).absolute()  # noqa: PTH111  # Path's own raises for an unknown user.
    stand_in = f"<local {key}>"
    if key.endswith("goal_file") and path.is_file():  # Results on other goals must not pass for the same.
        stand_in = f"<local {key} {hashlib.sha256(path.read_bytes()).hexdigest()[:8]}>"
    if paths is not None:
        paths[stand_in] = str(path)
    return stand_in


def is_stand_in(text: str) -> bool:
    return text.startswith("<local ")


def _is_local(text: str, key: str) -> bool:
    if "/" not in text.strip("/"):
        return False
    is_known = key.rpartition(".")[2] in _PATH_KEYS and text.startswith(("/", "~", "."))
    return is_known or os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111  # They raise for no text.


def restore(config: Any, paths: Mapping[str, str]) -> Any:
    """The inverse of `hide`, for the stand-ins that `paths` knows."""
    if isinstance(config, Mapping):
        return {name: restore(value, paths) for name, value in config.items()}
    if isinstance(config, list):
        return [restore(value, paths) for value in config]
    return paths.get(config, config) if isinstance(config, str) else config


def without_folders(text: str) -> str:
    """Free text, such as an error's, with each absolute path cut to its last name."""
    return _FOLDERS.sub(".../", text)


def way_to(source: Path, start: Path) -> str | None:
    """The relative path from the folder `start`, if it names no more than a run, its folder and a bundle in it."""
    source, start = source.resolve(), start.resolve()
    shared = Path(os.path.commonpath([source, start]))
    is_near = len(source.relative_to(shared).parts) <= 3 and shared not in (Path(shared.root), *Path.home().parents)
    return os.path.relpath(source, start) if is_near else None
