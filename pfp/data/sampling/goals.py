"""Which task an episode belongs to, and so which frame is its goal."""

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Episodes


def episode_labels(episodes: Episodes, name: str, setting: str) -> list[str]:
    """Label each episode.

    Args:
        name: A column, whose first value is the label; an attribute of the episodes; or `file`, for the file's name.
        setting: The config key that gave the name, for the error message.
    """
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


def task_goal_rows(tasks: list[str], lengths: NDArray, preferred: list[int]) -> NDArray[np.int64]:
    """Return the row of each episode's goal, which is the last row of its task's first episode.

    Args:
        tasks: The label of each episode's task.
        lengths: (episodes,) the number of steps in each.
        preferred: Episodes that count as coming first, so that a goal is taken from the training data if possible.
    """
    first_episode_of: dict[str, int] = {}
    for episode in [*preferred, *range(len(tasks))]:
        first_episode_of.setdefault(tasks[episode], episode)
    last_rows = np.cumsum(lengths) - 1
    return last_rows[[first_episode_of[task] for task in tasks]]
