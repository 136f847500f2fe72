"""Bringing what an earlier release stored up to date as it is read, so that other code knows only today's formats.

A new format version is a module here, with a function for each kind of file, and an entry in `_STEPS`.
"""

from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

from pfp.core.errors import PfpError
from pfp.runs.migrations import to_version_2, to_version_3, to_version_4, to_version_5, to_version_6

_STEPS = (to_version_2, to_version_3, to_version_4, to_version_5, to_version_6)
# Of run.json, model.json, results.json and checkpoints, which hold each other's contents and so move together.
FORMAT_VERSION = 1 + len(_STEPS)


def upgraded(kind: Literal["run", "bundle", "checkpoint", "results"], stored: dict[str, Any], file: Path) -> Any:
    """Return `stored`, which was read from `file`, in today's format. The file is left as it is."""
    version: Any = stored.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise PfpError(
            f"{file} has format_version {version!r}, and this pfp reads versions 1 to {FORMAT_VERSION}. "
            "If a newer pfp wrote it, upgrade."
        )
    content = deepcopy(stored)
    for step in _STEPS[int(version) - 1 :]:
        try:
            getattr(step, f"upgrade_{kind}")(content, file)
        except (KeyError, TypeError, AttributeError) as error:
            raise PfpError(f"{file} is malformed ({type(error).__name__}: {error}).") from error
    return {**content, "format_version": FORMAT_VERSION}


def upgraded_metrics(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row of `metrics.jsonl`, in which a newer metric that it lacks has the value of its forerunner."""
    stand_ins = {newer: row[older] for newer, older in to_version_6.METRIC_FORERUNNERS.items() if older in row}
    return {**stand_ins, **row}
