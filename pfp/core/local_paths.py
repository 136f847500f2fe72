"""Keeping this machine's paths out of files that are made to be shared: bundles, exports, results and reports.

A stand-in such as `<local data_path>` takes each path's place. The run's record maps the stand-ins back to paths.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# The value of such a key is taken for a path even if the file no longer exists.
_PATH_KEYS = ("goals_from", "goal_file", "source", "pretrained", "encoder")
_LEADING_FOLDERS = re.compile(
    r"""
    (?<![\w.:/])                # not inside a word, a relative path or a URL
    (?:~|\.\.)?
    (?:/[^/\s'"=,;()\[\]]+)+/   # the folders
    (?=[^/\s])                  # a last name follows, and stays
    """,
    re.VERBOSE,
)
_DIGEST_LENGTH = 8
_MAX_NAMES_IN_WAY = 3  # The folder of runs, a run, and a bundle in it.


def hide(config: Any, key: str, paths: dict[str, str] | None = None) -> Any:
    """Copy a nested config, with a stand-in in place of each local path.

    Args:
        config: Nested mappings and lists, or a single value.
        key: The dotted key of `config`, after which the stand-ins are named.
        paths: If given, it receives each stand-in and the absolute path that it stands for.
    """
    if isinstance(config, Mapping):
        return {name: hide(value, f"{key}.{name}", paths) for name, value in config.items()}
    if isinstance(config, list | tuple):
        return [hide(value, f"{key}.{index}", paths) for index, value in enumerate(config)]
    if not isinstance(config, str) or not _is_local_path(config, key):
        return config

    path = Path(os.path.expanduser(config)).absolute()  # noqa: PTH111  # Path.expanduser raises for an unknown user.
    stand_in = _stand_in_for(path, key)
    if paths is not None:
        paths[stand_in] = str(path)
    return stand_in


def _is_local_path(text: str, key: str) -> bool:
    names_a_folder = "/" in text.strip("/")
    if not names_a_folder:
        return False
    if key.rpartition(".")[2] in _PATH_KEYS and text.startswith(("/", "~", ".")):
        return True
    # Path's methods raise for text that cannot be a path, and these do not.
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111


def _stand_in_for(path: Path, key: str) -> str:
    if key.endswith("goal_file") and path.is_file():
        # The digest tells apart results that were measured on different goals.
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        return f"<local {key} {digest[:_DIGEST_LENGTH]}>"
    return f"<local {key}>"


def is_stand_in(text: str) -> bool:
    """Tell whether `hide` put `text` in place of a path."""
    return text.startswith("<local ")


def restore(config: Any, paths: Mapping[str, str]) -> Any:
    """Undo `hide`, for the stand-ins that `paths` knows."""
    if isinstance(config, Mapping):
        return {name: restore(value, paths) for name, value in config.items()}
    if isinstance(config, list):
        return [restore(value, paths) for value in config]
    if isinstance(config, str):
        return paths.get(config, config)
    return config


def without_folders(text: str) -> str:
    """Cut each absolute path in free text, such as an error message, down to `.../` and its last name."""
    return _LEADING_FOLDERS.sub(".../", text)


def shareable_relative_path(source: Path, start: Path) -> str | None:
    """Return the relative path from the folder `start` to `source`, or None if it would reveal too much.

    It may name a folder of runs, a run and a bundle, but never pass through the root or above the user's home.
    """
    source = source.resolve()
    start = start.resolve()
    common_folder = Path(os.path.commonpath([source, start]))
    if len(source.relative_to(common_folder).parts) > _MAX_NAMES_IN_WAY:
        return None
    if common_folder == Path(common_folder.root) or common_folder in Path.home().parents:
        return None
    return os.path.relpath(source, start)
