"""An evaluation on recorded data, as `action_errors.json`, plots and a verdict in words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pfp.core import local_paths
from pfp.core.columns import listed
from pfp.core.errors import PfpError, printable
from pfp.core.spec import Spec
from pfp.core.storage import write_json
from pfp.core.tables import format_table
from pfp.data.table import Table
from pfp.evaluation.offline.errors_file import FORMAT_VERSION
from pfp.evaluation.offline.inference import RecordedInputs
from pfp.evaluation.offline.metrics import parts_of, summarize_errors
from pfp.evaluation.offline.names import CONSTANT_PART_ERROR, GROUPS, MEAN, POLICY, PREDICTORS, REPEAT, SHUFFLED
from pfp.evaluation.offline.plots import draw_episode, draw_errors
from pfp.evaluation.offline.predictions import Predictions, counted_targets, predict_episode
from pfp.evaluation.results import provenance
from pfp.evaluation.spacing import evenly_spaced
from pfp.evaluation.summary import ERRORS_FILE
from pfp.models.policy import Policy
from pfp.nets.cpu_layers import faster_on_cpu
from pfp.runs.description import package_versions

_PLOTTED_EPISODES = 3
_MIN_EPISODES_TO_TRUST = 3
_MAX_LISTED_PARTS = 14  # Two arms and their grippers.
_CLEAR_RISE = 1.1  # A policy uses its camera if a shuffled one multiplies an error by at least this.


@dataclass(frozen=True)
class Source:
    """Where the weights came from. `path` is None for an address. `is_best`: an evaluation in training chose them."""

    path: Path | None
    step: int | None
    is_best: bool


def choose_episodes(model: Policy, table: Table, spec: Spec, most: int) -> dict[str, list[int]]:
    """Choose up to `most` evenly spaced episodes that the model was not trained on, and as many that it was."""
    trained_digests = set(model.description["trained_on"])
    min_length = spec.stride + spec.action_offsets[0] + 1
    groups: dict[str, list[int]] = {group: [] for group in GROUPS}
    for episode in range(len(table.lengths)):
        if not counted_targets(table, episode, spec).any():
            continue
        was_trained_on = table.short_digest(spec.action_key, episode) in trained_digests
        groups["trained_on" if was_trained_on else "held_out"].append(episode)

    chosen = {}
    for group, episodes in groups.items():
        if episodes:
            chosen[group] = [episodes[index] for index in evenly_spaced(most, among=len(episodes))]
    if not chosen and table.lengths.max() >= min_length:
        raise PfpError("No episode has a step to imitate. dataset.corrections.share=null compares all their steps.")
    if not chosen:
        raise PfpError(f"No episode has the {min_length} steps that a comparison needs.")
    return chosen


def predict_groups(
    model: Policy, table: Table, spec: Spec, groups: Mapping[str, Sequence[int]]
) -> dict[str, list[Predictions]]:
    """Predict the episodes of all groups in the table's order, in which each lends its cameras to the one before."""
    inputs = RecordedInputs(model, table)
    predictions = {}
    with faster_on_cpu(model.modules()):
        for position in tqdm(sorted(chain(*groups.values())), "Predicting", unit="episode", delay=2):
            predictions[position] = predict_episode(model, table, position, spec, inputs)
            if not all(np.isfinite(chunks).all() for chunks in predictions[position].predicted.values()):
                raise PfpError(
                    f"The policy's actions in episode {table.number_of(position)} are not finite, so they have no "
                    "error. Its training may have diverged: try which=best, or an earlier bundle."
                )
    return {group: [predictions[position] for position in positions] for group, positions in groups.items()}


def write_errors(
    model: Policy, table: Table, predictions: Mapping[str, Sequence[Predictions]], folder: Path, source: Source
) -> dict[str, Any]:
    """Write the errors and plots of each group of episodes to `folder`, and return each group's errors."""
    parts = parts_of(model)
    by_label = {name.label: part for name, part in parts.items()}
    positions = {number: position for position, number in enumerate(table.episode_numbers.tolist())}
    summaries = {}
    for group, episodes in predictions.items():
        summary = summarize_errors(episodes, by_label, model.n_action_steps)
        digests = {
            key: [table.short_digest(key, positions[number]) for number in summary["episodes"]] for key in table.digests
        }
        summaries[group] = {**summary, "digests": digests}
        title = GROUPS[group]
        draw_errors(summary, list(parts), model.n_action_steps, title, folder / f"{group}-errors.png")
        for episode in episodes[:_PLOTTED_EPISODES]:
            draw_episode(episode, model, title, folder / f"{group}-episode-{episode.episode}.png")
    contents = {
        "format_version": FORMAT_VERSION,
        "n_action_steps": model.n_action_steps,
        "action_key": model.spec.action_key,
        "stride": model.spec.stride,
        "units": {name.label: name.unit for name in parts},
        **summaries,
        "task": local_paths.hide(model.description["task"], "task"),
        **provenance(model, folder, source.path, source.step),
        "is_best": source.is_best,
        "knows_its_episodes": bool(model.description["trained_on"]),
        "versions": package_versions(),
    }
    write_json(folder / ERRORS_FILE, contents)
    return summaries


def errors_table(model: Policy, group: str, summary: Mapping[str, Any]) -> str:
    """Lay out one group's errors, with a row for each part and a column for each predictor."""
    predictors = list(next(iter(summary["errors"].values())))
    header = [f"{len(summary['episodes'])} {GROUPS[group]}", *(PREDICTORS[name] for name in predictors)]
    rows = [
        [str(part), *(f"{summary['errors'][part.label][name]:.3g}" for name in predictors)] for part in parts_of(model)
    ]
    return format_table(header, rows)


def verdicts(summaries: Mapping[str, Any]) -> Iterator[str]:
    """Say in sentences what the errors mean, judged on the held-out episodes if there are any."""
    if "held_out" in summaries:
        summary = summaries["held_out"]
        if len(summary["episodes"]) < _MIN_EPISODES_TO_TRUST:
            yield f"With {len(summary['episodes'])} held-out episode(s), take what follows as a hint only."
    else:
        summary = summaries["trained_on"]
        yield "Every episode here was trained on, so these errors say nothing about new scenes."

    errors_by_part = {part: errors for part, errors in summary["errors"].items() if errors[MEAN] > CONSTANT_PART_ERROR}
    for baseline in (MEAN, REPEAT):
        unbeaten = [printable(part) for part, errors in errors_by_part.items() if errors[POLICY] >= errors[baseline]]
        if unbeaten:
            yield f"The policy is no better than `{PREDICTORS[baseline]}` in {listed(unbeaten, _MAX_LISTED_PARTS)}."
        else:
            yield f"The policy beats `{PREDICTORS[baseline]}` in every part."
    yield from _camera_verdict(errors_by_part)


def _camera_verdict(errors_by_part: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    rises = {}
    for part, errors in errors_by_part.items():
        if SHUFFLED in errors:
            rises[part] = errors[SHUFFLED] / max(errors[POLICY], 1e-12)
    if not rises:
        return
    worst_part = max(rises, key=rises.__getitem__)
    name = printable(worst_part)
    change = f"With another scene's camera data, the error in {name} is {rises[worst_part]:.2f} times as large"
    if rises[worst_part] >= _CLEAR_RISE:
        yield f"{change}: the policy uses its camera, for the objects or for the arm in view."
    else:
        yield f"{change}, and no other grows more: the camera does not help this policy. Vary the scenes more."
