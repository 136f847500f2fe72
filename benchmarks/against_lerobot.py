"""pfp beside LeRobot's Diffusion Policy on Push-T, each in turn on the same core. `make lerobot` installs it.

python benchmarks/against_lerobot.py learning   # score against training time, from state: 45 minutes
python benchmarks/against_lerobot.py images     # samples a second of the same image architecture: 5 minutes
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

import numpy as np
from matplotlib.figure import Figure
from timing import ROOT, publish, ratios, spread, time_training, use_one_core

import pfp
from pfp.core.scores import score_interval
from pfp.core.storage import read_json
from pfp.data.columns import image_reader
from pfp.tasks.base import FIRST_REPORT_SEED
from pfp.tasks.pusht.task import PushTTask

PYTHON = ROOT / ".venv-lerobot/bin/python"
MINUTES, EPISODES, IMAGE_EPISODES, BATCH_SIZE = 20, 100, 16, 64
SAME_INPUTS = ["model.features=pusht_corners", "model.relative=false", "task.mirror=false", "n_action_steps=8"]
# After each of LeRobot's first scores comes one of these: a label, its settings, and each whole run's steps.
OUR_RUNS = [
    [("pfp", [], 1000), ("pfp, same inputs", SAME_INPUTS, 2000)],
    [("pfp", [], 2000), ("pfp, same inputs", SAME_INPUTS, 4000)],
    [("pfp", [], 4000), ("pfp, same inputs", SAME_INPUTS, 10000)],
]


@contextmanager
def lerobot(*arguments):
    """Yields a function that sends LeRobot's process a line, and returns its next answer. It waits in between."""
    command, variables = [PYTHON, ROOT / "benchmarks/lerobot_side.py", *map(str, arguments)], {"PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **variables}, **pipes) as process:

        def ask(request=""):
            print(request, file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith("answer "):
                    return json.loads(line.removeprefix("answer "))
            sys.exit("LeRobot's process failed; see above.")

        yield ask


def lerobot_dataset(source, scratch, images):
    episodes = pfp.open_episodes(source)
    lengths = episodes.lengths[: IMAGE_EPISODES if images else None]
    columns = {key: [episodes.read(key, number) for number in range(len(lengths))] for key in ("state", "action")}
    if images:
        columns["img"] = [image_reader(episodes, "img")(number, 0, length) for number, length in enumerate(lengths)]
    np.savez(scratch / "arrays.npz", lengths=lengths, **{key: np.concatenate(own) for key, own in columns.items()})
    with lerobot("write", scratch / "arrays.npz", scratch / "dataset") as ask:
        ask()
    return scratch / "dataset"


def our_point(source, folder, overrides, steps):
    """A whole run, timed with its start-up."""
    program, before = [sys.executable, "-m", "pfp"], sum(getrusage(RUSAGE_CHILDREN)[:2])
    run = [f"ckpt_dir={folder}", "run_name=run"]
    settings = ["+experiment=pusht_flow", f"data_path={source}", "rollout.episodes=0", f"max_duration={steps}ba"]
    subprocess.run([*program, "train", *run, *settings, *overrides], check=True)
    seconds = sum(getrusage(RUSAGE_CHILDREN)[:2]) - before
    scoring = [f"rollout.episodes={EPISODES}", "rollout.videos=0", f"out={folder / 'scores'}"]
    subprocess.run([*program, "eval", *run, *scoring], check=True)
    return {
        "seconds": seconds,
        "steps": steps,
        "parameters": sum(own.numel() for own in pfp.load(folder / "run").parameters()),
        "scores": [episode["score"] for episode in read_json(folder / "scores/results.json")["episodes"]],
    }


def learning(source, scratch):
    curves = {}
    with lerobot("learn", lerobot_dataset(source, scratch, False), MINUTES, FIRST_REPORT_SEED, EPISODES) as ask:
        for ours in [*OUR_RUNS, [], []]:
            point = ask()
            print(f"LeRobot after {point['steps']} steps: {np.mean(point['scores']):.3f}", flush=True)
            curves.setdefault(f"LeRobot, {point['sampler']}", []).append(point)
            for label, overrides, steps in ours:
                point = our_point(source, scratch / f"{label}-{steps}", overrides, steps)
                curves.setdefault(label, []).append(point)
    figure, rows = Figure((6.4, 3.6), layout="constrained"), []
    axes = figure.subplots()
    for label, points in sorted(curves.items()):
        minutes, means = [own["seconds"] / 60 for own in points], [np.mean(own["scores"]) for own in points]
        intervals = np.array([score_interval(own["scores"]) for own in points])
        axes.errorbar(minutes, means, np.abs(intervals.T - means), marker="o", capsize=3, label=label)
        for own, spent, mean, (low, high) in zip(points, minutes, means, intervals, strict=True):
            size = f"{own['parameters'] / 1e6:.2f}M"
            rows.append([label, size, f"{own['steps']:,}", f"{spent:.1f}", f"{mean:.3f} ({low:.3f} to {high:.3f})"])
    axes.set(xscale="log", xlabel="Minutes of training on one core", ylabel=f"Push-T score in {EPISODES} episodes")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20], map(str, ticks))
    axes.legend(loc="best")
    figure.savefig(ROOT / "docs/images/against_lerobot.png", dpi=110)
    publish("learning", ["Trainer", "Parameters", "Steps", "Minutes", f"Score in {EPISODES} episodes"], *rows)


def images(source, scratch, steps=2, rounds=11):
    dataset, answers = lerobot_dataset(source, scratch, True), []
    same = ["task=real", f"data_path={dataset}", "obs_keys=[observation.state,observation.image]", "n_pred_steps=16"]
    same += ["model=ddpm_paper", "backbone=resnet18", "denoiser=unet", "model.images.crop=84"]
    with lerobot("steps", dataset) as ask:
        seconds, size = time_training(same, steps, rounds, lambda: answers.append(ask(steps)))
    ours, theirs = (steps * BATCH_SIZE / np.array(own) for own in (seconds, [own["seconds"] for own in answers[1:]]))
    publish(
        "images",
        ["Trainer", "Parameters", "Samples a second", "Ratio"],
        ["LeRobot", f"{answers[0]['parameters']:,}", spread(theirs), ""],
        ["pfp", f"{size:,}", spread(ours), ratios(ours, theirs)],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["learning", "images"])
    parser.add_argument("data_path", nargs="?", type=Path, help="pusht_cchi_v7_replay.zarr")
    options = parser.parse_args()
    part = {"learning": learning, "images": images}[options.part]
    if not PYTHON.exists():
        sys.exit("LeRobot is not installed. Run `make lerobot`.")
    use_one_core()
    with tempfile.TemporaryDirectory() as folder:
        part(options.data_path or PushTTask().data_path(), Path(folder))
