"""Users' own modules: `plugins=[...]`, and the entry points in the group `pfp.plugins`."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pfp.cli.config.overrides import parsed
from pfp.core.errors import PfpError
from pfp.core.registry import import_from_working_folder, installed


def import_plugins(named: Any) -> None:
    """Import the installed plug-ins, and the modules that `plugins` names."""
    for name in _all_modules(named):
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise _not_found(name, str(error)) from error


def config_folders(arguments: Sequence[str]) -> list[Path]:
    """Find the folder `conf/` of each plug-in package that is installed or that `arguments` name. It imports none."""
    overrides = parsed([argument for argument in arguments if argument.lstrip("+").startswith("plugins=")])
    named = overrides[-1].value() if overrides else []

    folders = []
    for name in _all_modules(named):
        package = name.partition(".")[0]
        package_spec = find_spec(package)
        if package_spec is None:
            raise _not_found(name, f"No module named {package!r}")
        folders += [Path(place) / "conf" for place in package_spec.submodule_search_locations or ()]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _all_modules(named: Any) -> list[str]:
    if isinstance(named, str) or not isinstance(named, Sequence) or not all(isinstance(name, str) for name in named):
        raise PfpError(f"plugins must be a list of modules, as in plugins=[my_package], but is {named!r}.")
    for name in named:
        if not all(word.isidentifier() for word in name.split(".")) or name.endswith(".py"):
            raise PfpError(f"plugins takes the names that modules are imported by, not paths such as {name!r}.")

    if named:
        import_from_working_folder()
    return list(dict.fromkeys([*(point.module for point in installed("plugins")), *named]))


def _not_found(name: str, cause: str) -> PfpError:
    return PfpError(f"The plug-in {name!r} cannot be imported: {cause}. Install it, or run from its folder.")
