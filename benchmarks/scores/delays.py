"""Score against the delay of inference, for each way of chunking, on the same episodes.

python -m benchmarks.scores.delays OUT RUN...   # a run with model.max_delay is only scored by realtime
"""

import sys
from pathlib import Path

import pfp
from benchmarks.timing import evaluated, publish

EPISODES = 100
DELAYS = (2, 4, 8)


def rows_of(run, out):
    model = pfp.load(run)
    # With a delay, at most half of a chunk is executed. The undelayed policy replans as often.
    executed = f"model.n_action_steps={min(model.n_action_steps, len(model.spec.action_offsets) // 2)}"

    def score(name, *overrides):
        results = evaluated(run, out / run.name / name, EPISODES, [executed, *overrides])
        return "{:.3f} ({:.3f} to {:.3f})".format(results["score"], *results["score_interval"])

    undelayed = score("undelayed")
    for chunking in ("realtime",) if model.max_delay else ("switch", "realtime"):
        delayed = [
            score(f"{chunking}-{delay}", f"rollout.delay_steps={delay}", f"rollout.chunking={chunking}")
            for delay in DELAYS
        ]
        yield [f"`{run.name}`", f"`{chunking}`", undelayed, *delayed]


if __name__ == "__main__":
    out, *runs = map(Path, sys.argv[1:])
    rows = [row for run in runs for row in rows_of(run, out)]
    publish("delays", ["Policy", "Chunking", "No delay", *(f"{delay} steps" for delay in DELAYS)], *rows)
