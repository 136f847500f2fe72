"""The best of a run's evaluations, which papers report, beside its score on unseen seeds."""

import json

import pytest

from pfp.evaluation.summary import report
from pfp.runs.bundle import read_notes
from tests.commands import train


def test_the_final_results_hold_the_best_of_the_evaluations_that_chose_best(pusht_data, tmp_path):
    words = [
        "task=pusht",
        f"data_path={pusht_data}",
        "task.horizon=6",
        "task.stop_at_success=false",
        "max_duration=3ba",
    ]
    rollouts = [
        "metric=final_coverage",
        "interval=1ba",
        "episodes=4",
        "final_episodes=4",
        "videos=0",
        "in_process=true",
    ]
    run = train(tmp_path / "run", *words, "denoiser.width=16", *(f"rollout.{word}" for word in rollouts))

    def results_of(name):
        return json.loads((run / "rollouts" / name / "results.json").read_text())

    coverages = [results_of(f"step-{step}")["metrics"]["final_coverage"] for step in (1, 2, 3)]
    final = results_of("final")
    assert max(coverages) > 0
    assert final["selection"] == pytest.approx(
        {
            "metric": "final_coverage",
            "evaluations": 3,
            "episodes": 4,
            "best": max(coverages),
            "best_step": read_notes(run / "best")["step"],
            "mean_of_last_10": sum(coverages) / 3,
            "last_on_unseen_seeds": final["metrics"]["final_coverage"],
        }
    )
    assert f"{max(coverages):.3f}, the best of 3 evaluations on the 4 seeds" in report(final, run)
