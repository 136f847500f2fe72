"""Which task an episode belongs to, and so which frame is its goal."""

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Episodes


def episode_labels(episodes: Episodes, name: str, setting: str) -> list[str]:
    """Each episode's first value in the column `name`, or its attribute of that name; for `file`, its file's name."""
    numbers = range(len(episodes))
    if name in episodes.columns:
        return [str(episodes.read(name, number, 0, 1)[0].tolist()) for number in numbers]
    if all(name in episodes.episode_metadata(number) for number in numbers):
        return [str(episodes.episode_metadata(number)[name]) for number in numbers]
    if name == "file":
        return [next(iter(episodes.files("action", number))).name for number in numbers]
    known = [*episodes.columns, *episodes.episode_metadata(0), "file"]
    raise PfpError(
        f"{setting}={name} is no column or attribute of the episodes in {episodes.path}: {', '.join(known)}."
    )


def task_goal_rows(labels: list[str], lengths: NDArray, preferred: list[int]) -> NDArray[np.int64]:
    """For each episode, the last row of its task's first episode: the first `preferred` one, if the task has any."""
    firsts: dict[str, int] = {}
    for episode in [*preferred, *range(len(labels))]:
        firsts.setdefault(labels[episode], episode)
    return (np.cumsum(lengths) - 1)[[firsts[label] for label in labels]]
