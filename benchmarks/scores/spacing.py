"""The score of the same diffusion weights with each spacing of the noise levels.

python -m benchmarks.scores.spacing EPISODES RUN [RUN ...]
"""

import sys
from pathlib import Path

import pfp
from benchmarks.timing import evaluated, publish

SPACINGS = ("leading", "trailing", "truncated")


def main(episodes, *runs):
    rows = []
    for run in map(Path, runs):
        settings = pfp.load(run).description["model"]
        row = [f"`{settings['prediction']}`", settings["steps"]]
        for spacing in SPACINGS:
            results = evaluated(run, run / "spacings" / spacing, episodes, [f"model.spacing={spacing}"])
            row.append("{:.3f} ({:.3f} to {:.3f})".format(results["score"], *results["score_interval"]))
        rows.append(row)
    publish("spacing", ["Prediction", "Steps", *(f"`{spacing}`" for spacing in SPACINGS)], *rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
