"""The errors that commands print without a traceback, and helpers that word them."""

import difflib
from collections.abc import Collection
from importlib.util import find_spec

_MIN_SIMILARITY = 0.7  # Of a mistyped name to the one that is suggested, from 0 to 1.


class PfpError(ValueError):
    """A mistake that the user can fix. The message says what was found, what was expected and what to change."""


class ConnectionLost(PfpError):
    """The loss of a policy's server, after which every call to it fails."""


class OtherTask(PfpError):
    """A dataset does not fit the task. `task` names the one that it would, and any `advice` how it would fit this."""

    def __init__(self, message: str, task: str = "real", advice: str | None = None) -> None:
        super().__init__(message)
        self.task = task
        self.advice = advice


class RangeWarning(UserWarning):
    """A warning that an input is a little outside the range that the model was trained on."""


class Interrupted(Exception):
    """The sign that work was stopped on request before it was finished."""


def printable(text: str) -> str:
    """Escape `text` if it has control characters, which may come from a dataset or a file name."""
    return text if text.isprintable() else repr(text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def suggest(name: str, known: Collection[str]) -> str:
    """Return a sentence that offers the known name nearest to `name`, or lists them all if none is near."""
    transposed = [other for other in known if other != name and sorted(other) == sorted(name)]
    nearest = transposed or difflib.get_close_matches(name, list(known), n=1, cutoff=_MIN_SIMILARITY)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    choices = ", ".join(sorted(known)) or "(none)"
    return f"Choose from: {choices}."


def require_choice(setting: str, value: object, choices: Collection[str]) -> None:
    """Refuse a `value` of the config key `setting` that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise PfpError(f"{setting}={value} is not known. {suggest(str(value), choices)}")


def require_count(setting: str, value: object, minimum: int = 1) -> None:
    """Refuse a `value` of the config key `setting` that is not a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise PfpError(f"{setting} must be a whole number of at least {minimum}, but is {value!r}.")


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    """Refuse to go on with `purpose` unless the `modules` of pfp's optional `extra` are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise PfpError(
                f"{purpose} needs the module {module}, which is not installed. It comes with the extra "
                f"pfp-robotics[{extra}]; docs/installing.md says how to install it."
            )


def require_full_install(purpose: str, alternative: str = "") -> None:
    """Refuse to go on with `purpose` in the robot's small distribution. LeRobot may have brought torch even there."""
    if find_spec("composer") is None:
        raise PfpError(
            f"{purpose} needs pfp's full install, and this is the small one for a robot. {alternative}"
            "For the full one, run `make install` in a checkout, or see docs/installing.md."
        )


def require_format(version: object, supported: int, source: object) -> None:
    """Refuse the stored file `source` if its format `version` is not the one that this release reads."""
    if version != supported:
        raise PfpError(
            f"{source} has format_version {version!r}, and this pfp reads version {supported}. "
            "If a newer pfp wrote it, upgrade."
        )
