"""The one place that describes a dataset's columns: from the user's keys, then its metadata, and then its values."""

import math
from dataclasses import replace

import numpy as np

from pfp.core.columns import (
    READING,
    ColumnDescription,
    DataDescription,
    Entry,
    Fact,
    Follower,
    Meaning,
    Source,
    entry_labels,
    stated_meaning,
)
from pfp.core.errors import PfpError
from pfp.core.layouts import Layout, Part
from pfp.core.spec import Observation, Spec
from pfp.data.checks.late_actions import ActionTiming, find_action_lag
from pfp.data.checks.spikes import without_spikes
from pfp.data.column_names import entry_names, suggests_speed
from pfp.data.columns import classify
from pfp.data.episodes import Episodes
from pfp.data.settings import DatasetSettings
from pfp.data.table import Table, load_table
from pfp.data.vectors import VectorColumn

_NEAR_ZERO = 0.05  # Of an entry's range.
_PULSE_WIDTHS = (900, 2100)  # In microseconds, of a hobby motor's controller.


def load_vectors(episodes: Episodes, spec: Spec, use_cache: bool = True, padded: bool = False) -> Table:
    """Load the observed vectors and the actions, without their spikes. If `padded`, they may hold rows of NaN."""
    vector_spec = replace(spec, observations=tuple(spec.vectors), language=None, action_group=1 if padded else None)
    return without_spikes(load_table(episodes, vector_spec, use_cache), vector_spec)


def find_action_offset(
    episodes: Episodes, spec: Spec, settings: DatasetSettings, table: Table | None = None
) -> Fact[int]:
    """Find by how many steps a dataset's own actions were stored late, whatever offset the spec has.

    Args:
        table: What `load_vectors` returns, if the caller has it.
    """
    if settings.action_offset is not None:
        return Fact(settings.action_offset, "key")
    if spec.action_key != "action":
        return Fact(0, "format")
    if episodes.metadata.get("observed_after_action"):
        return Fact(1, "metadata")
    table = table or load_vectors(episodes, spec, settings.cache, padded=bool(spec.action_group))
    late = find_action_lag(table, replace(spec, action_offsets=(0,)))
    if late is None:
        return Fact(0, "format")

    names = table.names.get(spec.action_key)
    if late.on_time:
        doubt = f"{entry_labels(names, late.on_time)} are on time"
    elif late.copied:
        doubt = "another observed number takes their values afterwards, as a robot does that follows a target in view"
    else:
        return Fact(late.offset, "values")
    raise PfpError(
        f"In {episodes.path}, {entry_labels(names, late.columns)} of the actions repeat what {late.against!r} has "
        f"already shown, as if they were stored late. A policy would then never start those moves. But {doubt}. To "
        f"take the actions as stored, set dataset.action_offset=0. To take all of them later, set "
        f"dataset.action_offset={late.offset}."
    )


def describe_dataset(
    episodes: Episodes,
    spec: Spec,
    settings: DatasetSettings,
    by_task: DatasetSettings | None = None,
    position_unit: str | None = None,
) -> DataDescription:
    """Describe the columns that `spec` uses, and the timing of the actions, in one dataset that has actions.

    Args:
        settings: The user's keys.
        by_task: Those keys, with the layouts that the task knows.
        position_unit: Of the positions in the task's layouts.
    """
    table = load_vectors(episodes, spec, settings.cache, padded=bool(spec.action_group))
    offset = find_action_offset(episodes, spec, settings, table)
    by_task = by_task or settings
    state_layouts: dict[Source, list[str] | None] = {
        "key": settings.state_layout,
        "task": by_task.state_layout,
        "metadata": episodes.metadata.get("state_layout"),
    }
    action_layouts: dict[Source, list[str] | None] = {"key": settings.action_layout, "task": by_task.action_layout}
    if spec.action_key == spec.state_key and not by_task.action_layout:
        action_layouts = state_layouts

    observations = []
    for observation in spec.observations:
        entries: list[Entry] = []
        if observation in spec.vectors:
            is_state = observation.key == spec.state_key
            parts = _parts_by_entry(observation, spec.state_layout if is_state else None, state_layouts)
            names = entry_names(episodes, observation.key)
            entries = [
                replace(_measured(part, source, position_unit), name=names[index] if names else None, meaning=READING)
                for index, (part, source) in enumerate(parts)
            ]
        observations.append(_describe_column(episodes, observation, entries))

    action = Observation(spec.action_key, "vector", (spec.action_size,))
    meanings = ActionMeanings(table, replace(spec, action_offsets=(offset.value,)))
    is_boolean = episodes.require(action.key).dtype.kind == "b"
    names = entry_names(episodes, action.key)
    entries = []
    for index, (part, source) in enumerate(_parts_by_entry(action, spec.action_layout, action_layouts)):
        meaning = meanings.of(index, part, source, is_boolean)
        entry = replace(_measured(part, source, position_unit), name=names[index] if names else None, meaning=meaning)
        entries.append(replace(entry, follower=meanings.follower_of(index)))
    return DataDescription(
        tuple(observations),
        ColumnDescription(action.key, Fact("vector", "format"), action.shape, tuple(entries)),
        offset,
    )


def describe_videos(episodes: Episodes, spec: Spec) -> DataDescription:
    """Describe the cameras of a dataset without actions."""
    cameras = [_describe_column(episodes, camera, []) for camera in spec.observations]
    stand_in = ColumnDescription(spec.action_key, Fact("vector", "format"), (1,), (Entry(),))
    return DataDescription(tuple(cameras), stand_in, Fact(0, "format"))


def _describe_column(episodes: Episodes, observation: Observation, entries: list[Entry]) -> ColumnDescription:
    kind = classify(episodes, observation.key).kind
    if kind is None or kind.value != observation.kind:  # The spec is of a model that was trained on other data.
        kind = Fact(observation.kind, "bundle")
    return ColumnDescription(observation.key, kind, observation.shape, tuple(entries))


def _parts_by_entry(
    vector: Observation, layout: Layout | None, declared: dict[Source, list[str] | None]
) -> list[tuple[Part, Source]]:
    """Give each entry its part of `layout`, with the first of `declared` that says the same, or else the values."""
    if layout is None:
        return [(part, "format") for part in Layout.unknown(math.prod(vector.shape)).part_of_each_column()]
    stated = {source: Layout.parse(words).part_of_each_column() for source, words in declared.items() if words}

    def source_of(index: int, part: Part) -> Source:
        agreeing = (source for source, parts in stated.items() if index < len(parts) and parts[index].name == part.name)
        return next(agreeing, "values")

    return [(part, source_of(index, part)) for index, part in enumerate(layout.part_of_each_column())]


def _measured(part: Part, source: Source, position_unit: str | None) -> Entry:
    """Describe the unit and the period that a part gives its entries. A simulator may scale its deltas."""
    if part.kind == "position" and not part.delta and source == "task" and position_unit:
        return Entry(unit=Fact(position_unit, source))
    unit = Fact(part.angle_unit, source) if part.angle_unit else None
    return Entry(unit=unit, period=Fact(part.full_turn, source) if part.kind in ("angle", "euler") else None)


class ActionMeanings:
    """What each entry of a dataset's actions means, where that can be known."""

    def __init__(self, table: Table, spec: Spec) -> None:
        self._table = table
        self._actions = VectorColumn(table, spec.action_key)
        self._timing = ActionTiming(table, spec)

    def of(self, entry: int, part: Part, layout_source: Source, is_boolean: bool) -> Fact[Meaning] | None:
        names = self._actions.names
        stated = stated_meaning(part, names[entry] if names else None, layout_source)
        if stated is None and is_boolean:
            return Fact("choice", "metadata")
        if stated is None:
            shown = self._shown_by_values(entry)
            return None if shown is None else Fact(shown, "values")
        is_switch = part.role == "gripper" and stated.value == "target" and self._actions.has_two_levels[entry]
        if is_switch and not self._timing.trackings(entry) and self._actions.key == "action":
            return Fact("choice", "values")  # Open or close, which is no width that the gripper reaches.
        return stated

    def follower_of(self, entry: int) -> Follower | None:
        """Find the one observed number that takes the entry's values. Joints that move alike leave that open."""
        followers = {Follower(found.key, found.entry) for found in self._timing.trackings(entry) if not found.by_moves}
        return followers.pop() if len(followers) == 1 else None

    def _shown_by_values(self, entry: int) -> Meaning | None:
        """Return the one meaning that fits how the state answers the entry."""
        trackings = self._timing.trackings(entry)
        if moves := [tracking for tracking in trackings if tracking.by_moves]:
            # At another scale it is a speed or a change in another unit, and nothing tells which.
            return "change" if moves[0].is_to_scale else None
        if not trackings:
            return None
        follower = trackings[0]
        names = self._table.names.get(follower.key)
        if suggests_speed(names[follower.entry] if names else follower.key):
            return "speed"
        # A measured speed follows its command too. But a speed is zero whenever the robot rests.
        return None if self._rests_at_zero(entry) else "target"

    def _rests_at_zero(self, entry: int) -> bool:
        """Tell whether the entry is zero at most episodes' starts or ends, or spends its time about zero.

        The zero of a pulse width is its neutral.
        """
        first_rows = self._table.first_rows
        low, high = (bound[entry] for bound in self._actions.bounds)
        is_pulse_width = _PULSE_WIDTHS[0] <= low and high <= _PULSE_WIDTHS[1]
        rest = np.mean(_PULSE_WIDTHS) if is_pulse_width else 0
        shares = []
        for rows in (first_rows, first_rows + self._table.lengths - 1, self._actions.sampled_rows()):
            shares.append(np.mean(np.abs(self._actions.at(rows)[:, entry] - rest) <= _NEAR_ZERO * (high - low)))
        return bool(max(shares[:2]) > 0.5 or shares[2] > 0.3)
