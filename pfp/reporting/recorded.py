"""Whether B's actions are closer to recorded ones than A's, from two sides' `action_errors.json`."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import listed
from pfp.core.errors import PfpError, printable, suggest
from pfp.core.scores import SIGNIFICANCE_LEVEL, p_text
from pfp.evaluation.offline.names import CONSTANT_PART_ERROR, MEAN, POLICY, REPEAT, PartName
from pfp.reporting.comparison import SINGLE_MODELS, Sides
from pfp.reporting.differences import Difference, between_groups, paired_median
from pfp.reporting.fairness import require_independent
from pfp.reporting.runs import Evaluation

_ALL_PARTS = "all parts"
_FLOOR = 1e-4  # Of a part's spread. It is added to each error, so that one of 0 has a logarithm.
_MAX_LISTED_PARTS = 14


class RecordedComparison(Sides):
    """Two sides whose actions were compared with the same recorded episodes, which none of their models trained on.

    Parts have different units, so the sides are compared by the ratio of their errors, in each episode.

    Args:
        metric: The part on which the verdict rests. None is the geometric mean of all parts that move.

    Attributes:
        digests: Those of the compared episodes' actions. Copies of an episode count once.
    """

    header = ("RMS error", "A", "B", "Repeat last action", "B / A", "95% interval", "p")

    def __init__(self, side_a: Sequence[Evaluation], side_b: Sequence[Evaluation], metric: str | None) -> None:
        super().__init__(side_a, side_b)
        self._evaluations = [*side_a, *side_b]
        self._first = side_a[0]
        require_independent(side_a, side_b)
        for other in self._evaluations[1:]:
            _require_same_measure(self._first, other)
        self._parts = [PartName(label, unit) for label, unit in self._first.results["units"].items()]

        self._held_out = [_held_out_places(evaluation) for evaluation in self._evaluations]
        self.digests = [digest for digest in self._held_out[0] if all(digest in places for places in self._held_out)]
        if not self.digests:
            raise PfpError(
                "The sides have no held-out episode in common. Evaluate all on the same data, which none was trained "
                "on, and with the same dataset.* keys. dataset.max_episodes=null scores every episode."
            )
        for other in self._evaluations[1:]:
            self._require_same_targets(other)

        self._moving = [part for part in self._parts if self._spread(part) > CONSTANT_PART_ERROR]
        labels = [part.label for part in self._moving]
        if not labels:
            raise PfpError("The recorded actions never change in these episodes, so they tell no policy from another.")
        if metric is not None and metric not in labels:
            choices = suggest(metric, [printable(label) for label in labels])
            raise PfpError(f"On recorded data, metric={printable(metric)} must be a part that moves. {choices}")
        self._judged = [part for part in self._moving if metric in (None, part.label)]
        self._subject = _ALL_PARTS if metric is None else printable(metric)
        self.difference = self._difference(self._judged)

    def _of_episodes(self, evaluation: Evaluation, values: Sequence) -> NDArray:
        """Pick the compared episodes' out of a list with a value for each of the evaluation's held-out ones."""
        places = _held_out_places(evaluation)
        return np.array([values[places[digest]] for digest in self.digests])

    def _errors(self, evaluation: Evaluation, part: PartName, predictor: str = POLICY) -> NDArray:
        """Return the (episode,) RMS errors."""
        return self._of_episodes(evaluation, evaluation.results["held_out"]["errors_by_episode"][part.label][predictor])

    def _targets(self, evaluation: Evaluation) -> NDArray:
        return self._of_episodes(evaluation, evaluation.results["held_out"]["targets"])

    def _spread(self, part: PartName) -> float:
        return max(evaluation.results["held_out"]["errors"][part.label][MEAN] for evaluation in self._evaluations)

    def _require_same_targets(self, other: Evaluation) -> None:
        """Repeating the last action has the same error wherever the same targets were scored."""
        baselines = [[self._errors(each, part, REPEAT) for part in self._parts] for each in (self._first, other)]
        is_same_count = np.array_equal(self._targets(self._first), self._targets(other))
        if not (is_same_count and np.allclose(baselines[0], baselines[1], rtol=1e-4, atol=CONSTANT_PART_ERROR)):
            raise PfpError(
                f"{self._first.name} and {other.name} were scored on different targets in the same episodes. Run `pfp "
                "eval` on both with the same dataset.action_offset, dataset.spikes and dataset.corrections.*."
            )

    def _log_errors(self, label: str, parts: Sequence[PartName]) -> NDArray:
        """Return one side's (run, episode) logarithms of the parts' geometric mean error."""
        errors = [
            [self._errors(run, part) + _FLOOR * self._spread(part) for part in parts] for run in self.sides[label]
        ]
        return np.log(errors).mean(axis=1)

    def _difference(self, parts: Sequence[PartName]) -> Difference:
        """Return log(B / A)."""
        of_a = self._log_errors("A", parts)
        of_b = self._log_errors("B", parts)
        return between_groups(of_a, of_b, bound=np.inf) if self.are_groups else paired_median(of_a[0], of_b[0])

    def _pooled(self, evaluations: Sequence[Evaluation], part: PartName, predictor: str = POLICY) -> float:
        """Return the RMS error over all compared targets, averaged over the runs."""
        squares = np.square([self._errors(evaluation, part, predictor) for evaluation in evaluations])
        return float(np.sqrt(np.average(squares, axis=1, weights=self._targets(self._first))).mean())

    @property
    def scope(self) -> str:
        executed = self._first.results["n_action_steps"]
        return f"{len(self.digests)} held-out episodes, over the {executed} executed actions of each chunk"

    def rows(self) -> list[list[str]]:
        return self._rows

    @cached_property
    def _rows(self) -> list[list[str]]:
        rows = []
        for part in self._parts:
            errors = [self._pooled(side, part) for side in self.sides.values()]
            errors.append(self._pooled([self._first], part, REPEAT))
            ratio = _ratio_cells(self._difference([part])) if part in self._moving else ["-"] * 3
            rows.append([str(part), *(f"{error:.3g}" for error in errors), *ratio])
        return [*rows, [_ALL_PARTS, "-", "-", "-", *_ratio_cells(self._difference(self._moving))]]

    def verdict(self) -> list[str]:
        lines = [self._conclusion(), f"The errors are of {self.scope}."]
        if left_out := len(set().union(*self._held_out)) - len(self.digests):
            lines.append(f"{left_out} episodes are left out, which some model trained on or was not scored on.")
        if self.are_groups:
            lines += [
                "B / A is the ratio of geometric means, with an interval over training seeds and episodes.",
                "It takes the runs' logarithms to be about normally distributed, and so misses a rare seed that fails.",
            ]
        else:
            gains = self._log_errors("A", self._judged) - self._log_errors("B", self._judged)
            lines += [
                f"B / A is the median over episodes. A is closer in {(gains < 0).sum()}, and B in {(gains > 0).sum()}.",
                SINGLE_MODELS,
            ]
        return [
            *lines,
            f"The verdict rests on the row of {self._subject} alone: among many rows, some p are small by chance.",
            "Closer actions need not make a better policy. `pfp trial` tells that, on the robot.",
        ]

    def _conclusion(self) -> str:
        difference = self.difference
        if difference.is_clear:
            closer = "B" if difference.value < 0 else "A"
            return (
                f"{closer} is closer to the recorded actions in {self._subject}: its error is "
                f"{np.exp(-abs(difference.value)):.3g} times the other's (p {p_text(difference.p_value)})."
            )
        if difference.least_p > SIGNIFICANCE_LEVEL:
            return self.too_few(len(self.digests))
        errors = np.vstack([self._log_errors(label, self._judged) for label in self.sides])
        if (errors == errors[0]).all():
            return "A and B have the same errors throughout, so these episodes cannot tell them apart."
        return (
            f"{len(self.digests)} episodes cannot tell which is closer in {self._subject}: "
            f"B / A may be from {_ratio_range(difference)}."
        )

    def confounders(self) -> Iterator[str]:
        yield from super().confounders()
        for label, side in self.sides.items():
            if any(evaluation.results["is_best"] for evaluation in side):
                yield f"{label} is a best/. If these episodes chose it, its errors are optimistic."
            if not all(evaluation.results["knows_its_episodes"] for evaluation in side):
                yield f"{label} does not say which episodes it was trained on, so these may not be held out."
        if unequal := [printable(key) for key in self._first.results["obs_keys"] if self._is_read_otherwise(key)]:
            yield f"The sides read other values of {listed(unequal)} in the same episodes."

    def _is_read_otherwise(self, key: str) -> bool:
        readers = [evaluation for evaluation in self._evaluations if key in evaluation.results["held_out"]["digests"]]
        return len({tuple(self._of_episodes(each, each.results["held_out"]["digests"][key])) for each in readers}) > 1


def _held_out_places(evaluation: Evaluation) -> dict[str, int]:
    """By the digest of its actions, each held-out episode's place in the evaluation's lists."""
    results = evaluation.results
    if "held_out" not in results:
        raise PfpError(
            f"{evaluation.name} was scored only on episodes that it was trained on, which say nothing about new "
            "scenes. Run `pfp eval` on both sides with a data_path that neither was trained on."
        )
    return {digest: place for place, digest in enumerate(results["held_out"]["digests"][results["action_key"]])}


def _require_same_measure(reference: Evaluation, other: Evaluation) -> None:
    both = f"{reference.name} and {other.name}"
    first = reference.results
    second = other.results
    if first["units"] != second["units"]:
        parts = [
            listed([printable(str(PartName(*part))) for part in results["units"].items()], _MAX_LISTED_PARTS)
            for results in (first, second)
        ]
        raise PfpError(f"{both} have errors of different parts or units: {parts[0]}; and {parts[1]}.")
    if first["stride"] != second["stride"]:
        raise PfpError(
            f"{both} act every {first['stride']} and every {second['stride']} steps of the data (dataset.subs_factor), "
            "so their errors are of different targets."
        )
    executed = first["n_action_steps"], second["n_action_steps"]
    if executed[0] != executed[1]:
        raise PfpError(
            f"{both} have errors over different horizons, of {executed[0]} and {executed[1]} executed actions, and "
            f"errors grow along a chunk. Run `pfp eval` on both with model.n_action_steps={min(executed)} and "
            "out=FOLDER. Then compare those folders."
        )


def _ratio_cells(difference: Difference) -> list[str]:
    return [f"{np.exp(difference.value):.3g}", _ratio_range(difference), p_text(difference.p_value).removeprefix("= ")]


def _ratio_range(difference: Difference) -> str:
    low, high = np.exp(difference.interval)
    return f"{low:.3g} to {high:.3g}"
