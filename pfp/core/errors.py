"""The errors that commands print without a traceback, and helpers that word them."""

import difflib
from collections.abc import Collection
from importlib.util import find_spec


class PfpError(ValueError):
    """Something that the user can mend. The message says what was found, what was expected and what to change."""


class RangeWarning(UserWarning):
    """An input is a little outside the range that the model was trained on."""


class Interrupted(Exception):
    """Work was stopped on request before it was finished."""


def printable(text: str) -> str:
    """Control characters, which may come from a dataset or a name, are shown escaped."""
    return text if text.isprintable() else repr(text)


def suggest(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or all of them."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.7)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(sorted(known)) or '(none)'}."


def require_choice(setting: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise PfpError(f"{setting}={value} is not known. {suggest(str(value), choices)}")


def require_count(setting: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise PfpError(f"{setting} must be a whole number of at least {minimum}, but is {value!r}.")


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise PfpError(
                f"{purpose} needs the module {module}, which is not installed. It comes with the extra "
                f"pfp-robotics[{extra}]; the README says how to install it."
            )


def require_format(found: object, supported: int, source: object) -> None:
    """Refuse a stored file whose `format_version` this release cannot read."""
    if found != supported:
        raise PfpError(
            f"{source} has format_version {found!r}, and this pfp reads version {supported}. "
            "If a newer pfp wrote it, upgrade."
        )
