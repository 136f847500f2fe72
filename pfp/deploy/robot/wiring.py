"""Which of a robot's motors and cameras stands for which of a policy's numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import listed
from pfp.core.errors import PfpError, require_choice
from pfp.core.spec import Observation
from pfp.data.kinds import kind_of
from pfp.data.kinds.vector import as_numbers
from pfp.deploy.facts import PolicyFacts

_CAMERA_PREFIX = "observation.images."  # A LeRobot dataset's, before the robot's name for a camera.
_LARGEST_NUMBER = float(np.finfo(np.float32).max)


class Wiring:
    """The names under which a robot reports what a policy observes, and takes what it commands.

    Args:
        typed_names: By column, a list of motors or one camera's name, in place of what the bundle holds.

    Attributes:
        motors: By observed vector, each entry's name. Without any, the entries of `state` are `state.0` and so on.
        sensors: By observed camera or cloud, its name.
        commands: The name of each of an action's entries.
    """

    def __init__(self, facts: PolicyFacts, typed_names: Mapping[str, Any]) -> None:
        spec = self._spec = facts.spec
        for key in typed_names:
            require_choice("A key of names", key, {*spec.raw_keys, spec.action_key})
        names = {**facts.names, **typed_names}
        vectors = spec.vectors
        # A robot may report a vector, such as a pad's taxels, as one array: under the column's name, or a typed one.
        self._array_names = {vector.key: vector.key for vector in vectors}
        for key in self._array_names.keys() & typed_names.keys():
            if isinstance(typed_names[key], str):
                self._array_names[key] = names.pop(key)
        self._arrays: dict[str, str] = {}
        self.motors = {vector.key: _entry_names(names, vector.key, math.prod(vector.shape)) for vector in vectors}
        observed_names = [name for entries in self.motors.values() for name in entries]
        if shared := sorted({name for name in observed_names if observed_names.count(name) > 1}):
            raise PfpError(
                f"Several of the columns {list(self.motors)} call an entry {shared[0]!r}, so one reading would stand "
                "for all of them. Give the robot's names for each, with names.COLUMN=[...]."
            )
        self.commands = _entry_names(names, spec.action_key, spec.action_size)
        sensor_keys = [key for key in spec.raw_keys if key not in self.motors]
        self.sensors = {key: str(names.get(key, key.removeprefix(_CAMERA_PREFIX))) for key in sensor_keys}

    @property
    def entry_names(self) -> dict[str, list[str]]:
        """What a recording calls the entries of its vectors."""
        return {**self.motors, "action": self.commands}

    def require_fit(self, robot: Any) -> None:
        """Refuse a robot that lacks anything, has a camera of another size, or has a motor that gets no command."""
        reported = dict(robot.observation_features)
        taken = list(robot.action_features)
        problems = []
        for key, names in self.motors.items():
            if not set(names) <= set(reported) and _size_of(reported.get(self._array_names[key])) == len(names):
                self._arrays[key] = self._array_names[key]
            else:
                problems += _missing(f"reports no {{}}, for {key!r}", names, reported)
        for key, name in self.sensors.items():
            problems += _missing(f"has no camera {{}}, for {key!r}", [name], reported)
        for camera in self._spec.sensors:
            if self.sensors[camera.key] in reported and (camera.depth_camera or not kind_of(camera).is_point_set):
                problems += _other_size(camera, reported[self.sensors[camera.key]])
        problems += _missing("takes no command {}", self.commands, taken)
        problems += _missing("also needs {}, which the policy does not command", taken, self.commands)
        if problems:
            raise PfpError(
                f"The robot does not fit the policy, and was not connected. It {'; it '.join(problems)}. It reports "
                f"{', '.join(reported)}. To match other names, list them in the dataset's order, as in "
                f"names.{self._spec.action_key}=[{','.join(taken[:2])},...], or name a camera or a whole array "
                "with names.COLUMN=NAME."
            )

    def with_arrays_spread(self, readings: Mapping[str, Any]) -> Mapping[str, Any]:
        """Add each entry of the vectors that the robot reports as arrays, under its own name."""
        spread = dict(readings)
        for key, name in self._arrays.items():
            entries = as_numbers(name, _reading(readings, name)).ravel().tolist()
            if len(entries) != len(self.motors[key]):
                raise PfpError(f"The robot gives {len(entries)} numbers as {name!r}, and not {len(self.motors[key])}.")
            spread.update(zip(self.motors[key], entries, strict=True))
        return spread

    def observation(self, readings: Mapping[str, Any]) -> dict[str, NDArray]:
        """Copy what `get_observation` returned into the policy's columns. A driver may write to its arrays again."""
        columns = {key: as_numbers(name, _reading(readings, name)).copy() for key, name in self.sensors.items()}
        for vector in self._spec.vectors:
            columns[vector.key] = numbers_of(readings, self.motors[vector.key]).reshape(vector.shape)
        return columns

    def features(self, shapes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `observation_features` of a robot that has just these columns, whose `shapes` are by key."""
        motors = {name: float for names in self.motors.values() for name in names}
        return motors | {name: shapes[key] for key, name in self.sensors.items()}

    def readings(self, frame: Mapping[str, NDArray]) -> dict[str, Any]:
        """Turn the policy's columns into what such a robot's `get_observation` returns."""
        readings: dict[str, Any] = {name: frame[key] for key, name in self.sensors.items()}
        for key, names in self.motors.items():
            readings.update(zip(names, frame[key].ravel().tolist(), strict=True))
        return readings

    def command(self, action: NDArray) -> dict[str, float]:
        """Turn an (A,) action into what `send_action` takes."""
        return dict(zip(self.commands, action.tolist(), strict=True))

    def as_sent(self, reply: Any, action: NDArray) -> NDArray:
        """Return an (A,) action with whatever `send_action` says that it sent instead, as after clipping it."""
        stated = (
            {name: value for name, value in reply.items() if value is not None} if isinstance(reply, Mapping) else {}
        )
        return numbers_of({**self.command(action), **stated}, self.commands)


def numbers_of(readings: Mapping[str, Any], names: Sequence[str], device: str = "robot") -> NDArray:
    """Gather finite numbers by name, or say which is none."""
    numbers = np.empty(len(names), np.float32)
    for index, name in enumerate(names):
        reading = _reading(readings, name, device)
        try:
            number = (reading if hasattr(reading, "item") else np.asarray(reading)).item()
        except (ValueError, TypeError, RuntimeError):
            number = None
        if not isinstance(number, int | float) or not abs(number) <= _LARGEST_NUMBER:
            raise PfpError(f"The {device} gives {name!r} as {reading!r:.60}, which is no finite number.")
        numbers[index] = number
    return numbers


def _reading(readings: Mapping[str, Any], name: str, device: str = "robot") -> Any:
    if readings.get(name) is None:
        raise PfpError(f"The {device} gave no reading of {name!r}. Is it unplugged?")
    return readings[name]


def _entry_names(names: Mapping[str, Any], key: str, size: int) -> list[str]:
    entries = names.get(key, [f"{key}.{index}" for index in range(size)])
    if not isinstance(entries, list) or len(entries) != size or len(set(map(str, entries))) != size:
        raise PfpError(f"names.{key} must list {size} different names, but is {entries!r}.")
    return [str(entry) for entry in entries]


def _missing(sentence: str, needed: list[str], offered: Any) -> list[str]:
    lacking = [name for name in needed if name not in offered]
    return [sentence.replace("{}", listed(lacking), 1)] if lacking else []


def _size_of(declared: Any) -> int | None:
    """Count the numbers of a feature that is declared by its shape."""
    is_shape = isinstance(declared, list | tuple) and all(isinstance(side, int | np.integer) for side in declared)
    return math.prod(declared) if is_shape else None


def _other_size(camera: Observation, declared: Any) -> list[str]:
    kind = kind_of(camera)
    shape = kind.arranged(camera, np.empty((0, *declared))).shape[1:] if _size_of(declared) else ()
    needed = kind.unmet_shape(camera, camera.key, {camera.key: shape})
    return [f"gives {camera.key!r} as {declared}, where the policy needs {needed}"] if needed else []
