"""Which episodes the page lists: all that the keys choose, also the failures that training leaves out."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pfp.data.episodes import Episodes
from pfp.data.failures import UnknownMarkError, episode_outcomes
from pfp.data.sampling.split import Source, Split, open_sources
from pfp.data.table import Table
from pfp.tasks.loading import TaskData, needed_keys


@dataclass(eq=False)
class ListedDataset:
    """A dataset, or the validation side of one.

    Attributes:
        position_in_mix: Which of the run's datasets it is, or is a side of.
        is_tickable: Whether `dataset.exclude_episodes` reaches its episodes.
        table: What training reads of it, which lacks the failures. None if that is nothing.
        outcomes: Whether each episode succeeded, or None if it has no mark.
        uses: By an episode's number, "training" or "held out". The others are not used.
    """

    episodes: Episodes
    position_in_mix: int
    is_tickable: bool
    table: Table | None
    outcomes: Sequence[bool | None]
    uses: dict[int, str]

    @cached_property
    def table_positions(self) -> dict[int, int]:
        """For the position of each episode that the table holds, its position there."""
        in_table = self.table.episode_numbers.tolist() if self.table else []
        position_of = {number: position for position, number in enumerate(self.episodes.numbers)}
        return {position_of[number]: position for position, number in enumerate(in_table)}

    def cached(self, key: str, episode: int, start: int = 0, stop: int | None = None) -> NDArray | None:
        """Take (step, ...) rows from the table, which is quicker than the dataset. None if it lacks them."""
        if self.table is None or key not in self.table.columns or episode not in self.table_positions:
            return None
        steps = np.arange(self.episodes.lengths[episode])[start:stop]
        return self.table.columns[key][self.table.first_rows[self.table_positions[episode]] + steps]


def list_datasets(task_data: TaskData, data: Split) -> list[ListedDataset]:
    settings = task_data.settings
    datasets = []
    with _without_repeating_the_log():
        for position, source in enumerate(_with_failures(task_data)):
            sides = [episodes for episodes in (source.train, source.valid) if episodes]
            outcomes = iter(_outcomes(sides))
            is_further_data = bool(settings.paths) and position >= len(settings.paths)
            for episodes in sides:
                table = _table_of(data, position, is_train=episodes is source.train)
                is_tickable = episodes.options.choice.is_settable and not is_further_data
                of_side = [next(outcomes) for _ in episodes.numbers]
                datasets.append(ListedDataset(episodes, position, is_tickable, table, of_side, _uses(data, table)))
    return datasets


@contextmanager
def _without_repeating_the_log() -> Iterator[None]:
    logger = logging.getLogger("pfp.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _with_failures(task_data: TaskData) -> list[Source]:
    sources = list(task_data.sources)
    sides = [episodes for source in sources for episodes in (source.train, source.valid) if episodes]
    if all(episodes.options.choice.narrowed_to is None for episodes in sides):
        return sources
    settings = task_data.settings
    paths = settings.paths or task_data.task.data_paths(needed_keys(task_data.task, settings))
    for position, whole in enumerate(open_sources(paths, settings.dataset)):
        whole = whole.map(task_data.task.adapt)
        for episodes, used in ((whole.train, sources[position].train), (whole.valid, sources[position].valid)):
            if episodes and used:
                episodes.metadata = used.metadata  # It says what the columns are taken for.
        sources[position] = whole
    return sources


def _outcomes(sides: Sequence[Episodes]) -> list[bool | None]:
    try:
        return episode_outcomes(sides)
    except UnknownMarkError:  # dataset.failures=keep has accepted it. The page shows it among the attributes.
        return [None] * sum(map(len, sides))


def _table_of(data: Split, position: int, is_train: bool) -> Table | None:
    train_table = data.train.parts[position].table
    if is_train:
        return train_table
    tables = [windows.table for windows in data.valid.parts] if data.valid else []
    return next((table for table in tables if table.position_in_mix == position and table is not train_table), None)


def _uses(data: Split, table: Table | None) -> dict[int, str]:
    uses = {}
    for use, mixture in (("training", data.train), ("held out", data.valid)):
        for windows in mixture.parts if mixture else ():
            if windows.table is table:
                uses.update({windows.table.number_of(episode): use for episode in windows.episodes})
    return uses
