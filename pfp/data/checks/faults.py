"""What is amiss in demonstrations: faults, on which no new run starts, and notes, which leave its result right."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from pfp.core.spec import Spec
from pfp.data.checks.late_actions import find_lateness
from pfp.data.checks.spikes import spike_faults
from pfp.data.sampling.split import Split
from pfp.data.sampling.windows import CLOUDS_FOR_STATISTICS, Windows
from pfp.data.settings import DatasetSettings
from pfp.data.table import Table
from pfp.data.vectors import Vectors, vector_keys

_IDLE_STEPS = 10  # Or a second's steps, if those are more.
_IDLE_CHANGE = 1e-3  # Of a column's range, in one step.
_STRAY_STRETCH = 5  # By which a cloud's farthest hundredth may stretch its spread.


def listed(items: Sequence[object], most: int = 8) -> str:
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most} more" if len(items) > most else "")


def find_faults(data: Split, spec: Spec, settings: DatasetSettings) -> list[str]:
    """Each names the key that mends it, or says that it is meant."""
    faults = []
    for number, part in enumerate(data.train.parts, 1):
        found: list[str] = []
        if settings.spikes is None:
            found += spike_faults(part.table, spec)
        if settings.spikes != "keep":
            found += _stray_points(part)
        if not (settings.trust_layouts or spec.action_group):
            found += (f"{line} If not, set dataset.trust_layouts=true." for line in _unlikely_layouts(part.table, spec))
        faults += _of_dataset(number, data, found)
    for part in data.valid.parts if data.valid and settings.spikes is None else ():
        if all(part.table is not other.table for other in data.train.parts):
            faults += (f"In the validation data: {line}" for line in spike_faults(part.table, spec))
    return faults


def find_notes(data: Split, spec: Spec) -> list[str]:
    notes = []
    for number, part in enumerate(data.train.parts, 1):
        columns = [Vectors(part.table, key) for key in vector_keys(spec)]
        found = [
            *_late_by_choice(part.table, spec),
            *_duplicates(part.table, spec),
            *_idle_stretches(columns, spec),
            *(line for column in columns for line in _constants(column, spec)),
        ]
        notes += _of_dataset(number, data, found)
    return notes


def _of_dataset(number: int, data: Split, lines: list[str]) -> list[str]:
    return [f"In dataset {number}: {line}" if len(data.train.parts) > 1 else line for line in lines]


def _stray_points(windows: Windows) -> Iterator[str]:
    for item in windows.spec.of_kind("cloud"):
        blocks = windows.recorded(item.key, CLOUDS_FOR_STATISTICS)
        points = np.concatenate([block[:, :: 1 + block.shape[1] // 2048, :3].reshape(-1, 3) for block in blocks])
        points = points[~np.isnan(points[:, 0])].astype(np.float64)
        squares = np.square(points - np.median(points, axis=0)).sum(axis=1)
        usual = squares[squares <= np.quantile(squares, 0.99)].mean()
        if squares.mean() > _STRAY_STRETCH**2 * usual > 0:
            yield (
                f"{item.key!r} has stray points up to {squares.max() ** 0.5:.4g} from its middle, where the others are "
                f"about {usual**0.5:.3g} from it. Such spikes would stretch the normalisation. Cut them off with "
                "dataset.crop_box, or set dataset.spikes=keep."
            )


def _unlikely_layouts(table: Table, spec: Spec) -> Iterator[str]:
    for key, layout in {spec.state_key: spec.state_layout, spec.action_key: spec.action_layout}.items():
        for part in (part for part in layout or () if key and part.degrees and not part.delta):
            if np.abs([ends[part.span] for ends in Vectors(table, str(key)).range]).max() < 2.01 * np.pi:
                yield f"{key!r} is declared as {part.name}, but all its angles are within ±2π. Are they radians?"
    targets = [part for part in spec.action_parts if part.kind == "position"]
    agents = spec.state_layout.positions if spec.state_layout else []
    if not (targets and agents and targets[0].size == agents[0].size) or spec.action_key == spec.state_key:
        return
    rows = Vectors(table, str(spec.state_key)).sampled_rows()
    actions = Vectors(table, spec.action_key).at(rows)[:, targets[0].span]
    states = Vectors(table, str(spec.state_key)).at(rows)[:, agents[0].span]
    from_agent = np.abs(actions - states).mean()
    from_zero = np.abs(actions).mean()
    if targets[0].delta and from_agent < 0.25 * from_zero:
        yield "dataset.action_layout declares deltas, but the actions follow the agent's position. Are they absolute?"
    if not targets[0].delta and from_zero < 0.25 * from_agent:
        yield "dataset.action_layout declares positions, but the actions are far from the agent's. Are they deltas?"


def _late_by_choice(table: Table, spec: Spec) -> Iterator[str]:
    if late := find_lateness(table, spec):
        yield (
            f"With dataset.action_offset={spec.action_offsets[0]}, columns {listed(late.columns)} of the actions "
            f"repeat what {late.against!r} has shown. They would be on time with dataset.action_offset={late.offset}."
        )


def _constants(column: Vectors, spec: Spec) -> Iterator[str]:
    layout = {spec.state_key: spec.state_layout, spec.action_key: spec.action_layout}.get(column.key)
    # A rotation about one axis leaves some constant, which is no fault.
    expected = layout.by_role().get("rotation", []) if layout else []
    if constant := [int(index) for index in np.flatnonzero(np.equal(*column.range)) if index not in expected]:
        yield f"{column.key!r} is constant in columns {listed(constant)}. The policy learns nothing about other values."


def _duplicates(table: Table, spec: Spec) -> Iterator[str]:
    digests = table.digests[spec.action_key]
    groups: dict[str, list[int]] = {digest: [] for digest, count in Counter(digests).items() if count > 1}
    for episode, digest in enumerate(digests):
        groups.get(digest, []).append(episode)
    if groups:
        yield (
            f"Duplicate episodes, with identical {spec.action_key!r}: {listed(list(groups.values()), 4)}. "
            "A split keeps each group on one side."
        )


def _idle_stretches(columns: Sequence[Vectors], spec: Spec) -> Iterator[str]:
    first = columns[0]
    is_still = np.zeros(first.row_count, dtype=bool)  # Between a row and the next.
    for block in max(columns, key=lambda column: column.size).blocks():
        rows = first.inside(block, after=1)
        is_still[rows] = True
        for column in columns:
            changes = np.abs(column.at(rows + 1) - column.at(rows))
            is_still[rows] &= (changes <= _IDLE_CHANGE * np.ptp(column.range, axis=0)).all(axis=1)
    starts, stops = np.flatnonzero(np.diff(is_still, prepend=False, append=False)).reshape(-1, 2).T
    is_long = stops - starts >= max(_IDLE_STEPS, round(spec.control_hz or 0))
    if is_long.any():
        lengths = (stops - starts)[is_long]
        episodes, steps = first.locate(starts[is_long])
        worst = lengths.argmax()
        yield (
            f"Idle stretches in episodes {listed(np.unique(episodes).tolist())}; the longest is {lengths[worst]} steps "
            f"from step {steps[worst]} of episode {episodes[worst]}. The policy will learn to pause as they do."
        )
