"""What only the values can tell of a spec: how late the actions were stored, and which columns are angles."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from pfp.core.columns import entry_labels
from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Spec
from pfp.data.checks.angles import FoundAngles, find_angles
from pfp.data.description import find_action_offset, load_vectors
from pfp.data.episodes import Episodes
from pfp.data.settings import DatasetSettings
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn

log = logging.getLogger(__name__)

_REASON_FOR_OFFSET = {
    "metadata": "LIBERO stores each observation after the action of its step",
    "values": "the actions repeat what has already been observed, so they were stored late",
}


def refine_spec_from_values(
    spec: Spec, datasets: Sequence[Episodes], settings: DatasetSettings, for_policy: bool, loaded: Spec | None
) -> Spec:
    """Refine a spec from the datasets' values: delay late actions, and add wrapping angles to the layouts.

    Args:
        for_policy: False for a world model, which reads no layouts, and whose data may be padded with NaN.
        loaded: The spec of the model whose weights the run starts from, if any.
    """
    tables = [load_vectors(episodes, spec, settings.cache, padded=not for_policy) for episodes in datasets]
    if settings.action_offset is None:
        spec = _with_actions_on_time(spec, datasets, tables, settings)
    if settings.find_angles and for_policy:
        spec = _with_angles(spec, tables, loaded)
    return spec


def _with_actions_on_time(
    spec: Spec, datasets: Sequence[Episodes], tables: Sequence[Table], settings: DatasetSettings
) -> Spec:
    found = [
        find_action_offset(episodes, spec, settings, table) for episodes, table in zip(datasets, tables, strict=True)
    ]
    delays = [offset.value for offset in found]
    if len(set(delays)) > 1:
        each = ", ".join(f"{delay} in {episodes.path}" for delay, episodes in zip(delays, datasets, strict=True))
        raise PfpError(
            f"The datasets store their actions late by different numbers of steps: {each}. Train on them apart, or "
            f"take all of them as late as the latest, with dataset.action_offset={max(delays)}."
        )
    if delays[0]:
        log.info("Inferred dataset.action_offset=%d: %s.", delays[0], _REASON_FOR_OFFSET[found[0].source])
    return replace(spec, action_offsets=tuple(offset + delays[0] for offset in spec.action_offsets))


def _with_angles(spec: Spec, tables: Sequence[Table], loaded: Spec | None) -> Spec:
    state = _angles_of_state(spec, tables, loaded)
    action = _angles_of_action(spec, tables, loaded)
    found = {"state_layout": (str(spec.state_key), state), "action_layout": (spec.action_key, action)}
    if state.doubtful or action.doubtful:
        raise _ask_whether_it_wraps(found, tables[0])
    for setting, (key, angles) in found.items():
        if angles.layout and angles.layout != getattr(spec, setting):
            log.info("Inferred %s, for the angles that wrap in %r.", _as_typed(setting, angles.layout), key)
    return replace(spec, state_layout=state.layout, action_layout=action.layout)


def _ask_whether_it_wraps(found: dict[str, tuple[str, FoundAngles]], table: Table) -> PfpError:
    places = {
        f"{entry_labels(table.names.get(key), angles.doubtful)} of {key!r}": None
        for key, angles in found.values()
        if angles.doubtful
    }
    if_it_wraps = [_as_typed(name, angles.if_all_wrap) for name, (_, angles) in found.items() if angles.if_all_wrap]
    if_not = [_as_typed(name, angles.layout) for name, (_, angles) in found.items() if angles.layout]
    return PfpError(
        f"There are jumps from one end of the range to the other in {' and '.join(places)}. For a joint that wraps "
        f"there, with the full turn that the layout names, set {' '.join(if_it_wraps)}. For one that really crosses "
        f"its range, as a gripper does, set {' '.join(['dataset.find_angles=false', *if_not])}."
    )


def _as_typed(setting: str, layout: Layout) -> str:
    return f"dataset.{setting}=[{','.join(layout.words())}]"


def _angles_of_state(spec: Spec, tables: Sequence[Table], loaded: Spec | None) -> FoundAngles:
    layout = spec.state_layout
    if spec.state_key is not None and _is_flat(spec, spec.state_key):
        columns = [VectorColumn(table, spec.state_key) for table in tables]
        if loaded is None or not _refines(loaded.state_layout, layout, columns[0].size):
            return find_angles(layout, columns, is_sent=spec.state_key == spec.action_key)
        # The weights take the state as they were taught to. A jump does harm only in what they output.
        layout = loaded.state_layout or layout
    return FoundAngles(layout, [], layout)


def _angles_of_action(spec: Spec, tables: Sequence[Table], loaded: Spec | None) -> FoundAngles:
    layout = spec.action_layout
    if not _is_flat(spec, spec.action_key):
        return FoundAngles(layout, [], layout)
    columns = [VectorColumn(table, spec.action_key) for table in tables]
    if loaded is not None and _refines(loaded.action_layout, layout, columns[0].size):
        layout = loaded.action_layout or layout
    return find_angles(layout, columns, is_sent=True)


def _is_flat(spec: Spec, key: str) -> bool:
    """Tell whether a step of the column has one axis, as a layout needs."""
    return all(len(observation.shape) == 1 for observation in spec.observations if observation.key == key)


def _refines(inherited: Layout | None, declared: Layout | None, size: int) -> bool:
    """Tell whether the loaded model's layout is the declared one, but for angles that were found in its data."""
    unknown = Layout.unknown(size)
    return (inherited or unknown).refines(declared or unknown)
