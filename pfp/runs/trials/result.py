"""What a trial shows. Every figure is anytime-valid, since its length may have depended on its outcomes."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pfp.core.errors import PfpError, printable
from pfp.core.scores import p_text, signed_range
from pfp.core.sequential import PairedTest, rate_interval
from pfp.core.tables import format_table
from pfp.runs.trials.record import TrialRecord

POLICY_HEADER = ("Policy", "Successes", "Spoilt", "Success rate, 95% interval")
PAIR_HEADER = ("A", "B", "B - A", "95% interval", "p")
METHOD = "The intervals and p come from a sequential test on matched starts, and hold wherever a trial stops."


@dataclass(frozen=True)
class PolicyResult:
    name: str
    successes: int
    spoilt: int
    interval: tuple[float, float]


@dataclass(frozen=True)
class PairResult:
    """B's success rate minus A's. In `difference`, a spoilt episode counts as half a success."""

    a: str
    b: str
    difference: float
    interval: tuple[float, float]
    p_value: float

    def cells(self) -> list[str]:
        p_value = p_text(self.p_value).removeprefix("= ")
        return [self.a, self.b, f"{self.difference:+.3f}", signed_range(self.interval), p_value]


class TrialResult:
    """The figures of a trial's complete starts."""

    def __init__(self, record: TrialRecord) -> None:
        self.record = record
        self.starts = record.complete_starts
        if not self.starts:
            raise PfpError(f"In the trial {record.name!r}, no start has been played by every policy. Continue it.")
        names = list(record.policies)
        outcomes = record.outcomes
        self.policies = {
            name: PolicyResult(name, int(np.nansum(row)), int(np.isnan(row).sum()), rate_interval(row))
            for name, row in zip(names, outcomes, strict=True)
        }
        test = PairedTest(outcomes)
        rates = np.nan_to_num(outcomes, nan=0.5).mean(axis=1)
        self.pairs = [
            PairResult(names[a], names[b], float(rates[b] - rates[a]), test.interval(b, a), test.p_value(b, a))
            for a, b in combinations(range(len(names)), 2)
        ]

    @property
    def status(self) -> str:
        if not self.record.is_over:
            return "unfinished"
        return "stopped early" if self.starts < self.record.starts else "finished"

    def policy_rows(self) -> list[list[str]]:
        """Return the cells under `POLICY_HEADER`."""
        return [
            [
                name,
                f"{policy.successes} of {self.starts}",
                str(policy.spoilt),
                "{:.1%} to {:.1%}".format(*policy.interval),
            ]
            for name, policy in self.policies.items()
        ]

    def pair_rows(self) -> list[list[str]]:
        """Return the cells under `PAIR_HEADER`."""
        return [pair.cells() for pair in self.pairs]

    def verdict(self) -> list[str]:
        """Say which policy is best, and then what that rests on."""
        record = self.record
        best = "better" if len(self.policies) == 2 else "best"
        conclusion = f"The starts so far do not show which policy is {best}."
        if winner := record.winner:
            conclusion = f"The {best} policy is {printable(winner)}."
        lines = [conclusion, f"Starts: {self.starts} of at most {record.starts} ({self.status}).", METHOD]
        if len(self.pairs) > 1:
            lines.append(f"Those of the differences are corrected for the {len(self.pairs)} pairs.")
        if any(policy.spoilt for policy in self.policies.values()):
            lines.append("They allow for either outcome of each spoilt episode.")
        return lines

    def as_text(self) -> str:
        tables = [format_table(POLICY_HEADER, self.policy_rows()), format_table(PAIR_HEADER, self.pair_rows())]
        return "\n\n".join([*tables, "\n".join(self.verdict())])
