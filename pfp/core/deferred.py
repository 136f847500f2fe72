"""Importing some of a package's modules without the others, which its `__init__.py` would import too."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any


def defer_package(name: str, homes: Mapping[str, str], **attributes: Any) -> None:
    """Enter a package in `sys.modules`, and run its `__init__.py` only once a name is wanted that it does not have.

    importlib's LazyLoader would run it for any name, and so for the import of any submodule.

    Args:
        homes: The names that it takes from a submodule instead, each with that submodule.
        attributes: Names that it has from the start.
    """
    if name in sys.modules:
        return
    spec: Any = find_spec(name)
    package = module_from_spec(spec)

    def find(attribute: str) -> Any:
        if attribute in homes:
            return getattr(import_module(f"{name}.{homes[attribute]}"), attribute)
        del vars(package)["__getattr__"]
        spec.loader.exec_module(package)
        return getattr(package, attribute)

    vars(package).update(attributes, __getattr__=find)
    sys.modules[name] = package
    if "." in name:
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, package)
