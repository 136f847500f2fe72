"""The README of a bundle on the Hub: what the model observes and does, and how it scored."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from huggingface_hub import ModelCardData
from tabulate import tabulate

from pfp.core.description import Description
from pfp.core.errors import counted
from pfp.core.scores import how_played
from pfp.core.spec import Spec
from pfp.runs.trials.result import PAIR_HEADER, POLICY_HEADER, TrialResult


def model_card(
    description: Description,
    repo: str,
    step: int | None,
    results: Sequence[Mapping[str, Any]],
    trials: Sequence[tuple[str, TrialResult]] = (),
) -> str:
    """`results` are the contents of the `results.json` files of these very weights.

    Each of the `trials` comes with the name that they had in it.
    """
    metadata = ModelCardData(library_name="pfp", pipeline_tag="robotics", tags=["robotics", "pfp"])
    data = description["data"]
    trained_for = "" if step is None else f" for {step:,} steps"
    episodes = data["training_episodes"]
    origin = (
        f"trained{trained_for} on {counted(episodes, 'episode')} of"
        if episodes
        else "imported from another project, for"
    )
    sections = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {_as_text(repo)}",
        f"A pfp model of the kind {_as_text(description['model']['name'])}, {origin} "
        f"the task {_as_text(description['task']['name'])}.",
        f'```python\nimport pfp\n\nrobot = pfp.Controller(pfp.load("hf://{repo}"))\n```',
    ]
    if description["plugins"]:
        sections.append(f"It needs these plug-ins: {_as_text(', '.join(description['plugins']))}.")
    sections += ["## Spec", _spec_table(Spec.from_json(description["spec"])), "## Scores", _scores(results)]
    for name, trial in trials:
        sections += _trial_sections(name, trial)
    return "\n\n".join(sections) + "\n"


def _trial_sections(name: str, trial: TrialResult) -> list[str]:
    robot = trial.record.conditions.get("robot")
    return [
        f"## {_as_text(f'A blind trial on {robot}')}",
        _as_text(" ".join([f"This model is {name}.", *trial.verdict()])),
        _table(POLICY_HEADER, trial.policy_rows()),
        _table(PAIR_HEADER, trial.pair_rows()),
    ]


def _spec_table(spec: Spec) -> str:
    rows = [[f"Observes {column.key}", f"{column.kind} of shape {column.shape}"] for column in spec.observations]
    if spec.state_layout:
        rows.append(["State", ", ".join(spec.state_layout.words())])
    if spec.goal:
        rows.append(["Goal", ", ".join(spec.goal.keys)])
    rows += [
        ["Action", ", ".join(spec.action_parts.words())],
        ["Observed frames", str(len(spec.obs_offsets))],
        ["Actions in a window", str(len(spec.action_offsets))],
        ["Control rate", f"{spec.control_hz:g} Hz" if spec.control_hz else "not recorded"],
    ]
    return _table(["What", "Value"], rows)


def _scores(results: Sequence[Mapping[str, Any]]) -> str:
    if not results:
        return "These weights have not been scored in a simulator."
    rows = []
    for result in results:
        seeds = [episode["seed"] for episode in result["episodes"]]
        success_low, success_high = result["success_interval"]
        score_low, score_high = result["score_interval"]
        rows.append(
            [
                ", ".join(f"{key}={value}" for key, value in result["task"].items() if _is_short(value)),
                f"{result['n_episodes']} (seeds {min(seeds)} to {max(seeds)})",
                how_played(result) or "plain",
                f"{result['success_rate']:.1%} ({success_low:.1%} to {success_high:.1%})",
                f"{result['score']:.3f} ({score_low:.3f} to {score_high:.3f})",
            ]
        )
    return _table(["Task", "Episodes", "Played", "Success (95% interval)", "Score (95% interval)"], rows)


def _is_short(value: Any) -> bool:
    """Tell whether a task's setting fits a cell, and is no path."""
    return isinstance(value, int | float) or (isinstance(value, str) and "/" not in value)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate([list(map(_as_text, row)) for row in rows], header, "github", disable_numparse=True)


def _as_text(text: str) -> str:
    """Keep a user's names from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&#!~$])", r"\\\1", " ".join(text.split()))
