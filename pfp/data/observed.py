"""Choosing the columns that a model observes, where neither the user nor a simulator names them."""

import logging
from collections.abc import Collection, Sequence

from pfp.core.errors import PfpError, require_choice
from pfp.data.column_names import (
    OBJECT_STATE_NAMES,
    STATE_NAMES,
    suggests_camera,
    suggests_depth,
    suggests_geometry,
    suggests_touch,
)
from pfp.data.columns import (
    classify,
    is_training_only,
    kind_name,
    list_columns,
    names_of_kind,
    observable_columns,
    require_kind,
    unsettled_columns,
    ways_to_settle,
)
from pfp.data.episodes import Episodes

log = logging.getLogger(__name__)

# The kinds of sensor that each mode observes. Without a mode, the first that the dataset has is taken.
OBS_MODES = {"pcd": ("cloud",), "rgb": ("image",), "depth": ("depth",), "rgbd": ("image", "depth"), "state": ()}

_SENSOR_ROWS = 16  # An array with as many along one axis shows more than a few poses or keypoints.


def infer_obs_keys(episodes: Episodes, obs_mode: str | None) -> list[str]:
    """Choose the state, the sensors of one mode, and any arrays of taxels. Refuse a dataset that leaves any doubt."""
    if obs_mode is None:
        refuse_unsettled_sensors(episodes, ("cloud", "image"))
    mode = obs_mode or next(
        name for name, kinds in OBS_MODES.items() if all(names_of_kind(episodes, kind) for kind in kinds)
    )
    require_choice("obs_mode", mode, OBS_MODES)
    if obs_mode is None and mode not in ("pcd", "state"):
        refuse_unreadable_sensors(episodes, "pcd")  # It would have been preferred.
        refuse_unreadable_sensors(episodes, "rgb")
    refuse_unreadable_sensors(episodes, mode)

    states = _state_columns(episodes, mode)
    sensors = [name for kind in OBS_MODES[mode] for name in _sensor_columns(episodes, kind, states)]
    if sensors:
        keys = [name for name in states if not name.startswith("object") and name not in sensors] + sensors
    else:
        keys = states + [name for name in OBJECT_STATE_NAMES if _is_offered(episodes, name)]
    if obs_mode != "state":
        keys += [name for name in _arrays_of_touch(episodes, only_declared=bool(obs_mode)) if name not in keys]

    unobserved = [name for name in _possible_sensors(episodes) if name not in keys]
    if unobserved and obs_mode is None and not sensors:
        raise _refuse_to_act_blind(episodes, unobserved, keys)
    log.info("Inferred obs_mode=%s and obs_keys=[%s] from the dataset's columns.", mode, ",".join(keys))
    readable = [name for name in observable_columns(episodes) if name not in keys]
    left_out = [name for name in readable if name in unobserved or suggests_touch(name)]
    if left_out and obs_mode is None:
        log.info("Not observed, unless obs_keys names them: %s.", ", ".join(left_out))
    return keys


def refuse_unsettled_sensors(episodes: Episodes, kinds: Collection[str]) -> None:
    """Refuse a column that would be observed if it were of one of these kinds, and may be."""
    for name in unsettled_columns(episodes, kinds):
        is_grid_of_points = len(episodes.columns[name].shape) > 2 and suggests_geometry(name)
        if not is_grid_of_points:  # It is observed only on request, as a depth image beside a camera is.
            require_kind(episodes, name)


def refuse_unreadable_sensors(episodes: Episodes, mode: str) -> None:
    """Refuse a sensor of this `obs_mode` that was recorded but cannot be read, and so would go unobserved."""
    for name, reason in episodes.unreadable.items():
        if _supposed_kind(episodes, name) in OBS_MODES[mode] and name not in episodes.without_values:
            raise PfpError(
                f"{episodes.path}: {name!r} cannot be read: {reason}. Fix that, leave a damaged episode out with "
                "dataset.exclude_episodes=[...], or name the columns to observe with obs_keys=[...]."
            )


def _supposed_kind(episodes: Episodes, name: str) -> str | None:
    """Tell, by its name alone, which sensor an unreadable column is of."""
    if name in episodes.declared_cameras:
        return "image"
    if suggests_geometry(name):
        return "depth" if suggests_depth(name) else "cloud"
    return "image" if suggests_camera(name) else None


def _is_offered(episodes: Episodes, name: str) -> bool:
    return episodes.has(name) and not is_training_only(episodes, name)


def _state_columns(episodes: Episodes, mode: str) -> list[str]:
    with_usual_name = [name for name in STATE_NAMES if _is_offered(episodes, name)]
    stated = [key for key in episodes.metadata.get("state_keys", []) if _is_offered(episodes, key)]
    states = with_usual_name or stated
    if not states or (len(with_usual_name) > 1 and mode != "state"):
        vectors = [name for name in names_of_kind(episodes, "vector") if name != "action"]
        sensors = [name for kind in OBS_MODES[mode] for name in names_of_kind(episodes, kind)]
        expected = f"one state column, such as {', '.join(STATE_NAMES[:4])}"
        raise _ask_for_obs_keys(episodes, expected, states, example=[*(states or vectors)[:1], *sensors])
    return states


def _sensor_columns(episodes: Episodes, kind: str, states: Sequence[str]) -> list[str]:
    sensors = names_of_kind(episodes, kind)
    if kind == "image":  # Every camera is observed, so one that may be a camera matters too.
        refuse_unsettled_sensors(episodes, (kind,))
    if not sensors:
        for name in unsettled_columns(episodes, (kind,)):
            require_kind(episodes, name)
        raise _ask_for_obs_keys(episodes, f"{kind}s", sensors, example=states)
    if kind == "cloud" and len(sensors) > 1:
        raise _ask_for_obs_keys(episodes, "one cloud", sensors, example=[*states, *sensors])
    return sensors


def _arrays_of_touch(episodes: Episodes, only_declared: bool) -> list[str]:
    """List the arrays that are declared to be vectors, or named as taxels or forces."""
    arrays = []
    for name in observable_columns(episodes):
        kind = classify(episodes, name).kind
        if kind and kind.value == "vector" and len(episodes.columns[name].shape) > 1:
            is_declared = kind.source in ("key", "metadata")
            arrays += [name] if is_declared or (suggests_touch(name) and not only_declared) else []
    return arrays


def _possible_sensors(episodes: Episodes) -> list[str]:
    """List the columns that may show the scene, readable or not."""
    sensors = [name for name in episodes.unreadable if _supposed_kind(episodes, name)]
    for name in observable_columns(episodes):
        column = episodes.columns[name]
        is_large_array = len(column.shape) > 1 and max(column.shape) >= _SENSOR_ROWS
        if column.is_numeric and (is_large_array or kind_name(episodes, name) not in ("vector", None)):
            sensors.append(name)
    return sensors


def _ask_for_obs_keys(episodes: Episodes, expected: str, found: Sequence[str], example: Sequence[str]) -> PfpError:
    return PfpError(
        f"Cannot tell what to observe in {episodes.path}: expected {expected}, found {', '.join(found) or 'none'}. "
        f"It has {list_columns(episodes)}. Name the columns, "
        f"as in obs_keys=[{','.join(example) or '...'}] obs_mode=null."
    )


def _refuse_to_act_blind(episodes: Episodes, unobserved: Sequence[str], obs_keys: Sequence[str]) -> PfpError:
    name = unobserved[0]
    if name in episodes.unreadable:
        advice = f"{name!r} cannot be read: {episodes.unreadable[name]}."
    else:
        as_numbers = f"To observe its numbers as they are, set obs_keys=[{','.join([*obs_keys, name])}]."
        advice = ways_to_settle(name, classify(episodes, name)) or as_numbers
    return PfpError(
        f"A policy cannot see {', '.join(unobserved)}, and would act blind. {episodes.path} has "
        f"{list_columns(episodes)}. {advice} If the state shows all that matters, set obs_mode=state."
    )
