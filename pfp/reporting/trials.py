"""Trials in a report: a row for each pair of policies."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pfp.runs.trials.record import TrialRecord
from pfp.runs.trials.result import METHOD, PAIR_HEADER, PairResult, TrialResult

log = logging.getLogger(__name__)

TRIAL_HEADER = ("Trial", "Status", "Starts", *PAIR_HEADER[:2], "A succeeds", "B succeeds", *PAIR_HEADER[2:])
TRIAL_CAPTION = f"{METHOD} They are corrected for the number of its pairs, and allow for its spoilt episodes."


@dataclass(frozen=True)
class TrialRow:
    trial: TrialResult
    pair: PairResult

    def cells(self) -> list[str]:
        """Return those under `TRIAL_HEADER`."""
        trial = self.trial
        a, b, *figures = self.pair.cells()
        counts = [
            f"{policy.successes}" + (f" ({policy.spoilt} spoilt)" if policy.spoilt else "")
            for policy in (trial.policies[a], trial.policies[b])
        ]
        return [trial.record.name, trial.status, str(trial.starts), a, b, *counts, *figures]

    def columns(self) -> dict[str, str | float]:
        """Return the same by name, unrounded."""
        trial = self.trial
        pair = self.pair
        columns: dict[str, str | float] = {"trial": trial.record.name, "status": trial.status, "starts": trial.starts}
        for side, policy in {"a": trial.policies[pair.a], "b": trial.policies[pair.b]}.items():
            columns |= {side: policy.name, f"{side}_successes": policy.successes, f"{side}_spoilt": policy.spoilt}
        low, high = pair.interval
        return columns | {"difference": pair.difference, "low": low, "high": high, "p": pair.p_value}


def summarize_trials(files: Sequence[Path]) -> list[TrialRow]:
    rows = []
    for record in map(TrialRecord.read, files):
        if record.complete_starts:
            result = TrialResult(record)
            rows += [TrialRow(result, pair) for pair in result.pairs]
        else:
            log.info("Leaving out the trial %r, which has no complete start.", record.name)
    return rows
