"""Choosing the columns that a model observes, where neither the user nor a simulator names them."""

import logging
import math
from collections.abc import Collection, Sequence

from pfp.core.config_keys import typed_list
from pfp.core.errors import PfpError, require_choice
from pfp.data.column_names import (
    OBJECT_STATE_NAMES,
    STATE_NAMES,
    suggests_camera,
    suggests_command,
    suggests_depth,
    suggests_geometry,
    suggests_taxels,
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
from pfp.data.kinds import KINDS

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

    states = _state_columns(episodes, mode, obs_mode)
    sensors = [name for kind in OBS_MODES[mode] for name in _sensor_columns(episodes, kind, states, mode)]
    if sensors:
        keys = [name for name in states if not name.startswith("object") and name not in sensors] + sensors
    else:
        keys = states + [name for name in OBJECT_STATE_NAMES if _is_offered(episodes, name)]
    keys += [name for name in _arrays_of_touch(episodes, obs_mode) if name not in keys]

    unobserved = [name for name in _possible_sensors(episodes) if name not in keys]
    if unobserved and obs_mode is None and not sensors:
        raise _refuse_to_act_blind(episodes, unobserved, keys)
    log.info("Inferred obs_mode=%s and obs_keys=[%s] from the dataset's columns.", mode, ",".join(keys))
    _log_left_out(episodes, keys, unobserved, obs_mode)
    return keys


def _log_left_out(episodes: Episodes, keys: Sequence[str], sensors: Collection[str], obs_mode: str | None) -> None:
    left_out = []
    for name in observable_columns(episodes):
        column = episodes.columns[name]
        if name in keys or name == "action" or not column.is_numeric:
            continue
        if obs_mode is None:
            is_listed = math.prod(column.shape) > 1 or name in sensors or suggests_touch(name)
        else:
            is_listed = obs_mode != "state" and _is_touch(episodes, name, only_declared=True)
        if is_listed:
            left_out.append(f"{name} (named as a command)" if suggests_command(name) else name)
    if left_out:
        log.info("Not observed, unless obs_keys names them: %s.", ", ".join(left_out))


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


def _state_columns(episodes: Episodes, mode: str, obs_mode: str | None) -> list[str]:
    with_usual_name = [name for name in STATE_NAMES if _is_offered(episodes, name)]
    stated = [key for key in episodes.metadata.get("state_keys", []) if _is_offered(episodes, key)]
    states = with_usual_name or stated
    if not states or (len(with_usual_name) > 1 and mode != "state"):
        sensors = [] if obs_mode == "state" else _sensors_to_advise(episodes, mode)
        vectors = [
            name for name in names_of_kind(episodes, "vector") if not (suggests_command(name) or name in sensors)
        ]
        expected = f"one state column, such as {', '.join(STATE_NAMES[:4])}"
        raise _ask_for_obs_keys(episodes, expected, states, example=[*(states or vectors)[:1], *sensors])
    return states


def _sensor_columns(episodes: Episodes, kind: str, states: Sequence[str], mode: str) -> list[str]:
    sensors = names_of_kind(episodes, kind)
    if kind == "image":  # Every camera is observed, so one that may be a camera matters too.
        refuse_unsettled_sensors(episodes, (kind,))
    if not sensors:
        for name in unsettled_columns(episodes, (kind,)):
            require_kind(episodes, name)
        raise _refuse_mode(episodes, mode, kind, states)
    if kind == "cloud" and len(sensors) > 1:
        raise _ask_for_obs_keys(episodes, "one cloud", sensors, example=[*states, *_sensors_to_advise(episodes, mode)])
    return sensors


def _arrays_of_touch(episodes: Episodes, obs_mode: str | None) -> list[str]:
    """List the vectors that are observed beside the state. A command never is: a policy would learn to copy it."""
    names = [] if obs_mode == "state" else observable_columns(episodes)
    return [name for name in names if _is_touch(episodes, name, bool(obs_mode)) and not suggests_command(name)]


def _is_touch(episodes: Episodes, name: str, only_declared: bool) -> bool:
    """Tell whether a column is declared to be a vector, or is named as taxels or as an array of forces."""
    kind = classify(episodes, name).kind
    if kind is None or kind.value != "vector":
        return False
    shape = episodes.columns[name].shape
    if len(shape) > 1:
        return kind.source in ("key", "metadata") or (not only_declared and suggests_touch(name))
    # Many datasets log the joints' efforts beside the state, and a robot that runs the policy may not report them.
    return kind.source == "key" or (not only_declared and math.prod(shape) > 1 and suggests_taxels(name))


def _sensors_to_advise(episodes: Episodes, mode: str) -> list[str]:
    """List the sensors of a mode or, if the data lacks some, all that it has. Advice must not leave a policy blind."""
    by_kind = [names_of_kind(episodes, kind) for kind in OBS_MODES[mode]]
    if not by_kind or not all(by_kind):
        by_kind = [[name for name in _possible_sensors(episodes) if name not in episodes.unreadable]]
    return list(dict.fromkeys([*(name for names in by_kind for name in names), *_arrays_of_touch(episodes, None)]))


def _possible_sensors(episodes: Episodes) -> list[str]:
    """List the columns that may show the scene, readable or not."""
    sensors = [name for name in episodes.unreadable if _supposed_kind(episodes, name)]
    for name in observable_columns(episodes):
        column = episodes.columns[name]
        is_large_array = len(column.shape) > 1 and max(column.shape) >= _SENSOR_ROWS
        is_large_array &= name != "action" and not (suggests_command(name) and suggests_touch(name))
        if column.is_numeric and (is_large_array or kind_name(episodes, name) not in ("vector", None)):
            sensors.append(name)
    return sensors


def _ask_for_obs_keys(episodes: Episodes, expected: str, found: Sequence[str], example: Sequence[str]) -> PfpError:
    return PfpError(
        f"Cannot tell what to observe in {episodes.path}: expected {expected}, found {', '.join(found) or 'none'}. "
        f"It has {list_columns(episodes)}. Name the columns, "
        f"as in {typed_list('obs_keys', example) if example else 'obs_keys=[...]'} obs_mode=null."
    )


def _refuse_mode(episodes: Episodes, mode: str, lacking: str, states: Sequence[str]) -> PfpError:
    """Refuse a mode for which the data has no sensor of the kind `lacking`, and advise one that keeps what it has."""
    sensors = [name for name in _sensors_to_advise(episodes, mode) if name not in states]
    kinds = [kind_name(episodes, name) for name in sensors]
    advice = f"To observe what it has, set {typed_list('obs_keys', [*states, *sensors])} obs_mode=null."
    for other, observed in OBS_MODES.items():
        if set(kinds) == set(observed) and kinds.count("cloud") < 2:
            advice = f"To observe {', '.join(sensors or states)}, set obs_mode={other}."
    notes = []
    for name, kind in zip(sensors, kinds, strict=True):
        if kind == "cloud" and lacking == "depth" and KINDS["depth"].fits(episodes.columns[name]):
            notes.append(f"dataset.intrinsics.{name} makes a cloud of {name!r}.")
        notes += _note_on_depths(episodes, name)
    return PfpError(
        f"Cannot tell what to observe in {episodes.path}: expected {lacking}s, found none. "
        f"It has {list_columns(episodes)}. {' '.join([*notes, advice])}"
    )


def _note_on_depths(episodes: Episodes, name: str) -> list[str]:
    """Say why an array that is named as depths is no depth image, if that is so."""
    is_array = name in episodes.columns and kind_name(episodes, name) == "vector"
    if not (is_array and suggests_depth(name)) or KINDS["depth"].fits(episodes.columns[name]):
        return []
    return [
        f"{name!r} is only an array of numbers, since a depth image is {KINDS['depth'].shapes}: store each camera "
        "as a column of its own."
    ]


def _refuse_to_act_blind(episodes: Episodes, unobserved: Sequence[str], obs_keys: Sequence[str]) -> PfpError:
    name = unobserved[0]
    if name in episodes.unreadable:
        advice = f"{name!r} cannot be read: {episodes.unreadable[name]}."
    else:
        readable = [other for other in unobserved if other not in episodes.unreadable]
        as_numbers = f"To observe its numbers as they are, set {typed_list('obs_keys', [*obs_keys, *readable])}."
        advice = ways_to_settle(name, classify(episodes, name)) or as_numbers
        advice = " ".join([*_note_on_depths(episodes, name), advice])
    return PfpError(
        f"A policy cannot see {', '.join(unobserved)}, and would act blind. {episodes.path} has "
        f"{list_columns(episodes)}. {advice} If the state shows all that matters, set obs_mode=state."
    )
