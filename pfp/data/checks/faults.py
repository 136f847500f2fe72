"""What is amiss in demonstrations: faults, on which no new run starts, and notes, which leave its result right."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.columns import entry_labels, listed
from pfp.core.layouts import Layout
from pfp.core.spec import Spec
from pfp.data.checks.late_actions import ActionTiming
from pfp.data.checks.lengths import units_among_datasets, units_among_episodes
from pfp.data.checks.spikes import spike_faults
from pfp.data.sampling.split import Split
from pfp.data.sampling.windows import CLOUDS_FOR_STATISTICS, Windows
from pfp.data.settings import DatasetSettings
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn, vector_columns

_MIN_IDLE_STEPS = 10  # Or a second's steps, if those are more.
_MAX_IDLE_CHANGE = 1e-3  # In one step, as a share of an entry's range.
_MAX_STRAY_STRETCH = 5  # The factor by which a cloud's farthest hundredth may stretch its spread.
_POINTS_PER_CLOUD = 2048  # At most this many are searched for stray ones.
_MAX_SIZE_RATIO = 20  # Between the datasets of a mixture. A degree is 57 times as small as a radian.
_MUCH_CLOSER = 0.25  # The ratio of two distances at which the data contradicts a layout.


def find_faults(data: Split, spec: Spec, settings: DatasetSettings) -> list[str]:
    """Describe what would spoil a run. Each message names the key that fixes the fault, or that accepts it."""
    faults = []
    for number, windows in enumerate(data.train.parts, start=1):
        messages: list[str] = []
        if settings.spikes is None:
            messages += spike_faults(windows.table, spec, settings.find_impacts)
        if settings.spikes != "keep":
            messages += _stray_points(windows)
        if not settings.trust_layouts and not spec.action_group:
            doubts = [*_doubtful_degrees(windows.table, spec), *_doubtful_positions(windows.table, spec)]
            messages += [f"{doubt} If not, set dataset.trust_layouts=true." for doubt in doubts]
        faults += _name_the_dataset(messages, number, data)

    if not settings.mix_by_position:
        faults += _different_units(data.train.parts, spec)
    faults += _different_lengths(data, spec, settings)
    if data.valid and settings.spikes is None:
        for windows in data.valid.parts:
            is_checked = any(windows.table is training.table for training in data.train.parts)
            if not is_checked:
                spikes = spike_faults(windows.table, spec, settings.find_impacts)
                faults += [f"In the validation data: {message}" for message in spikes]
    return faults


def find_notes(data: Split, spec: Spec) -> list[str]:
    """Describe what a user should know of the training data, though it stops no run."""
    notes = []
    for number, windows in enumerate(data.train.parts, start=1):
        columns = vector_columns(windows.table, spec)
        messages = [
            *_repeated_states(windows.table, spec),
            *_duplicate_episodes(windows.table, spec),
            *_idle_stretches(columns, spec.control_hz),
        ]
        for column in columns:
            messages += _constant_entries(column, _layouts_by_key(spec).get(column.key))
        notes += _name_the_dataset(messages, number, data)
    return notes


def _name_the_dataset(messages: list[str], number: int, data: Split) -> list[str]:
    if len(data.train.parts) == 1:
        return messages
    return [f"In dataset {number}: {message}" for message in messages]


def _layouts_by_key(spec: Spec) -> dict[str, Layout | None]:
    """Return the state's layout and the action's. Where both are one column, the action's counts."""
    layouts = {spec.state_key: spec.state_layout} if spec.state_key else {}
    layouts[spec.action_key] = spec.action_layout
    return layouts


def _different_units(parts: Sequence[Windows], spec: Spec) -> Iterator[str]:
    """Find the vectors in which most entries are far larger in one dataset than in the first."""
    for number, windows in enumerate(parts[1:], start=2):
        for first, other in zip(vector_columns(parts[0].table, spec), vector_columns(windows.table, spec), strict=True):
            first_sizes = np.abs(first.bounds).max(axis=0)
            other_sizes = np.abs(other.bounds).max(axis=0)
            is_used = (first_sizes > 0) & (other_sizes > 0)
            if not is_used.any():
                continue
            ratio = np.exp(np.median(np.log(other_sizes[is_used] / first_sizes[is_used])))
            if not 1 / _MAX_SIZE_RATIO < ratio < _MAX_SIZE_RATIO:
                yield (
                    f"{first.key!r} is {ratio:.3g} times as large in dataset {number} as in dataset 1. Are they in "
                    "different units, such as degrees and radians? If not, set dataset.mix_by_position=true."
                )


def _different_lengths(data: Split, spec: Spec, settings: DatasetSettings) -> Iterator[str]:
    """Find depths and clouds in several units, within the datasets and between them."""
    tables = {f"dataset {number}": part.table for number, part in enumerate(data.train.parts, start=1)}
    for part in data.valid.parts if data.valid else ():
        if not any(part.table is table for table in tables.values()):
            tables[f"the validation data of dataset {part.table.position_in_mix + 1}"] = part.table
    for name, table in tables.items() if settings.spikes != "keep" else ():
        place = f"In {name}: " if len(tables) > 1 else ""
        for doubt in units_among_episodes(table, spec):
            yield f"{place}{doubt} If they are real, set dataset.spikes=keep."
    for doubt in () if settings.mix_by_position else units_among_datasets(tables, spec):
        yield f"{doubt} If they are real, set dataset.mix_by_position=true."


def _stray_points(windows: Windows) -> Iterator[str]:
    for cloud in windows.spec.of_kind("cloud"):
        points = _sample_points(windows, cloud.key)
        squared_distances = np.square(points - np.median(points, axis=0)).sum(axis=1)
        is_usual = squared_distances <= np.quantile(squared_distances, 0.99)
        usual_variance = squared_distances[is_usual].mean()
        if squared_distances.mean() > _MAX_STRAY_STRETCH**2 * usual_variance > 0:
            yield (
                f"{cloud.key!r} has stray points up to {squared_distances.max() ** 0.5:.4g} from its middle, where the "
                f"others are about {usual_variance**0.5:.3g} from it. Such spikes would stretch the normalisation. "
                f"To cut them off, set dataset.crop_box=[{_box_around(points[is_usual])}]. If they are real, set "
                "dataset.spikes=keep."
            )


def _box_around(points: NDArray) -> str:
    """Write the corners of a box with room to spare around (point, 3) positions."""
    margin = np.ptp(points, axis=0).max() / 2
    return ",".join(f"{corner:.4g}" for corner in (*points.min(axis=0) - margin, *points.max(axis=0) + margin))


def _sample_points(windows: Windows, key: str) -> NDArray[np.float64]:
    """Return (point, 3) positions from the clouds to which the normalisation is fitted."""
    blocks = []
    for clouds in windows.iter_rows(key, CLOUDS_FOR_STATISTICS):
        stride = 1 + clouds.shape[1] // _POINTS_PER_CLOUD
        blocks.append(rearrange(clouds[:, ::stride, :3], "b point xyz -> (b point) xyz"))
    points = np.concatenate(blocks)
    return points[~np.isnan(points[:, 0])].astype(np.float64)


def _doubtful_degrees(table: Table, spec: Spec) -> Iterator[str]:
    for key, layout in _layouts_by_key(spec).items():
        in_degrees = [part for part in layout or () if part.degrees and not part.delta]
        for part in in_degrees:
            low, high = VectorColumn(table, key).bounds
            if np.abs([low[part.span], high[part.span]]).max() < 2.01 * np.pi:
                place = f"{entry_labels(table.names.get(key), part.columns)} of {key!r}"
                yield f"{place} are declared as {part.name}, but all their angles are within ±2π. Are they radians?"


def _doubtful_positions(table: Table, spec: Spec) -> Iterator[str]:
    """Compare the commanded positions with the agent's: absolute ones lie near it, and deltas near zero."""
    commanded_parts = [part for part in spec.action_parts if part.kind == "position"]
    agent_parts = spec.state_layout.positions if spec.state_layout else []
    if not commanded_parts or not agent_parts or spec.action_key == spec.state_key:
        return
    commanded = commanded_parts[0]
    agent = agent_parts[0]
    if commanded.size != agent.size:
        return

    states = VectorColumn(table, str(spec.state_key))
    rows = states.sampled_rows()
    agent_positions = states.at(rows)[:, agent.span]
    commands = VectorColumn(table, spec.action_key).at(rows)[:, commanded.span]
    from_agent = np.abs(commands - agent_positions).mean()
    from_zero = np.abs(commands).mean()
    if commanded.delta and from_agent < _MUCH_CLOSER * from_zero:
        yield "dataset.action_layout declares deltas, but the actions follow the agent's position. Are they absolute?"
    if not commanded.delta and from_zero < _MUCH_CLOSER * from_agent:
        yield "dataset.action_layout declares positions, but the actions are far from the agent's. Are they deltas?"


def _repeated_states(table: Table, spec: Spec) -> Iterator[str]:
    """Note actions that are late though the user has set the offset, and commands that the state echoes."""
    timing = ActionTiming(table, spec)
    names = table.names.get(spec.action_key)
    if late := timing.lateness():
        yield (
            f"With dataset.action_offset={spec.action_offsets[0]}, {entry_labels(names, late.columns)} of the actions "
            f"repeat what {late.against!r} has shown. They would be on time with dataset.action_offset={late.offset}."
        )
    elif echoes := timing.echoes():
        yield (
            f"The state shows {entry_labels(names, echoes)} of the actions in their own step, and the other entries "
            "are not late. A policy changes those only after the first action of a chunk, so execute two or more."
        )


def _constant_entries(column: VectorColumn, layout: Layout | None) -> Iterator[str]:
    # A rotation about one axis leaves some of its entries constant, which is no fault.
    in_rotations = layout.by_role().get("rotation", []) if layout else []
    low, high = column.bounds
    constant = [int(entry) for entry in np.flatnonzero(low == high) if entry not in in_rotations]
    if constant:
        entries = entry_labels(column.names, constant)
        yield f"{column.key!r} is constant in {entries}. The policy learns nothing about other values."


def _duplicate_episodes(table: Table, spec: Spec) -> Iterator[str]:
    episodes_by_digest = defaultdict(list)
    for episode, digest in enumerate(table.digests[spec.action_key]):
        episodes_by_digest[digest].append(table.number_of(episode))
    duplicates = [episodes for episodes in episodes_by_digest.values() if len(episodes) > 1]
    if duplicates:
        yield (
            f"Duplicate episodes, with identical {spec.action_key!r}: {listed(duplicates, most=4)}. "
            "A split keeps each group on one side."
        )


def _idle_stretches(columns: Sequence[VectorColumn], control_hz: float | None) -> Iterator[str]:
    is_still = _is_still(columns)
    table = columns[0].table
    if table.skipped_steps is not None:
        for first_row, skipped in zip(table.first_rows, table.skipped_steps, strict=True):
            is_still[first_row : first_row + skipped] = False
    edges = np.flatnonzero(np.diff(is_still, prepend=False, append=False))
    starts, stops = rearrange(edges, "(stretch end) -> end stretch", end=2)
    is_long = stops - starts >= max(_MIN_IDLE_STEPS, round(control_hz or 0))
    if not is_long.any():
        return
    lengths = (stops - starts)[is_long]
    positions, steps = columns[0].locate(starts[is_long])
    episodes = [columns[0].table.number_of(position) for position in positions]
    longest = lengths.argmax()
    yield (
        f"Idle stretches in episodes {listed(np.unique(episodes).tolist())}; the longest is {lengths[longest]} steps "
        f"from step {steps[longest]} of episode {episodes[longest]}. The policy will learn to pause as they do."
    )


def _is_still(columns: Sequence[VectorColumn]) -> NDArray[np.bool_]:
    """Tell, for each row, whether no column changes between it and the next row of its episode."""
    widest = max(columns, key=lambda column: column.size)  # Its blocks are small enough for all.
    is_still = np.zeros(widest.n_rows, dtype=bool)
    for block in widest.row_blocks():
        rows = widest.with_room(block, after=1)
        is_still[rows] = True
        for column in columns:
            changes = np.abs(column.at(rows + 1) - column.at(rows))
            is_still[rows] &= (changes <= _MAX_IDLE_CHANGE * np.ptp(column.bounds, axis=0)).all(axis=1)
    return is_still
