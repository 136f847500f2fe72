"""Reading results, and wording them as the lines that commands print."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError
from pfp.core.storage import read_json
from pfp.runs.migrations import upgraded

RESULTS_FILE = "results.json"
ERRORS_FILE = "action_errors.json"


def read_results(file: Path) -> dict[str, Any]:
    return upgraded("results", read_json(file), file)


def headline(results: Mapping[str, Any]) -> str:
    """The success rate and the score with their intervals, then a line for each episode that had an error."""
    first = "no episode could be scored"
    if results["n_episodes"]:
        (low, high), (score_low, score_high) = results["success_interval"], results["score_interval"]
        first = (
            f"success {results['n_successes']}/{results['n_episodes']} = {results['success_rate']:.1%} (95% interval "
            f"{low:.1%} to {high:.1%}), score {results['score']:.3f} ({score_low:.3f} to {score_high:.3f})"
        )
    errors = [f"  error on seed {error['seed']}, left out: {error['cause']}" for error in results["errors"]]
    return "\n".join([first, *errors[:10], *([f"  and {len(errors) - 10} more errors"] if errors[10:] else [])])


def require_whole_score(results: Mapping[str, Any], allow_errors: bool) -> None:
    """The episodes that are left may be the easy ones, so their score is not the one that was asked for."""
    errors = results["errors"]
    if errors and not (allow_errors and results["n_episodes"]):
        others = " To accept a score on the others, set rollout.allow_errors=true." if results["n_episodes"] else ""
        raise PfpError(
            f"The simulator failed in {len(errors)} of {len(results['episodes'])} episodes, first on seed "
            f"{errors[0]['seed']}: {errors[0]['cause']}\nMend that, and repeat the command.{others}"
        )


def report(results: Mapping[str, Any], folder: Path) -> str:
    """What a command prints last."""
    weights = "EMA" if results["weights"] == "ema" else "raw"
    lines = [f"Results: {folder / RESULTS_FILE}", f"{results['task']['name']}, {weights} weights: {headline(results)}"]
    for name, (low, high) in results["metric_ranges"].items():
        lines.append(f"  {name}: mean {results['metrics'][name]:.3f}, from {low:.3f} to {high:.3f}")
    for name, groups in results["by_label"].items():
        lines += [
            f"  {name} {value}: {own['n_successes']} of {own['n_episodes']} succeed" for value, own in groups.items()
        ]
    if "order_evenness" in results:
        lines.append(f"  evenness of the whole orders: {results['order_evenness']:.2f}")
    lines += [f"Video: {folder / episode['video']}" for episode in results["episodes"] if episode["video"]][:3]
    return "\n".join(lines)
