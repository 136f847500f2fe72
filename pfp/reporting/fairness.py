"""Whether two sides can be compared, and what besides their methods could explain a difference."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pfp.core.config_keys import flatten
from pfp.core.errors import PfpError
from pfp.core.local_paths import hide, without_folders
from pfp.reporting.runs import Evaluation, Run
from pfp.runs.drift import changes

Sides = Mapping[str, Sequence[Evaluation]]  # By label, "A" and "B".

# A task's settings that decide what a model senses.
_SENSOR_KEYS = ("cameras", "cloud_cameras", "cloud_source", "image_size", "other_scene_cloud", "render", "workspace")
# A task's settings that leave its episodes' starts, goals and scoring alone, and so may differ between the sides.
_FREE_TASK_KEYS = (
    *_SENSOR_KEYS,
    "actions",
    "demo_steps",
    "demos",
    "goals_reading",
    "goals_from",
    "horizon",
    "mirror",
    "pose_frame",
    "replays",
    "stop_at_goal",
)
# A run's settings that decide what its model receives.
_INPUT_KEYS = (
    "n_obs_steps",
    "goal.source",
    "dataset.n_points",
    "dataset.point_sampler",
    "dataset.use_pc_color",
    "dataset.crop_box",
)
# Sections of a run's config that the results hold too, as they were when the model was evaluated.
_SECTIONS_IN_RESULTS = ("model.", "task.", "backbone.", "denoiser.", "planner.")
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class DifferingSetting:
    """A config key, and each side's value as text."""

    key: str
    a: str
    b: str


def require_comparable(side_a: Sequence[Evaluation], side_b: Sequence[Evaluation]) -> None:
    """Refuse sides that played different episodes, or that would count one training run twice."""
    for other in (*side_a[1:], *side_b):
        _require_same_episodes(side_a[0], other)
    require_independent(side_a, side_b)


def require_independent(side_a: Sequence[Evaluation], side_b: Sequence[Evaluation]) -> None:
    """Refuse a single evaluation against a group, and groups that would count one training run twice."""
    are_groups = len(side_a) > 1
    if are_groups != (len(side_b) > 1):
        raise PfpError(f"A has {len(side_a)} evaluations and B {len(side_b)}. Give one each, or at least two each.")
    trainings_a = _distinct_trainings("A", side_a)
    trainings_b = _distinct_trainings("B", side_b)
    if are_groups and trainings_a & trainings_b:
        raise PfpError("A and B share a run, but groups are compared as independent. Compare single evaluations.")


def _distinct_trainings(label: str, side: Sequence[Evaluation]) -> set[str]:
    trainings = {evaluation.training_id for evaluation in side}
    if len(trainings) < len(side):
        raise PfpError(f"{label} holds two evaluations of one run or seed, which would pass for two seeds.")
    return trainings


def _require_same_episodes(reference: Evaluation, other: Evaluation) -> None:
    both = f"{reference.name} and {other.name}"
    task = hide(reference.results["task"], "task")
    other_task = hide(other.results["task"], "task")
    if task_changes := changes(task, other_task, free=_FREE_TASK_KEYS):
        raise PfpError("\n".join([f"{both} were scored on different tasks:", *task_changes, _evaluate_again()]))
    if list(reference.episodes) != list(other.episodes):
        raise PfpError(
            f"{both} were scored on different seeds: {_seed_span(reference)}, and {_seed_span(other)}.\n"
            + _evaluate_again("rollout.first_seed and rollout.episodes")
        )
    has_goals_from_data = task.get("goal_source") in ("dataset", "random_actions")
    if has_goals_from_data and reference.results["data"]["fingerprint"] != other.results["data"]["fingerprint"]:
        raise PfpError(f"{both} drew their goals from different held-out episodes.")


def _evaluate_again(keys: str = "task keys and rollout.max_steps") -> str:
    """A run's folder would still stand for its final evaluation, so the new results must be named."""
    return f"Run `pfp eval` on both with the same {keys}, and with out=FOLDER. Then compare those folders."


def _seed_span(evaluation: Evaluation) -> str:
    seeds = evaluation.episodes
    return f"{len(seeds)} from {min(seeds)} to {max(seeds)}"


def confounders(sides: Sides) -> Iterator[str]:
    """Describe each unequal condition that could explain a difference between the sides."""
    has_runs = all(evaluation.run for side in sides.values() for evaluation in side)
    inputs = partial(_inputs, with_settings=has_runs)  # Settings that only one side knows are no difference.
    conditions: dict[str, Callable[[Evaluation], str]] = {
        "demonstrations": _demonstrations,
        "inputs": inputs,
        "training length": _training_length,
    }
    for condition, describe in conditions.items():
        of_a = sorted({describe(evaluation) for evaluation in sides["A"]})
        of_b = sorted({describe(evaluation) for evaluation in sides["B"]})
        if _UNKNOWN in (*of_a, *of_b):
            yield f"The {condition} cannot be compared, because a run's folder or step is not known."
        elif len({*of_a, *of_b}) > 1:
            yield f"Unequal {condition}: A has {' or '.join(of_a)}; B has {' or '.join(of_b)}."
    for label, side in sides.items():
        if len({_all_but_the_seed(evaluation) for evaluation in side}) > 1:
            yield f"{label}'s evaluations differ in more than their training seed."


def _demonstrations(evaluation: Evaluation) -> str:
    data = evaluation.results["data"]
    size = f"{data.get('training_episodes')} episodes of {data.get('training_steps')} steps"
    return f"{size} (contents {data['fingerprint'][:6]})"


def _inputs(evaluation: Evaluation, with_settings: bool) -> str:
    config = _run_config(evaluation) if with_settings else {}
    details = {key: value for key, value in evaluation.results["task"].items() if key in _SENSOR_KEYS and value}
    details |= {key: config[key] for key in _INPUT_KEYS if config.get(key)}
    obs_keys = sorted(evaluation.results["obs_keys"])
    return f"{obs_keys} with {details}" if details else str(obs_keys)


def _training_length(evaluation: Evaluation) -> str:
    config = _run_config(evaluation)
    if evaluation.step is None or not config:
        return _UNKNOWN
    return f"{evaluation.step} steps of batch {config['dataloader.batch_size']}"


def _run_config(evaluation: Evaluation) -> dict[str, Any]:
    return flatten(evaluation.run.record.config) if evaluation.run else {}


def _all_but_the_seed(evaluation: Evaluation) -> str:
    experiment = evaluation.run.experiment if evaluation.run else None
    return json.dumps([experiment, _evaluated_settings(evaluation)], sort_keys=True)


def differing_settings(evaluation_a: Evaluation, evaluation_b: Evaluation) -> list[DifferingSetting]:
    """List the settings in which two evaluations differ. Those of training count only if both runs are known."""
    settings_a = _evaluated_settings(evaluation_a)
    settings_b = _evaluated_settings(evaluation_b)
    if evaluation_a.run and evaluation_b.run:
        settings_a = _training_settings(evaluation_a.run) | settings_a
        settings_b = _training_settings(evaluation_b.run) | settings_b
    differing = []
    for key in sorted({*settings_a, *settings_b}):
        if settings_a.get(key) != settings_b.get(key):
            differing.append(DifferingSetting(key, _as_text(settings_a.get(key)), _as_text(settings_b.get(key))))
    return differing


def _evaluated_settings(evaluation: Evaluation) -> dict[str, Any]:
    """Return the model and task as they were evaluated, which may be with other sampling settings than the run's."""
    keys = ("model", "task", "ensemble", "ranking", "delay_steps", "chunking", "weights")
    return flatten({key: evaluation.results.get(key) for key in keys})


def _training_settings(run: Run) -> dict[str, Any]:
    settings = {**run.experiment, "seed": run.seed}
    return {key: value for key, value in settings.items() if not key.startswith(_SECTIONS_IN_RESULTS)}


def _as_text(value: Any) -> str:
    return without_folders(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
