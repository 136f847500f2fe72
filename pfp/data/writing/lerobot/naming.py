"""The names that a dataset's columns get, so that LeRobot's trainer finds the state and the cameras."""

import logging
from collections.abc import Collection, Sequence

from pfp.core.errors import PfpError
from pfp.data.column_names import OBJECT_STATE_NAMES, STATE_NAMES
from pfp.data.episodes import Episodes

log = logging.getLogger(__name__)

STATE = "observation.state"
ENVIRONMENT_STATE = "observation.environment_state"
NEXT_SUCCESS = "next.success"
TIMESTAMP = "timestamp"
COUNTERS = ("frame_index", "episode_index", "index", "task_index")

_CAMERA_PREFIX = "observation.images."
_RESERVED = (TIMESTAMP, *COUNTERS, "task")  # LeRobot fills these in each sample.
_FROM_ROBOMIMIC = {"rewards": "next.reward", "dones": "next.done"}
_OBJECT_STATES = ("object", *OBJECT_STATE_NAMES)


def camera_name(column: str) -> str:
    name = column.replace("/", ".")
    return name if name.startswith("observation.") else _CAMERA_PREFIX + name


def former_names(columns: Collection[str], simulated: Collection[str]) -> dict[str, str]:
    """Map each camera's and each `simulated` column's own name to the other that it has among a copy's `columns`."""
    former = {name.removeprefix(_CAMERA_PREFIX): name for name in columns if name.startswith(_CAMERA_PREFIX)}
    former |= {name: STATE for name in STATE_NAMES if name in simulated}
    former |= {name: ENVIRONMENT_STATE for name in _OBJECT_STATES if name in simulated}
    return {old: new for old, new in former.items() if new in columns and old not in columns}


def table_name(column: str, columns: Collection[str]) -> str:
    """Name one of `columns` that is no camera. It changes only where LeRobot would refuse or misread it."""
    if column in _RESERVED:
        return f"source.{column}"
    if column in _FROM_ROBOMIMIC and _FROM_ROBOMIMIC[column] not in columns:
        return _FROM_ROBOMIMIC[column]
    return column.replace("/", ".").replace(_CAMERA_PREFIX, "observation.")


def state_columns(episodes: Episodes, vectors: Sequence[str]) -> list[str]:
    """Choose those of `vectors` that make up `observation.state`: what `task=real` would observe beside a camera."""
    if STATE in vectors:
        return [STATE]
    with_usual_name = [name for name in STATE_NAMES if name in vectors]
    if len(with_usual_name) == 1:
        return with_usual_name
    stated = [name for name in episodes.metadata.get("state_keys", ()) if name in vectors]
    if of_the_robot := [name for name in stated if name not in _OBJECT_STATES]:
        return of_the_robot
    if with_usual_name:
        raise PfpError(
            f"{episodes.path} has the states {' and '.join(with_usual_name)}, and LeRobot's policies observe one. Say "
            f"which, as in dataset.columns.{STATE}={with_usual_name[-1]}."
        )
    log.info("No column is known to be the state. LeRobot's policies get one with dataset.columns.%s=[A,B].", STATE)
    return []


def object_state_column(vectors: Sequence[str]) -> str | None:
    """Choose the `observation.environment_state` of a dataset without cameras."""
    found = next((name for name in (ENVIRONMENT_STATE, *_OBJECT_STATES) if name in vectors), None)
    if found is None:
        log.info(
            "There is no camera, and without one LeRobot's policies need %s. pfp convert makes it from "
            "dataset.columns.%s=[A,B].",
            *(ENVIRONMENT_STATE, ENVIRONMENT_STATE),
        )
    return found
