"""What stands out in each episode, and at which steps. These are hints for the eye, and refuse nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import entry_labels, listed
from pfp.core.spec import Spec
from pfp.data.checks.idleness import scale_of, still_steps
from pfp.data.checks.spikes import without_spikes
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn, vector_columns
from pfp.diagnostics.page.listing import ListedDataset
from pfp.evaluation.frame_checks import camera_faults
from pfp.evaluation.spacing import evenly_spaced
from pfp.geometry.rotations import written_near

_ODD_LENGTH = 2.5  # The factor from the median at which an episode is short or long.
_MIN_PAUSE_STEPS = 10  # Or a second's steps, if those are more.
_COMPARED_FRAMES = 4  # Of each camera in each episode.
_CODEC_NOISE = 6  # Of 255. A video changes a frame that repeats by no more.
_ROUNDING = 1e-5  # In standard deviations.
_MOST_OF_A_KIND = 20  # In one episode.


@dataclass(frozen=True)
class Finding:
    """`label` is a word for the table. `steps` are the first and the last that it is about, unless it is about all."""

    label: str
    text: str
    steps: tuple[int, int] | None = None


@dataclass
class Review:
    """What is known of an episode that training reads.

    Attributes:
        still_share: Of its steps, those in which the robot hardly moves.
        jerk: How abruptly its targets change, as a multiple of the median episode's. None if either has none.
    """

    still_share: float
    jerk: float | None
    findings: list[Finding] = field(default_factory=list)


_Found = Iterator[tuple[int, Finding]]  # Each with its episode's position in the table.


def review_episodes(
    datasets: Sequence[ListedDataset], spec: Spec, find_impacts: bool
) -> dict[tuple[ListedDataset, int], Review]:
    """Review each episode that training reads, by its dataset and its position there."""
    reviews = {}
    for dataset in datasets:
        table = dataset.table
        if table is None:
            continue
        is_still = still_steps(table, spec)
        of_table = [
            Review(float(flags.sum() / max(1, len(flags))), jerk)
            for flags, jerk in zip(is_still, _jerks(table, spec), strict=True)
        ]
        for position, finding in (
            *_spikes(table, spec, find_impacts),
            *_camera_faults(table, spec, is_still),
            *_duplicates(dataset, datasets, spec),
            *_odd_lengths(table),
            *_pauses(table, is_still, spec.control_hz),
        ):
            of_episode = of_table[position].findings
            if sum(earlier.label == finding.label for earlier in of_episode) < _MOST_OF_A_KIND:
                of_episode.append(finding)
        reviews.update(
            {(dataset, episode): of_table[position] for episode, position in dataset.table_positions.items()}
        )
    return reviews


def _jerks(table: Table, spec: Spec) -> list[float | None]:
    """Compare the episodes by the mean change of their targets' speed."""
    column = VectorColumn(table, spec.action_key)
    scale = scale_of(column.at(column.sampled_rows()))
    jerks = []
    for first_row, length in zip(table.first_rows, table.lengths, strict=True):
        targets = column.at(first_row + np.arange(length))
        speeds = (written_near(targets[1:], targets[:-1], spec.action_parts) - targets[:-1]) / scale
        jerks.append(float(np.abs(np.diff(speeds, axis=0)).mean()) if length > 2 else None)
    median = float(np.median([jerk for jerk in jerks if jerk is not None] or [0]))
    return [None if jerk is None or median < _ROUNDING else jerk / median for jerk in jerks]


def _spikes(table: Table, spec: Spec, find_impacts: bool) -> _Found:
    despiked_table = without_spikes(table, spec, find_impacts)
    for column in vector_columns(table, spec):
        if despiked_table.columns[column.key] is table.columns[column.key]:
            continue
        despiked = VectorColumn(despiked_table, column.key)
        for rows in column.row_blocks():
            is_spike = column.at(rows) != despiked.at(rows)
            for index in np.flatnonzero(is_spike.any(axis=1)):
                (position,), (step,) = column.locate(rows[[index]])
                entries = entry_labels(column.names, np.flatnonzero(is_spike[index]).tolist())
                text = f"A spike in {entries} of {column.key!r}, at step {step}."
                yield int(position), Finding("spike", text, (int(step), int(step)))


def _camera_faults(table: Table, spec: Spec, is_still: Sequence[NDArray[np.bool_]]) -> _Found:
    cameras = [camera.key for camera in spec.of_kind("image")]
    for position, length in enumerate(table.lengths.tolist() if cameras else ()):
        steps = evenly_spaced(_COMPARED_FRAMES, among=length)
        frames = {key: table.columns[key][table.first_rows[position] + np.array(steps)] for key in cameras}
        first_steps: dict[str, int] = {}
        for index, step in enumerate(steps):
            of_step = {key: frames[key][index] for key in cameras}
            for fault in camera_faults(of_step, table.number_of(position), "the dataset"):
                first_steps.setdefault(fault, step)
        for fault, step in first_steps.items():
            yield position, Finding("camera", fault, (step, step))

        for key in cameras:
            for (start, before), (stop, after) in pairwise(zip(steps, frames[key], strict=True)):
                has_moved = (~is_still[position][start:stop]).mean() > 0.5
                if has_moved and (np.maximum(before, after) - np.minimum(before, after)).max() <= _CODEC_NOISE:
                    text = f"{key!r} shows the same at steps {start} and {stop}, though the robot moves."
                    yield position, Finding("frozen", text, (start, stop))


def _duplicates(dataset: ListedDataset, datasets: Sequence[ListedDataset], spec: Spec) -> _Found:
    """Find the episodes whose targets are those of another, in any dataset."""
    places = defaultdict(list)
    for other in datasets:
        for position, digest in enumerate(other.table.digests[spec.action_key] if other.table else ()):
            places[digest].append((other, position))
    for alike in (group for group in places.values() if len(group) > 1):
        names = [_name(other, position, beside=dataset) for other, position in alike]
        text = f"Episodes {listed(names)} have identical {spec.action_key!r}."
        yield from ((position, Finding("duplicate", text)) for other, position in alike if other is dataset)


def _name(dataset: ListedDataset, position: int, beside: ListedDataset) -> str:
    assert dataset.table is not None
    number = dataset.table.number_of(position)
    return str(number) if dataset is beside else f"{number} of {dataset.episodes.path}"


def _odd_lengths(table: Table) -> _Found:
    median = float(np.median(table.lengths))
    for position, length in enumerate(table.lengths.tolist()):
        if not median / _ODD_LENGTH <= length <= median * _ODD_LENGTH:
            label = "short" if length < median else "long"
            yield position, Finding(label, f"It has {length} steps, and the median episode {median:.0f}.")


def _pauses(table: Table, is_still: Sequence[NDArray[np.bool_]], control_hz: float | None) -> _Found:
    for position, flags in enumerate(is_still):
        if table.skipped_steps is not None:  # Training leaves that wait out.
            flags = flags & (np.arange(len(flags)) >= table.skipped_steps[position])
        edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            if stop - start >= max(_MIN_PAUSE_STEPS, round(control_hz or 0)):
                yield position, Finding("pause", f"The robot hardly moves from step {start} to {stop}.", (start, stop))
