"""Users' own modules: `plugins=[...]`, and the entry points in the group `pfp.plugins`."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError

_GROUP = "pfp.plugins"


def _all_modules(named: Any) -> list[str]:
    if isinstance(named, str) or not isinstance(named, Sequence) or not all(isinstance(name, str) for name in named):
        raise PfpError(f"plugins must be a list of modules, as in plugins=[my_package], but is {named!r}.")
    for name in named:
        if not all(word.isidentifier() for word in name.split(".")) or name.endswith(".py"):
            raise PfpError(f"plugins takes the names that modules are imported by, not paths such as {name!r}.")
    # Last, so that a folder here cannot stand in for an installed package. Spawned workers inherit it.
    if named and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return list(dict.fromkeys([*(point.module for point in entry_points(group=_GROUP)), *named]))


def import_plugins(named: Any) -> None:
    for name in _all_modules(named):
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise PfpError(
                f"The plug-in {name!r} cannot be imported: {error}. Install it, or run from its folder."
            ) from error


def config_folders(arguments: Sequence[str]) -> list[Path]:
    """The folder `conf/` in each plug-in package that the command line names or that is installed. It imports none."""
    lists = [argument.partition("=")[2] for argument in arguments if argument.lstrip("+").startswith("plugins=")]
    if lists and not lists[-1].startswith("["):
        _all_modules(lists[-1])  # For its error.
    named = [name.strip(" '\"") for name in lists[-1].strip("[]").split(",") if name.strip()] if lists else []
    folders = []
    for name in _all_modules(named):
        if (found := find_spec(name.partition(".")[0])) is None:
            import_plugins(named)  # For its error.
        places = found.submodule_search_locations if found else None
        folders += [Path(place) / "conf" for place in places or () if (Path(place) / "conf").is_dir()]
    return list(dict.fromkeys(folders))
