"""An evaluation on recorded data, as `action_errors.json`, plots and a verdict in words."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.core import local_paths
from pfp.core.errors import PfpError
from pfp.core.layouts import Part
from pfp.core.storage import write_json
from pfp.data.table import Table
from pfp.evaluation.offline.errors import (
    MEAN,
    POLICY,
    REPEAT,
    SHUFFLED,
    Predictions,
    named_parts,
    predict_episode,
    summarize,
)
from pfp.evaluation.pictures import PLAIN_TEXT, save_figure
from pfp.evaluation.summary import ERRORS_FILE
from pfp.models.policy import Policy
from pfp.processing.ranges import Range
from pfp.runs.bundle import model_hash, package_versions

FORMAT_VERSION = 1
GROUPS = {"held_out": "held out", "trained_on": "trained on"}
PREDICTORS = {POLICY: "policy", SHUFFLED: "camera shuffled", REPEAT: "repeat last action", MEAN: "mean action"}
_COLORS = {POLICY: "tab:blue", SHUFFLED: "tab:orange", REPEAT: "tab:green", MEAN: "0.6"}
_PLOTTED_EPISODES = 3
_CLEAR_RISE = 1.1


def choose_episodes(model: Policy, table: Table, most: int) -> dict[str, list[int]]:
    """Up to `most` evenly spaced episodes that the model was not trained on, and as many that it was."""
    spec, trained_on = model.spec, set(model.description["trained_on"])
    groups: dict[str, list[int]] = {name: [] for name in GROUPS}
    for episode in np.flatnonzero(table.lengths > spec.stride + spec.action_offsets[0]).tolist():
        is_seen = table.short_digest(spec.action_key, episode) in trained_on
        groups["trained_on" if is_seen else "held_out"].append(episode)
    if not any(groups.values()):
        raise PfpError(f"No episode has the {spec.stride + spec.action_offsets[0] + 1} steps that a comparison needs.")
    return {
        name: [own[index] for index in np.unique(np.linspace(0, len(own) - 1, most).astype(int))]
        for name, own in groups.items()
        if own
    }


def evaluate_offline(model: Policy, table: Table, groups: Mapping[str, Sequence[int]], folder: Path) -> dict[str, Any]:
    """Write the errors and plots of each group of episodes to `folder`, and return the errors."""
    parts = named_parts(model)
    results = {"format_version": FORMAT_VERSION, "n_action_steps": model.n_action_steps}
    summaries = {}
    for group, numbers in groups.items():
        episodes = [predict_episode(model, table, number) for number in tqdm(numbers, GROUPS[group], delay=2)]
        summaries[group] = summarize(episodes, parts, model.n_action_steps)
        _draw_errors(summaries[group], model, GROUPS[group], folder / f"{group}-errors.png")
        for own in episodes[:_PLOTTED_EPISODES]:
            _draw_episode(own, model, GROUPS[group], folder / f"{group}-episode-{own.episode}.png")
    provenance = {
        "model": local_paths.hide(model.description["model"], "model"),
        "bundle_hash": model_hash(model),
        "versions": package_versions(),
    }
    write_json(folder / ERRORS_FILE, {**results, **summaries, **provenance})
    return summaries


def verdicts(summaries: Mapping[str, Any]) -> Iterator[str]:
    """What the errors say, judged on the held-out episodes if there are any."""
    if "held_out" not in summaries:
        yield "Every episode here was trained on, so these errors say nothing about new scenes."
    summary = summaries.get("held_out") or summaries["trained_on"]
    errors = {
        label: own for label, own in summary["errors"].items() if own[MEAN] > 1e-6
    }  # Constant parts tell nothing.
    if "held_out" in summaries and len(summary["episodes"]) < 3:
        yield f"With {len(summary['episodes'])} held-out episode(s), take what follows as a hint only."
    for baseline in (MEAN, REPEAT):
        worse = [label for label, own in errors.items() if own[POLICY] >= own[baseline]]
        outcome = f"is no better than `{PREDICTORS[baseline]}` in {', '.join(worse)}"
        yield f"The policy {outcome if worse else f'beats `{PREDICTORS[baseline]}` in every part'}."
    if rises := {label: own[SHUFFLED] / max(own[POLICY], 1e-12) for label, own in errors.items() if SHUFFLED in own}:
        most = max(rises, key=rises.__getitem__)
        change = f"With another scene's camera data, the error in {most} is {rises[most]:.2f} times as large"
        if rises[most] >= _CLEAR_RISE:
            yield f"{change}: the policy uses its camera, for the objects or for the arm in view."
        else:
            yield f"{change}, and no other grows more: the camera does not help this policy. Vary the scenes more."


def _column_titles(parts: Mapping[str, Part]) -> list[str]:
    titles = []
    for label, part in parts.items():
        has_axes = part.kind in ("euler", "quaternion") or (part.kind in ("position", "axis_angle") and part.size <= 3)
        names = (part.order or "xyz") if has_axes else range(part.size)
        titles += [label if part.size == 1 else f"{label} {names[index]}" for index in range(part.size)]
    return titles


def _without_jumps(actions: NDArray, first: NDArray, model: Policy) -> NDArray:
    """(..., A) actions, with each rotation written the way that is nearest to the (A,) `first` action's."""
    form, near = model.preprocessor.action_form, Range(len(first))
    near.widen(torch.tensor(first))
    return form.decode(form.encode(torch.tensor(actions)), near).numpy()


def _grid(count: int, width: float) -> tuple[Figure, list[Any]]:
    across = min(count, 3)
    down = -(-count // across)
    figure = Figure(figsize=(max(8, width * across), 2.4 * down + 1), layout="constrained")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]


@rc_context(PLAIN_TEXT)
def _draw_episode(own: Predictions, model: Policy, group: str, path: Path) -> None:
    """The chunks that a Controller would have executed, each predicted from the recorded observations."""
    spec, executed = model.spec, model.n_action_steps
    steps, offsets = np.arange(len(own.recorded)), np.array(spec.action_offsets[:executed])
    starts = steps[:: executed * spec.stride]
    times = starts[:, None] + np.append(offsets, np.nan)  # The NaN parts one chunk's line from the next.
    times[times >= len(steps)] = np.nan
    curves = {
        name: _without_jumps(chunks, own.recorded[0, 0], model)
        for name, chunks in {"recorded": own.recorded, **own.predicted}.items()
    }
    figure, panels = _grid(spec.action_size, 5)
    for column, (axes, title) in enumerate(zip(panels, _column_titles(named_parts(model)), strict=True)):
        inside = steps[steps + offsets[0] < len(steps)]
        axes.plot(
            inside + offsets[0], curves["recorded"][inside, 0, column], color="black", linewidth=1.2, label="recorded"
        )
        for name in (name for name in (SHUFFLED, POLICY) if name in own.predicted):
            values = np.pad(curves[name][starts, :executed, column], [(0, 0), (0, 1)])
            style = {"marker": ".", "markersize": 3, "linewidth": 1, "alpha": 1 if name == POLICY else 0.55}
            axes.plot(times.ravel(), values.ravel(), color=_COLORS[name], label=PREDICTORS[name], **style)
        axes.set(title=title, xlabel="step")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    save_figure(figure, f"Episode {own.episode} ({group}): the first {executed} actions of each chunk", path)


@rc_context(PLAIN_TEXT)
def _draw_errors(summary: Mapping[str, Any], model: Policy, group: str, path: Path) -> None:
    figure, panels = _grid(len(summary["errors"]), 4)
    for axes, (label, curves) in zip(panels, summary["errors_by_step"].items(), strict=True):
        for name, errors in curves.items():
            axes.plot(np.arange(len(errors)) + 1, errors, marker=".", color=_COLORS[name], label=PREDICTORS[name])
        axes.axvspan(0.5, model.n_action_steps + 0.5, color="0.93", zorder=0, label="executed")
        axes.set(title=label, xlabel="step of the chunk", ylabel="RMS error", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    save_figure(figure, f"Errors in {len(summary['episodes'])} episode(s) ({group})", path)
