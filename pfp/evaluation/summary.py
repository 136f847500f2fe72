"""Reading results, and wording them as the lines that commands print."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError
from pfp.core.scores import how_played
from pfp.core.storage import read_json
from pfp.runs.migrations import upgraded
from pfp.sim.reaching import EARLY_STEPS, EARLY_SUCCESS

RESULTS_FILE = "results.json"
ERRORS_FILE = "action_errors.json"
RANDOM_SUCCESS = "random_actions_success"  # A metric of each planned episode.
_MAX_LISTED_ERRORS = 10
_MAX_LISTED_VIDEOS = 3


def read_results(file: Path) -> dict[str, Any]:
    """Read a results file, brought up to today's format."""
    return upgraded("results", read_json(file), file)


def _effect_of_ranking(summary: Mapping[str, Any]) -> str:
    low, high = summary["score_gain_interval"]
    verdict = "It helps." if low > 0 else "It does harm." if high < 0 else "These episodes cannot tell that from none."
    return f"  ranking changes the score by {summary['score_gain']:+.3f} ({low:+.3f} to {high:+.3f}). {verdict}"


def _beside_the_best(selection: Mapping[str, Any]) -> str:
    return (
        f"  {selection['metric']} as papers often report it: {selection['best']:.3f}, the best of "
        f"{selection['evaluations']} evaluations on the {selection['episodes']} seeds that chose best/ (step "
        f"{selection['best_step']}). The last weights on unseen seeds: {selection['last_on_unseen_seeds']:.3f}"
    )


def headline(results: Mapping[str, Any]) -> str:
    """Word the success rate, the score and how they were got, then each episode in which the simulator failed."""
    errors = results["errors"]
    how = how_played(results)
    lines = [_success_and_score(results) + (f"; {how}" if how else "")]
    for error in errors[:_MAX_LISTED_ERRORS]:
        lines.append(f"  error on seed {error['seed']}, left out: {error['cause']}")
    if len(errors) > _MAX_LISTED_ERRORS:
        lines.append(f"  and {len(errors) - _MAX_LISTED_ERRORS} more errors")
    return "\n".join(lines)


def _success_and_score(results: Mapping[str, Any]) -> str:
    if not results["n_episodes"]:
        return "no episode could be scored"
    success_low, success_high = results["success_interval"]
    score_low, score_high = results["score_interval"]
    baseline = results["metrics"].get(RANDOM_SUCCESS)
    beside_baseline = "" if baseline is None else f"; random actions {baseline:.1%}"
    return (
        f"success {results['n_successes']}/{results['n_episodes']} = {results['success_rate']:.1%} "
        f"(95% interval {success_low:.1%} to {success_high:.1%}), "
        f"score {results['score']:.3f} ({score_low:.3f} to {score_high:.3f}){beside_baseline}"
    )


def require_whole_score(results: Mapping[str, Any], allow_errors: bool) -> None:
    """Refuse a score that leaves out episodes in which the simulator failed: the rest may be the easy ones."""
    errors = results["errors"] or (results.get("unranked") or {}).get("errors")
    has_score = results["n_episodes"] > 0
    if not errors or (allow_errors and has_score):
        return
    way_out = " To accept a score on the others, set rollout.allow_errors=true." if has_score else ""
    raise PfpError(
        f"The simulator failed in {len(errors)} of {len(results['episodes'])} episodes, first on seed "
        f"{errors[0]['seed']}: {errors[0]['cause']}\nMend that, and repeat the command.{way_out}"
    )


def report(results: Mapping[str, Any], folder: Path) -> str:
    """Word the results in `folder` in full, as a command prints them last."""
    weights = "EMA" if results["weights"] == "ema" else "raw"
    lines = [f"Results: {folder / RESULTS_FILE}"]
    lines.append(f"{results['task']['name']}, {weights} weights: {headline(results)}")
    if results["unranked"] and results["unranked"]["n_episodes"]:
        lines.append(_effect_of_ranking(results["unranked"]))
    for metric, (low, high) in results["metric_ranges"].items():
        if metric == EARLY_SUCCESS:
            limit = results["task"]["max_steps"]
            early = f"{results['metrics'][metric]:.1%} within {EARLY_STEPS} steps"
            lines.append(f"  success by the budget: {early}, {results['success_rate']:.1%} within {limit}")
        elif metric != RANDOM_SUCCESS:
            lines.append(f"  {metric}: mean {results['metrics'][metric]:.3f}, from {low:.3f} to {high:.3f}")
    if results["n_episodes"] and results.get("selection", {}).get("evaluations", 0) > 1:
        lines.append(_beside_the_best(results["selection"]))
    for label, groups in results["by_label"].items():
        for value, group in groups.items():
            low, high = group["success_interval"]
            counts = f"{group['n_successes']} of {group['n_episodes']} succeed"
            lines.append(f"  {label} {value}: {counts} ({low:.0%} to {high:.0%})")
    if "order_evenness" in results:
        lines.append(f"  evenness of the whole orders: {results['order_evenness']:.2f}")
    videos = [folder / episode["video"] for episode in results["episodes"] if episode["video"]]
    lines += [f"Video: {video}" for video in videos[:_MAX_LISTED_VIDEOS]]
    return "\n".join(lines)
