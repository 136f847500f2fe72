"""Measures `pfp improve` beside a control that trains for as many steps.

python -m benchmarks.scores.improving WORK [CASE ...] [--seeds 0 1 2] [--keys KEY=VALUE ...]

With corrections, the control also gets as many expert steps, as new demonstrations. Repeating the command continues it.
`--keys` are for `pfp improve`. Tune them with `--selection`, on other episodes.
"""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import pfp
from benchmarks.timing import markdown
from pfp.core.storage import read_json
from pfp.tasks.base import FIRST_REPORT_SEED, FIRST_SELECTION_SEED

ROUNDS = {"corrections": 3, "reward": 2}
SOURCE_STEPS = 1500
ROUND_STEPS = 800  # With corrections.
POOL = 30  # The source's demonstrations, and those that the control may add.


@dataclass(frozen=True)
class Case:
    method: str
    task: tuple[str, ...]
    demos: int  # For the source.
    max_steps: int  # Two or three times a demonstration's.
    episodes: int  # For each score.
    keys: tuple[str, ...] = ()  # Of `pfp improve`.
    rollout: tuple[str, ...] = ()


def corrected(task, demos, max_steps, *keys):
    return Case("corrections", (*task, "obs_mode=pcd"), demos, max_steps, 50, keys)


def rewarded(task, demos):
    rollout = ("rollout.in_process=true", "rollout.num_envs=4")
    return Case("reward", (*task, "obs_mode=state"), demos, 100, 100, rollout=rollout)


def metaworld(name):
    return ("task=metaworld", f"task.tasks={name}")


CASES = {
    "can": corrected(["task=can"], 4, 200, "takeover.episodes=4"),
    "assembly": corrected(metaworld("assembly"), 3, 200, "takeover.episodes=4"),
    "lift": corrected(["task=lift"], 4, 100),
    "pick-place-state": rewarded(metaworld("pick-place"), 10),
    "push-state": rewarded(metaworld("push"), 6),
}


class Work:
    """A folder of runs, which are all scored on the same episodes."""

    def __init__(self, folder, first_seed):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.first_seed = first_seed

    def pfp(self, *arguments):
        subprocess.run([sys.executable, "-m", "pfp", *arguments], cwd=self.folder, check=True)

    def train(self, run_name, name, seed, demos, steps, *keys):
        """Train on a case's first demonstrations."""
        task = CASES[name].task
        if not (self.folder / f"{name}.zarr").exists():
            self.pfp("collect", *task, f"episodes={POOL}", f"out={name}.zarr")
        if not (self.folder / "ckpt" / run_name / "final").exists():
            data = [f"data_path={name}.zarr", f"dataset.episodes=[0-{demos - 1}]", "dataset.train_fraction=1"]
            training = [f"seed={seed}", f"max_duration={steps}ba", "rollout.episodes=0", "rollout.final_episodes=0"]
            self.pfp("train", f"run_name={run_name}", *task, *data, *training, *keys)

    def score(self, run_name, case):
        out = self.folder.absolute() / "scores" / f"{run_name}_{self.first_seed}"
        if not (out / "results.json").exists():
            episodes = [f"rollout.episodes={case.episodes}", f"rollout.first_seed={self.first_seed}"]
            self.pfp("eval", f"run_name={run_name}", f"out={out}", *rollout_keys(case), *episodes)
        return read_json(out / "results.json")["success_rate"]


def rollout_keys(case):
    return [f"rollout.max_steps={case.max_steps}", "rollout.videos=0", *case.rollout]


def measure(work, name, seed, options):
    """Return a row of the table."""
    case = CASES[name]
    source = f"{name}_{case.demos}_{seed}"
    work.train(source, name, seed, case.demos, SOURCE_STEPS)

    improved = f"{source}_{options.label}"
    rounds = f"rounds={ROUNDS[case.method]}"
    each_round = [f"max_duration={ROUND_STEPS}ba"] if case.method == "corrections" else []
    each_round += [*rollout_keys(case), "rollout.final_episodes=1"]  # Only the last round's score is needed.
    train = "train=[{}]".format(",".join(f'"{key}"' for key in each_round))
    work.pfp(
        "improve",
        f"run_name={source}",
        f"out_name={improved}",
        f"method={case.method}",
        rounds,
        train,
        *case.keys,
        *options.keys,
    )
    record = read_json(work.folder / "ckpt" / improved / "improve.json")
    played = [entry["played"] for entry in record["rounds"][1:]]

    corrected_steps = sum(each["corrected_steps"] for each in played)
    added_steps = np.cumsum([0, *pfp.open_episodes(work.folder / f"{name}.zarr").lengths[case.demos :]])
    assert added_steps[-1] >= corrected_steps, f"{name} needs a larger pool"
    added_demos = np.searchsorted(added_steps, corrected_steps)
    control = f"{improved}_control"
    if case.method == "reward":
        updates = record["settings"]["residual"]["updates"] * sum(each["episodes"] for each in played)
        work.train(control, name, seed, case.demos, updates, f"load_path=ckpt/{source}")
    else:  # From scratch, since fine-tuning the source on the new demonstrations did worse.
        work.train(control, name, seed, case.demos + added_demos, SOURCE_STEPS + len(played) * ROUND_STEPS)
    scores = [f"{work.score(run_name, case):.0%}" for run_name in (source, improved, control)]
    return [name, str(seed), *scores, f"{corrected_steps} and {added_steps[added_demos]}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keys", nargs="*", default=[])
    parser.add_argument("--label", default="improved", help="tells the runs of other --keys apart")
    parser.add_argument("--selection", action="store_true")
    options = parser.parse_args()
    work = Work(options.work, FIRST_SELECTION_SEED + 1000 if options.selection else FIRST_REPORT_SEED)
    rows = [measure(work, name, seed, options) for name in options.cases for seed in options.seeds]
    print(markdown(["Task", "Seed", "Source", "Improved", "Control", "Expert steps"], *rows))


if __name__ == "__main__":
    main()
