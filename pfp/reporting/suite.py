"""A suite of tasks with published scores, and the table of one method's runs on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pfp.core.errors import PfpError, require_choice

_TUNING = "tuning"


@dataclass
class Suite:
    """A file in conf/suite/.

    Attributes:
        overrides: The keys of `pfp train` that make the protocol.
        task_key: The key that takes a task's name.
        tuning_tasks: Those that a recipe may be tuned on. Their mean is given apart from the others'.
        published: By task, in percent.
    """

    overrides: list[str]
    task_key: str
    tuning_tasks: list[str]
    published_by: str
    published_note: str
    published: dict[str, float]

    def chosen(self, tasks: object) -> list[str]:
        """Interpret the key `tasks`."""
        if tasks is None or tasks == _TUNING:
            return list(self.published) if tasks is None else self.tuning_tasks
        names: list[Any] = tasks if isinstance(tasks, list) else [tasks]
        if not names:
            raise PfpError("tasks is empty. Name some, or leave it out for all.")
        for name in names:
            require_choice("Each of tasks", name, self.published)
        return list(dict.fromkeys(names))


@dataclass(frozen=True)
class TaskScore:
    """One task's finished runs. `cpu_seconds` is the mean of those whose every attempt was timed, if any was."""

    successes: int
    episodes: int
    cpu_seconds: float | None

    @property
    def percent(self) -> float:
        return 100 * self.successes / self.episodes


def header_of(suite: Suite) -> list[str]:
    return ["Task", "Successes", "Percent", suite.published_by, "CPU minutes a run"]


def rows_of(suite: Suite, scores: Mapping[str, TaskScore]) -> list[list[str]]:
    """Return a row for each scored task, and then the means. The published means are of the same tasks."""
    rows = [_row(task, [task], suite, scores) for task in suite.published if task in scores]
    tuning = [task for task in scores if task in suite.tuning_tasks]
    others = [task for task in scores if task not in suite.tuning_tasks]
    groups = {f"Mean of {len(tuning)} tuning tasks": tuning, f"Mean of {len(others)} other tasks": others}
    groups[f"Mean of {len(scores)} of the suite's {len(suite.published)}"] = list(scores)
    return rows + [_row(title, tasks, suite, scores) for title, tasks in groups.items() if tasks]


def _row(title: str, tasks: Sequence[str], suite: Suite, scores: Mapping[str, TaskScore]) -> list[str]:
    chosen = [scores[task] for task in tasks]
    seconds = [score.cpu_seconds for score in chosen if score.cpu_seconds is not None]
    return [
        title,
        f"{sum(score.successes for score in chosen)} of {sum(score.episodes for score in chosen)}",
        f"{fmean(score.percent for score in chosen):.1f}",
        f"{fmean(suite.published[task] for task in tasks):.1f}",
        f"{fmean(seconds) / 60:.1f}" if seconds else "",
    ]
