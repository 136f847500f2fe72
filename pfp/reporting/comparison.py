"""Whether B is better than A, and whether the question is fair."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.local_paths import hide, without_folders
from pfp.reporting.differences import LEVEL, Difference, between_runs, paired
from pfp.reporting.runs import Evaluation, usual_metric
from pfp.runs.drift import changes, flatten

HEADER = ("", "A", "B", "B - A", "95% interval", "p")
_FIELDS = {"success_rate": "success", "score": "score"}
# Of a task's settings, those that leave its episodes' starts, goals and scoring alone.
_SENSING = ("cameras", "cloud_cameras", "cloud_source", "image_size", "other_scene_cloud", "render", "workspace")
_WINDOW = (
    "n_obs_steps",
    "goal.source",
    *(f"dataset.{key}" for key in ("n_points", "point_sampler", "use_pc_color", "crop_box")),
)
_BESIDE_THE_EPISODES = (
    *_SENSING,
    *(
        "actions",
        "demo_steps",
        "demos",
        "goals_reading",
        "goals_from",
        "horizon",
        "mirror",
        "pose_frame",
        "stop_at_goal",
    ),
)


class Comparison:
    """Each side is one evaluation, or one for each of several training seeds."""

    def __init__(self, first: Sequence[Evaluation], second: Sequence[Evaluation], metric: str | None) -> None:
        self.sides = {"A": list(first), "B": list(second)}
        self.names = {label: ", ".join(own.name for own in side) for label, side in self.sides.items()}
        self.metric = metric or (
            "success_rate" if usual_metric(first[0].results["task"]) == "success_rate" else "score"
        )
        self.seeds, self._by_runs = list(first[0].episodes), len(first) > 1
        if self._by_runs != (len(second) > 1):
            raise PfpError(f"A has {len(first)} evaluations and B {len(second)}. Give one each, or at least two each.")
        for other in (*first[1:], *second):
            _require_same_episodes(first[0], other)
        for label, side in self.sides.items():
            if len({own.training for own in side}) < len(side):
                raise PfpError(f"{label} holds two evaluations of one run or seed, which would pass for two seeds.")
        if self._by_runs and {own.training for own in first} & {own.training for own in second}:
            raise PfpError("A and B share a run, but groups are compared as independent. Compare single evaluations.")
        crashed = {error["seed"] for own in (*first, *second) for error in own.results["errors"]}
        self._left_out = len(crashed)
        self.seeds = [seed for seed in self.seeds if seed not in crashed]
        if not self.seeds:
            raise PfpError("In every episode the simulator failed on one side or the other, so nothing is compared.")
        self.differences = {name: self._difference(name) for name in _FIELDS}

    def outcomes(self, label: str, metric: str) -> NDArray:
        """(runs, episodes)."""
        runs = [own.episodes for own in self.sides[label]]
        return np.array([[float(episodes[seed][_FIELDS[metric]]) for seed in self.seeds] for episodes in runs])

    def _difference(self, metric: str) -> Difference:
        first, second = (self.outcomes(label, metric) for label in "AB")
        return between_runs(first.mean(axis=1), second.mean(axis=1)) if self._by_runs else paired(first[0], second[0])

    def rows(self) -> list[list[str]]:
        return [
            [
                name.replace("_", " "),
                *(f"{self.outcomes(label, name).mean():.3f}" for label in "AB"),
                *(f"{own.value:+.3f}", f"{own.interval[0]:+.3f} to {own.interval[1]:+.3f}", _p(own).removeprefix("= ")),
            ]
            for name, own in self.differences.items()
        ]

    def verdict(self) -> list[str]:
        """It rests on one metric, since two chances at a finding would raise the rate of false ones."""
        found, metric = self.differences[self.metric], self.metric.replace("_", " ")
        evidence = (
            " and ".join(f"{len(side)} runs" for side in self.sides.values())
            if self._by_runs
            else f"{len(self.seeds)} episodes"
        )
        if found.is_clear:
            better = "B" if found.value > 0 else "A"
            lines = [f"{better} is better in {metric}, by {abs(found.value):.3g} (p {_p(found)})."]
        elif found.least_p > LEVEL:
            least = "4 runs a side, or 3 and 5" if self._by_runs else "6 episodes"
            lines = [f"{evidence} are too few to tell, whatever their outcomes. It takes at least {least}."]
        elif found.interval == (0.0, 0.0):
            lines = [f"A and B have the same {metric} throughout, so these episodes cannot tell them apart."]
        else:
            span = f"from {found.interval[0]:+.3f} to {found.interval[1]:+.3f}"
            lines = [f"{evidence} are too few to tell which is better in {metric}: B - A may be {span}."]
        if self._left_out:
            lines.append(f"{self._left_out} episodes in which a simulator failed are left out on both sides.")
        if self._by_runs:
            return [
                *lines,
                f"The interval and test are over training seeds, on these {len(self.seeds)} episodes.",
                "The interval takes the runs' means to be normally distributed, and the test does not.",
            ]
        first, second = (self.outcomes(label, "success_rate")[0] for label in "AB")
        return [
            *lines,
            f"Only A succeeds in {(first > second).sum()} episodes, and only B in {(second > first).sum()}.",
            "This compares two single models. It says nothing of training-seed noise: for that, give groups of runs.",
        ]

    def flags(self) -> Iterator[str]:
        """What else may explain a difference."""
        for what in _conditions(self.sides["A"][0]):
            first, second = (sorted({_conditions(own)[what] for own in side}) for side in self.sides.values())
            if "unknown" in (*first, *second):
                yield f"The {what} cannot be compared, because a run's folder or step is not known."
            elif len({*first, *second}) > 1:
                yield f"Unequal {what}: A has {' or '.join(first)}; B has {' or '.join(second)}."
        for label, side in self.sides.items():
            if len({json.dumps([own.run and own.run.experiment, _evaluated(own)], sort_keys=True) for own in side}) > 1:
                yield f"{label}'s evaluations differ in more than their training seed."

    def settings(self) -> list[tuple[str, str, str]]:
        """The keys in which the sides' first runs differ, with their values."""
        has_runs = all(side[0].run for side in self.sides.values())
        first, second = (_settings(side[0], has_runs) for side in self.sides.values())
        keys = sorted(key for key in {*first, *second} if first.get(key) != second.get(key))
        return [(key, _shown(first.get(key)), _shown(second.get(key))) for key in keys]

    def flipped(self, count: int) -> list[int]:
        """Seeds on which the sides' first evaluations differ most, in favour of each in turn."""
        gains = [self.outcomes("B", name)[0] - self.outcomes("A", name)[0] for name in _FIELDS]
        total = 2 * gains[0] + gains[1]
        order = np.argsort(-np.abs(total), kind="stable")
        favouring = [[self.seeds[index] for index in order if sign * total[index] > 0] for sign in (1, -1)]
        return [own[place] for place in range(count) for own in favouring if place < len(own)][:count]


def _require_same_episodes(first: Evaluation, other: Evaluation) -> None:
    tasks = hide(first.results["task"], "task"), hide(other.results["task"], "task")
    if differences := changes(*tasks, free=_BESIDE_THE_EPISODES):
        raise PfpError("\n".join([f"{first.name} and {other.name} were scored on different tasks:", *differences]))
    if list(first.episodes) != list(other.episodes):
        spans = [f"{len(own.episodes)} from {min(own.episodes)} to {max(own.episodes)}" for own in (first, other)]
        raise PfpError(
            f"{first.name} and {other.name} were scored on different seeds: {spans[0]}, and {spans[1]}. Evaluate both "
            "with the same rollout.first_seed and rollout.episodes."
        )
    is_held_out = tasks[0].get("goal_source") in ("dataset", "random_actions")
    if is_held_out and first.results["data"]["fingerprint"] != other.results["data"]["fingerprint"]:
        raise PfpError(f"{first.name} and {other.name} drew their goals from different held-out episodes.")


def _p(found: Difference) -> str:
    return "< 0.001" if found.p_value < 0.001 else f"= {found.p_value:.2g}"


def _conditions(own: Evaluation) -> dict[str, str]:
    results, data = own.results, own.results["data"]
    sensing = {key: value for key, value in results["task"].items() if key in _SENSING and value}
    config = flatten(own.run.record.config) if own.run else {}
    sensing.update({key: config[key] for key in _WINDOW if config.get(key)})
    size = f"{data.get('training_episodes')} episodes of {data.get('training_steps')} steps"
    is_known = own.step is not None and config
    return {
        "demonstrations": f"{size} (contents {data['fingerprint'][:6]})",
        "inputs": f"{sorted(results['obs_keys'])}" + (f" with {sensing}" if sensing else ""),
        "training length": f"{own.step} steps of batch {config['dataloader.batch_size']}" if is_known else "unknown",
    }


def _evaluated(own: Evaluation) -> dict[str, Any]:
    """The results hold the model as it was evaluated, which may be with other sampling settings."""
    return flatten({key: own.results.get(key) for key in ("model", "task", "ensemble", "weights")})


def _settings(own: Evaluation, with_run: bool) -> dict[str, Any]:
    trained = {**own.run.experiment, "seed": own.run.record.config["seed"]} if with_run and own.run else {}
    repeated = ("model.", "task.", "backbone.", "denoiser.", "planner.")
    return {**{key: value for key, value in trained.items() if not key.startswith(repeated)}, **_evaluated(own)}


def _shown(value: Any) -> str:
    return without_folders(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
