"""An evaluation on recorded data, as `action_errors.json`, plots and a verdict in words."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pfp.core import local_paths
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.core.storage import write_json
from pfp.data.table import Table
from pfp.evaluation.offline.metrics import named_parts, summarize_errors
from pfp.evaluation.offline.plots import draw_episode, draw_errors
from pfp.evaluation.offline.predictions import MEAN, POLICY, REPEAT, SHUFFLED, counted_targets, predict_episode
from pfp.evaluation.spacing import evenly_spaced
from pfp.evaluation.summary import ERRORS_FILE
from pfp.models.policy import Policy
from pfp.runs.bundle import model_hash
from pfp.runs.description import package_versions

FORMAT_VERSION = 1
# What the file's keys are called in tables and plots.
GROUPS = {"held_out": "held out", "trained_on": "trained on"}
PREDICTORS = {POLICY: "policy", SHUFFLED: "camera shuffled", REPEAT: "repeat last action", MEAN: "mean action"}

_PLOTTED_EPISODES = 3
_MIN_EPISODES_TO_TRUST = 3
_CONSTANT_PART_ERROR = 1e-6  # A part that the mean action predicts this well tells nothing about a policy.
_CLEAR_RISE = 1.1  # A policy uses its camera if a shuffled one multiplies an error by at least this.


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


def evaluate_offline(
    model: Policy, table: Table, spec: Spec, groups: Mapping[str, Sequence[int]], folder: Path
) -> dict[str, Any]:
    """Write the errors and plots of each group of episodes to `folder`, and return each group's errors."""
    parts = named_parts(spec, model.description["names"].get(spec.action_key))
    summaries = {}
    for group, positions in groups.items():
        title = GROUPS[group]
        episodes = [predict_episode(model, table, position, spec) for position in tqdm(positions, title, delay=2)]
        summaries[group] = summarize_errors(episodes, parts, model.n_action_steps)
        draw_errors(summaries[group], model.n_action_steps, PREDICTORS, title, folder / f"{group}-errors.png")
        for predictions in episodes[:_PLOTTED_EPISODES]:
            draw_episode(predictions, model, PREDICTORS, title, folder / f"{group}-episode-{predictions.episode}.png")
    contents = {
        "format_version": FORMAT_VERSION,
        "n_action_steps": model.n_action_steps,
        **summaries,
        "model": local_paths.hide(model.description["model"], "model"),
        "bundle_hash": model_hash(model),
        "versions": package_versions(),
    }
    write_json(folder / ERRORS_FILE, contents)
    return summaries


def verdicts(summaries: Mapping[str, Any]) -> Iterator[str]:
    """Say in sentences what the errors mean, judged on the held-out episodes if there are any."""
    if "held_out" in summaries:
        summary = summaries["held_out"]
        if len(summary["episodes"]) < _MIN_EPISODES_TO_TRUST:
            yield f"With {len(summary['episodes'])} held-out episode(s), take what follows as a hint only."
    else:
        summary = summaries["trained_on"]
        yield "Every episode here was trained on, so these errors say nothing about new scenes."

    errors_by_part = {part: errors for part, errors in summary["errors"].items() if errors[MEAN] > _CONSTANT_PART_ERROR}
    for baseline in (MEAN, REPEAT):
        unbeaten = [part for part, errors in errors_by_part.items() if errors[POLICY] >= errors[baseline]]
        if unbeaten:
            yield f"The policy is no better than `{PREDICTORS[baseline]}` in {', '.join(unbeaten)}."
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
    change = f"With another scene's camera data, the error in {worst_part} is {rises[worst_part]:.2f} times as large"
    if rises[worst_part] >= _CLEAR_RISE:
        yield f"{change}: the policy uses its camera, for the objects or for the arm in view."
    else:
        yield f"{change}, and no other grows more: the camera does not help this policy. Vary the scenes more."
