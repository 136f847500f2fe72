"""Whether B is better than A."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_choice
from pfp.core.scores import SIGNIFICANCE_LEVEL, p_text, signed_range
from pfp.reporting.differences import Difference, between_groups, paired
from pfp.reporting.fairness import DifferingSetting, confounders, differing_settings, require_comparable
from pfp.reporting.runs import Evaluation, usual_metric

SINGLE_MODELS = (
    "This compares two single models. It says nothing of training-seed noise: for that, give groups of runs."
)
_EPISODE_FIELD_OF_METRIC = {"success_rate": "success", "score": "score"}


class Sides(ABC):
    """A and B. Each is one evaluation, or one for each of several runs.

    Attributes:
        header: Of the table of `rows`.
    """

    header: tuple[str, ...]

    def __init__(self, side_a: Sequence[Evaluation], side_b: Sequence[Evaluation]) -> None:
        self.sides = {"A": list(side_a), "B": list(side_b)}
        self.names = {label: ", ".join(evaluation.label for evaluation in side) for label, side in self.sides.items()}
        self.are_groups = len(side_a) > 1

    @property
    @abstractmethod
    def scope(self) -> str:
        """The episodes that are compared, in words."""

    @abstractmethod
    def rows(self) -> list[list[str]]:
        """Return the cells under `header`."""

    @abstractmethod
    def verdict(self) -> list[str]:
        """Say which side is better, and then what that rests on."""

    def confounders(self) -> Iterator[str]:
        """Describe what else may explain a difference."""
        return confounders(self.sides)

    def settings(self) -> list[DifferingSetting]:
        """List the settings in which the sides' first evaluations differ."""
        return differing_settings(self.sides["A"][0], self.sides["B"][0])

    def evidence(self, episodes: int) -> str:
        return (
            f"{len(self.sides['A'])} runs and {len(self.sides['B'])} runs"
            if self.are_groups
            else f"{episodes} episodes"
        )

    def too_few(self, episodes: int) -> str:
        least = "4 runs a side, or 3 and 5, or 2 and 8" if self.are_groups else "6 episodes"
        return f"{self.evidence(episodes)} are too few to tell, whatever their outcomes. It takes at least {least}."


class Comparison(Sides):
    """Two sides that played the same episodes.

    Args:
        metric: `success_rate` or `score`, on which the verdict rests. None is the task's usual one.

    Attributes:
        seeds: Those of the compared episodes: the ones in which no simulator failed.
    """

    header = ("", "A", "B", "B - A", "95% interval", "p")

    def __init__(self, side_a: Sequence[Evaluation], side_b: Sequence[Evaluation], metric: str | None) -> None:
        super().__init__(side_a, side_b)
        self.metric = metric or _default_metric(side_a[0])
        require_choice("metric", self.metric, _EPISODE_FIELD_OF_METRIC)
        require_comparable(side_a, side_b)

        self._crashed_seeds: set[int] = set()
        for evaluation in (*side_a, *side_b):
            self._crashed_seeds.update(error["seed"] for error in evaluation.results["errors"])
        self.seeds = [seed for seed in side_a[0].episodes if seed not in self._crashed_seeds]
        if not self.seeds:
            raise PfpError("In every episode the simulator failed on one side or the other, so nothing is compared.")
        self.differences = {name: self._difference(name) for name in _EPISODE_FIELD_OF_METRIC}

    def outcomes(self, label: str, metric: str) -> NDArray:
        """Return one side's (run, episode) outcomes."""
        field = _EPISODE_FIELD_OF_METRIC[metric]
        outcomes = []
        for evaluation in self.sides[label]:
            episodes = evaluation.episodes
            outcomes.append([float(episodes[seed][field]) for seed in self.seeds])
        return np.array(outcomes)

    def _difference(self, metric: str) -> Difference:
        outcomes_a = self.outcomes("A", metric)
        outcomes_b = self.outcomes("B", metric)
        if not self.are_groups:
            return paired(outcomes_a[0], outcomes_b[0])
        return between_groups(outcomes_a, outcomes_b)

    @property
    def scope(self) -> str:
        return f"{self.sides['A'][0].results['task']['name']}, {len(self.seeds)} episodes from seed {self.seeds[0]}"

    def rows(self) -> list[list[str]]:
        return [
            [
                metric.replace("_", " "),
                f"{self.outcomes('A', metric).mean():.3f}",
                f"{self.outcomes('B', metric).mean():.3f}",
                f"{difference.value:+.3f}",
                signed_range(difference.interval),
                p_text(difference.p_value).removeprefix("= "),
            ]
            for metric, difference in self.differences.items()
        ]

    def verdict(self) -> list[str]:
        lines = [self._conclusion()]
        if self._crashed_seeds:
            lines.append(f"{len(self._crashed_seeds)} episodes in which a simulator failed are left out on both sides.")
        if self.are_groups:
            return [
                *lines,
                f"The interval and test are over training seeds and the choice of these {len(self.seeds)} episodes.",
                "They take the runs' means to be about normally distributed, and so miss a rare seed that fails.",
            ]
        gains = self._gains("success_rate")
        return [
            *lines,
            f"Only A succeeds in {(gains < 0).sum()} episodes, and only B in {(gains > 0).sum()}.",
            SINGLE_MODELS,
        ]

    def _conclusion(self) -> str:
        """Judge by one metric alone, since two chances at a finding would raise the rate of false ones."""
        difference = self.differences[self.metric]
        metric = self.metric.replace("_", " ")
        if difference.is_clear:
            winner = "B" if difference.value > 0 else "A"
            return f"{winner} is better in {metric}, by {abs(difference.value):.3g} (p {p_text(difference.p_value)})."
        if difference.least_p > SIGNIFICANCE_LEVEL:
            return self.too_few(len(self.seeds))
        outcomes = np.vstack([self.outcomes(label, self.metric) for label in self.sides])
        if (outcomes == outcomes[0]).all():
            return f"A and B have the same {metric} throughout, so these episodes cannot tell them apart."
        evidence = self.evidence(len(self.seeds))
        if self.are_groups:
            evidence += f" of {len(self.seeds)} episodes"
        interval = signed_range(difference.interval)
        return f"{evidence} are too few to tell which is better in {metric}: B - A may be from {interval}."

    def most_different_seeds(self, count: int) -> list[int]:
        """Return up to `count` seeds on which the sides' first evaluations differ most, in favour of each in turn."""
        gains = 2 * self._gains("success_rate") + self._gains("score")  # A changed success outweighs any score.
        largest_first = np.argsort(-np.abs(gains), kind="stable")
        favouring_b = [self.seeds[index] for index in largest_first if gains[index] > 0]
        favouring_a = [self.seeds[index] for index in largest_first if gains[index] < 0]
        in_turn = chain.from_iterable(zip_longest(favouring_b, favouring_a))
        return [seed for seed in in_turn if seed is not None][:count]

    def _gains(self, metric: str) -> NDArray:
        """Return B's (episode,) outcomes minus A's, of each side's first evaluation."""
        return self.outcomes("B", metric)[0] - self.outcomes("A", metric)[0]


def _default_metric(evaluation: Evaluation) -> str:
    return "success_rate" if usual_metric(evaluation.results["task"]) == "success_rate" else "score"
