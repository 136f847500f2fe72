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
from pfp.data.vectors import Vectors

log = logging.getLogger(__name__)


def settled(
    spec: Spec, datasets: Sequence[Episodes], settings: DatasetSettings, for_policy: bool, loaded: Spec | None
) -> Spec:
    """`loaded` is the spec of the model whose weights the run starts from."""
    vectors = tuple(spec.of_kind("vector"))
    # A world model reads no layouts, and its data may be padded with NaN.
    only_vectors = replace(spec, observations=vectors, action_group=None if for_policy else 1)
    tables = [without_spikes(load_table(episodes, only_vectors, settings.cache), only_vectors) for episodes in datasets]
    if settings.action_offset is None and spec.action_key == "action":
        spec = _with_actions_on_time(spec, datasets, tables)
    return _with_angles(spec, tables, loaded) if settings.find_angles and for_policy else spec


def _with_actions_on_time(spec: Spec, datasets: Sequence[Episodes], tables: Sequence[Table]) -> Spec:
    offsets = [_offset_of(episodes, table, spec) for episodes, table in zip(datasets, tables, strict=True)]
    if len(set(offsets)) > 1:
        each = ", ".join(f"{offset} in {episodes.path}" for offset, episodes in zip(offsets, datasets, strict=True))
        raise PfpError(
            f"The datasets store their actions late by different numbers of steps: {each}. Train on them apart, or "
            "choose one for all with dataset.action_offset."
        )
    return replace(spec, action_offsets=tuple(offset + offsets[0] for offset in spec.action_offsets))


def _offset_of(episodes: Episodes, table: Table, spec: Spec) -> int:
    if episodes.metadata.get("observed_after_action"):
        log.info("Inferred dataset.action_offset=1: LIBERO stores each observation after the action of its step.")
        return 1
    late = find_lateness(table, spec)
    if late is None:
        return 0
    found = f"columns {listed(late.columns)} of the actions repeat what {late.against!r} has already shown"
    if late.on_time:
        raise PfpError(
            f"In {episodes.path}, {found}, so a policy would never start those moves. But columns "
            f"{listed(late.on_time)} are on time. Set dataset.action_offset={late.offset} to take all of them that "
            "much later, or dataset.action_offset=0 to take them as stored."
        )
    log.info("Inferred dataset.action_offset=%d: %s, so they were stored late.", late.offset, found)
    return late.offset


def _with_angles(spec: Spec, tables: Sequence[Table], loaded: Spec | None) -> Spec:
    layouts = {}
    for name, key in {"state_layout": spec.state_key, "action_layout": spec.action_key}.items():
        declared: Layout | None = getattr(spec, name)
        columns = [Vectors(table, str(key)) for table in tables]
        if key is None or any(item.key == key and len(item.shape) != 1 for item in spec.observations):
            continue
        plain = Layout.parse([f"other:{columns[0].size}"])
        inherited = getattr(loaded, name, None)
        is_inherited = loaded is not None and (inherited or plain).refines(declared or plain)
        layouts[name] = inherited if is_inherited and inherited else declared
        # The weights take the state as they were taught to. A jump does harm only in what they output.
        if not (is_inherited and name == "state_layout"):
            layouts[name] = with_found_angles(layouts[name], columns)
        if (layout := layouts[name]) != declared and layout:
            log.info("Inferred dataset.%s=[%s], for the angles that wrap in %r.", name, ",".join(layout.words()), key)
    return replace(spec, **layouts)  # type: ignore[arg-type]
