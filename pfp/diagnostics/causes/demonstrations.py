"""A run's demonstrations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.checks.idleness import skipped_steps, still_steps
from pfp.data.corrections import Segments
from pfp.data.earlier_training import EarlierTraining
from pfp.data.episodes import Episodes
from pfp.data.sampling.split import load_table_without_spikes
from pfp.data.settings import DataSettings
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn
from pfp.models.policy import Policy
from pfp.tasks.loading import TaskData


@dataclass
class Demonstrations:
    """One dataset. An episode is known by its position, from 0.

    Attributes:
        is_trained_on: (episodes,).
        trims_idle: Whether the run left out the idle starts.
        validation: The episodes that it keeps apart for that, if it does.
        skipped_steps: (episodes,), the first steps of each that the run left out.
        segments: Who acted, in data with corrections.
    """

    episodes: Episodes
    table: Table
    spec: Spec
    is_trained_on: NDArray[np.bool_]
    trims_idle: bool
    validation: "Demonstrations | None" = None
    skipped_steps: NDArray[np.int64] | int = 0
    segments: Segments | None = None

    def __len__(self) -> int:
        return len(self.table.lengths)

    def vectors(self, key: str, episode: int) -> NDArray[np.float64]:
        """Return an episode's (step, d) values of the action or of an observed vector."""
        rows = self.table.first_rows[episode] + np.arange(self.table.lengths[episode])
        return VectorColumn(self.table, key).at(rows)

    @property
    def first_steps(self) -> NDArray[np.int64]:
        """(episodes,): the step from which the run learns each."""
        return np.broadcast_to(self.skipped_steps, len(self))

    def learnt_rows(self, episode: int) -> NDArray[np.int64]:
        """Return the table's rows that the run imitates of an episode, or else those that it would have."""
        rows = self.table.first_rows[episode] + np.arange(self.first_steps[episode], self.table.lengths[episode])
        imitated = rows if self.segments is None else rows[self.segments.is_imitated[rows]]
        return imitated if len(imitated) else rows

    def is_corrected(self, episode: int) -> bool:
        return self.segments is not None and bool(self.segments.is_correction[self.learnt_rows(episode)].any())

    def progress(self, episodes: NDArray, steps: NDArray) -> NDArray:
        """Say what share of the learnt part of its episode lies before each of (n,) steps."""
        return (steps - self.first_steps[episodes]) / (self.table.lengths - self.first_steps)[episodes]

    @cached_property
    def still(self) -> list[NDArray[np.bool_]]:
        return still_steps(self.table, self.spec)

    @cached_property
    def tasks(self) -> NDArray[np.int64]:
        """(episodes,): a number for each one's task. Demonstrations are only compared with those of their own."""
        if self.table.instructions is not None:
            first_instructions = self.table.instructions[self.table.first_rows]
            return np.unique(first_instructions, axis=0, return_inverse=True)[1].ravel()
        labels = [str(self.episodes.episode_metadata(episode).get("task")) for episode in range(len(self))]
        return np.unique(labels, return_inverse=True)[1]


def open_demonstrations(model: Policy, settings: DataSettings, number: int) -> Demonstrations:
    """Read one of a run's datasets with actions, counting from 1, as the run read it."""
    declaration = model.declaration
    earlier = EarlierTraining.of(model.description)
    task_data = TaskData.open(settings, declaration.accepts_videos, declaration.columns, declaration.imitates, earlier)
    sources = [source for index, source in enumerate(task_data.sources) if index not in task_data.videos]
    if number > len(sources):
        raise PfpError(f"dataset_number={number}, but the run has {len(sources)} datasets with actions.")
    source = sources[number - 1]
    dataset = settings.dataset

    def read(episodes: Episodes) -> Demonstrations:
        table = load_table_without_spikes(episodes, model.spec, replace(dataset, trim_idle=False))
        table.goal_rows = np.cumsum(table.lengths) - 1  # Each episode's last frame stands in for its task's goal.
        digests = [table.short_digest(model.spec.action_key, episode) for episode in range(len(episodes))]
        is_trained_on = np.isin(digests, model.description["trained_on"])
        skipped = skipped_steps(table, model.spec, task_data.trim_idle)
        demos = Demonstrations(episodes, table, model.spec, is_trained_on, trims_idle=skipped is not None)
        demos.segments = dataset.corrections.segments_of(episodes, model.spec) if declaration.imitates else None
        return demos if skipped is None else replace(demos, skipped_steps=skipped)

    demos = read(source.train)
    if not demos.is_trained_on.any():
        raise PfpError(f"The run was trained on no episode of {source.train.path}. Name its data with data_path=.")
    return replace(demos, validation=read(source.valid) if source.valid else None)
