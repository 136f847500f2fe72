"""What only the values can tell of a spec: how late the actions were stored, and which columns are angles."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Spec
from pfp.data.checks.angles import with_found_angles
from pfp.data.checks.faults import listed
from pfp.data.checks.late_actions import find_lateness
from pfp.data.checks.spikes import without_spikes
from pfp.data.episodes import Episodes
from pfp.data.settings import DatasetSettings
from pfp.data.table import Table, load_table
from pfp.data.vectors import VectorColumn

log = logging.getLogger(__name__)


def refine_spec_from_values(
    spec: Spec, datasets: Sequence[Episodes], settings: DatasetSettings, for_policy: bool, loaded: Spec | None
) -> Spec:
    """Refine a spec from the datasets' values: delay late actions, and add wrapping angles to the layouts.

    Args:
        for_policy: False for a world model, which reads no layouts, and whose data may be padded with NaN.
        loaded: The spec of the model whose weights the run starts from, if any.
    """
    vector_spec = replace(spec, observations=tuple(spec.of_kind("vector")), action_group=None if for_policy else 1)
    tables = [without_spikes(load_table(episodes, vector_spec, settings.cache), vector_spec) for episodes in datasets]
    if settings.action_offset is None and spec.action_key == "action":
        spec = _with_actions_on_time(spec, datasets, tables)
    if settings.find_angles and for_policy:
        spec = _with_angles(spec, tables, loaded)
    return spec


def _with_actions_on_time(spec: Spec, datasets: Sequence[Episodes], tables: Sequence[Table]) -> Spec:
    delays = [_action_delay(episodes, table, spec) for episodes, table in zip(datasets, tables, strict=True)]
    if len(set(delays)) > 1:
        each = ", ".join(f"{delay} in {episodes.path}" for delay, episodes in zip(delays, datasets, strict=True))
        raise PfpError(
            f"The datasets store their actions late by different numbers of steps: {each}. Train on them apart, or "
            "choose one for all with dataset.action_offset."
        )
    return replace(spec, action_offsets=tuple(offset + delays[0] for offset in spec.action_offsets))


def _action_delay(episodes: Episodes, table: Table, spec: Spec) -> int:
    """Find by how many steps a dataset's actions were stored late."""
    if episodes.metadata.get("observed_after_action"):
        log.info("Inferred dataset.action_offset=1: LIBERO stores each observation after the action of its step.")
        return 1
    late = find_lateness(table, spec)
    if late is None:
        return 0
    evidence = f"columns {listed(late.columns)} of the actions repeat what {late.against!r} has already shown"
    if late.on_time:
        raise PfpError(
            f"In {episodes.path}, {evidence}, so a policy would never start those moves. But columns "
            f"{listed(late.on_time)} are on time. Set dataset.action_offset={late.offset} to take all of them that "
            "much later, or dataset.action_offset=0 to take them as stored."
        )
    log.info("Inferred dataset.action_offset=%d: %s, so they were stored late.", late.offset, evidence)
    return late.offset


def _with_angles(spec: Spec, tables: Sequence[Table], loaded: Spec | None) -> Spec:
    state_layout = _settle_state_layout(spec, tables, loaded)
    action_layout = _settle_action_layout(spec, tables, loaded)
    return replace(spec, state_layout=state_layout, action_layout=action_layout)


def _settle_state_layout(spec: Spec, tables: Sequence[Table], loaded: Spec | None) -> Layout | None:
    declared = spec.state_layout
    if spec.state_key is None or not _is_flat(spec, spec.state_key):
        return declared
    columns = [VectorColumn(table, spec.state_key) for table in tables]
    if loaded is not None and _refines(loaded.state_layout, declared, columns[0].size):
        # The weights take the state as they were taught to. A jump does harm only in what they output.
        layout = loaded.state_layout or declared
    else:
        layout = with_found_angles(declared, columns)
    _log_inferred("state_layout", layout, declared, spec.state_key)
    return layout


def _settle_action_layout(spec: Spec, tables: Sequence[Table], loaded: Spec | None) -> Layout | None:
    declared = spec.action_layout
    if not _is_flat(spec, spec.action_key):
        return declared
    columns = [VectorColumn(table, spec.action_key) for table in tables]
    known = declared
    if loaded is not None and _refines(loaded.action_layout, declared, columns[0].size):
        known = loaded.action_layout or declared
    layout = with_found_angles(known, columns)
    _log_inferred("action_layout", layout, declared, spec.action_key)
    return layout


def _is_flat(spec: Spec, key: str) -> bool:
    """Tell whether a step of the column has one axis, as a layout needs."""
    return all(len(observation.shape) == 1 for observation in spec.observations if observation.key == key)


def _refines(inherited: Layout | None, declared: Layout | None, size: int) -> bool:
    """Tell whether the loaded model's layout is the declared one, but for angles that were found in its data."""
    unknown = Layout.parse([f"other:{size}"])
    return (inherited or unknown).refines(declared or unknown)


def _log_inferred(setting: str, layout: Layout | None, declared: Layout | None, key: str) -> None:
    if layout and layout != declared:
        log.info("Inferred dataset.%s=[%s], for the angles that wrap in %r.", setting, ",".join(layout.words()), key)
