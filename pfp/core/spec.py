"""What a model observes and outputs. It is derived from the data, stored with the weights, and checked on entry.

Axis letters throughout pfp: B batch, T observed frames, H predicted steps, A action size, P points, D features.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout

NO_ACTIONS = "no actions"  # The action key of a model that was trained on videos alone.


@dataclass(frozen=True)
class Observation:
    """One observed column. `shape` is a frame as the model receives it; for a cloud, (P, 3 or 6) after sampling.

    A cloud is cut to `crop_box`, and thinned by its `sampler`: not at all (`random`), to a point in each cube of
    `voxel_size` (`voxel`), or to P points (`farthest`). Its colours are the last three values of `color_key`, from 0
    to `color_scale`.
    """

    key: str
    kind: Literal["vector", "cloud", "image"]
    shape: tuple[int, ...]
    crop_box: tuple[float, ...] | None = None
    color_key: str | None = None
    color_scale: float | None = None
    sampler: str | None = None
    voxel_size: float | None = None

    @property
    def raw_keys(self) -> tuple[str, ...]:
        """The columns that it is made from."""
        return (self.key,) if self.color_key in (None, self.key) else (self.key, str(self.color_key))

    def check(self, shapes: Mapping[str, Sequence[int]], source: str) -> None:
        """Refuse a raw frame, given as shapes by key, that cannot be turned into this observation."""
        for key in self.raw_keys:
            if key not in shapes:
                raise PfpError(f"{source} has no {key!r}; it has {', '.join(shapes)}.")
            shape, expected = tuple(shapes[key]), self.shape if key == self.key else (shapes[self.key][0], 3)
            fits, needs = shape == expected, str(expected)
            if self.kind == "cloud" and key == self.key:
                has_color = self.color_key == key
                fits = len(shape) == 2 and shape[0] > 0 and (shape[1] == 6 if has_color else shape[1] >= 3)
                needs = "(points, 6)" if has_color else "(points, 3 or more)"
            if not fits:
                raise PfpError(f"{source} gives {key!r} with shape {shape}, but the model needs {needs}.")


@dataclass(frozen=True)
class Goal:
    """`frames` frames of the observations `keys`. They come from the episode's `future`, at least `min_gap` steps
    ahead, or are the last frame of the first episode of the same `task`."""

    source: str
    keys: tuple[str, ...]
    frames: int = 1
    min_gap: int = 1


@dataclass(frozen=True)
class Spec:
    """Offsets count dataset steps from the present one. `action_key` is the column that the targets come from.

    A model that predicts frames is shown those at `future_offsets`. A world model's frames are `action_group` steps
    apart, and its windows lie wholly inside their episodes.
    """

    observations: tuple[Observation, ...]
    action_key: str
    action_size: int
    obs_offsets: tuple[int, ...]
    action_offsets: tuple[int, ...]
    stride: int = 1
    control_hz: float | None = None
    state_key: str | None = None
    state_layout: Layout | None = None
    action_layout: Layout | None = None
    goal: Goal | None = None
    future_offsets: tuple[int, ...] = ()
    action_group: int | None = None

    def __post_init__(self) -> None:
        sizes = {observation.key: observation.shape for observation in self.observations}
        if self.action_layout and self.action_layout.size != self.action_size:
            raise PfpError(
                f"dataset.action_layout {self.action_layout.words()} covers {self.action_layout.size} columns, "
                f"but {self.action_key!r} has {self.action_size}."
            )
        if self.state_layout and sizes.get(str(self.state_key)) != (self.state_layout.size,):
            found = f"{self.state_key!r} has shape {sizes[self.state_key]}" if self.state_key else "none is observed"
            raise PfpError(
                f"dataset.state_layout {self.state_layout.words()} describes a state of {self.state_layout.size} "
                f"columns, but {found}."
            )
        if self.stride > 1 and self.action_layout is None:
            raise PfpError(
                f"dataset.subs_factor={self.stride} skips actions, which is right only if they are absolute. "
                "Declare dataset.action_layout, such as [position,rot6d,gripper], or set dataset.subs_factor=1."
            )
        if self.stride > 1 and any(part.delta for part in self.action_parts):
            raise PfpError(
                f"dataset.subs_factor={self.stride} would drop part of each move, because the actions are deltas. "
                "Set dataset.subs_factor=1."
            )

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(observation.key for observation in self.observations)

    @property
    def raw_keys(self) -> tuple[str, ...]:
        return tuple(key for observation in self.observations for key in observation.raw_keys)

    @property
    def has_actions(self) -> bool:
        return self.action_key != NO_ACTIONS

    @property
    def action_parts(self) -> Layout:
        """The action's layout; without one, a single part of unknown meaning."""
        return self.action_layout or Layout.parse([f"other:{self.action_size}"])

    def of_kind(self, kind: str) -> list[Observation]:
        return [observation for observation in self.observations if observation.kind == kind]

    def check_observations(self, shapes: Mapping[str, Sequence[int]], source: str) -> None:
        """Refuse a dataset or simulator whose raw frames, by key, do not fit."""
        for observation in self.observations:
            observation.check(shapes, source)

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "observations": [_with_sequences_as(list, vars(item)) for item in self.observations],
            "obs_offsets": list(self.obs_offsets),
            "action_offsets": list(self.action_offsets),
            "future_offsets": list(self.future_offsets),
            "state_layout": self.state_layout.words() if self.state_layout else None,
            "action_layout": self.action_layout.words() if self.action_layout else None,
            "goal": _with_sequences_as(list, vars(self.goal)) if self.goal else None,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Spec":
        fields = dict(stored)
        fields["observations"] = tuple(
            Observation(**_with_sequences_as(tuple, item)) for item in stored["observations"]
        )
        for name in ("obs_offsets", "action_offsets", "future_offsets"):
            fields[name] = tuple(stored[name])
        for name in ("state_layout", "action_layout"):
            fields[name] = Layout.parse(stored[name]) if stored[name] else None
        fields["goal"] = Goal(**_with_sequences_as(tuple, stored["goal"])) if stored["goal"] else None
        return cls(**fields)


def _with_sequences_as(kind: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: kind(value) if isinstance(value, list | tuple) else value for name, value in fields.items()}
