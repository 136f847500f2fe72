"""The libraries that only some formats need. Each is imported on first use, so that pfp runs where one is absent."""

from importlib import import_module
from typing import Any

from pfp.core.errors import PfpError


def load_library(name: str, purpose: str, alternative: str = "", package: str = "") -> Any:
    """Import the module `name`, or refuse with a message that starts "`purpose` needs".

    Args:
        alternative: How to do without it, as in "set rollout.videos=0".
        package: What pip calls it, if not the module's name.
    """
    try:
        return import_module(name)
    except ImportError as error:
        package = package or name.partition(".")[0]
        remedy = f"Run `pip install {package}`" + (f", or {alternative}" if alternative else "")
        problem = f"{purpose} needs the package {package}, which cannot be imported ({error})"
        raise PfpError(f"{problem}. {remedy}.") from error
