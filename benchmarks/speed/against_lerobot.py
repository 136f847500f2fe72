"""pfp beside LeRobot's Diffusion Policy on Push-T, each in turn. `make lerobot` installs it.

python -m benchmarks.speed.against_lerobot learning   # score against training time, from state: 45 minutes
python -m benchmarks.speed.against_lerobot images     # samples a second of the same image architecture: 2 minutes
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import pfp
from benchmarks.speed.lerobot_turns import PYTHON, add_turn_options, beside_lerobot_train, lerobot
from benchmarks.speed.precisions import HEADER
from benchmarks.timing import ROOT, children_cpu_seconds, publish, use_one_core
from pfp.core.scores import score_interval
from pfp.core.storage import read_json
from pfp.data.kinds.image import image_reader
from pfp.tasks.base import FIRST_REPORT_SEED
from pfp.tasks.pusht.task import PushTTask

MINUTES = 20
EPISODES = 100
IMAGE_EPISODES = 8
BATCH_SIZE = 64
SAME_INPUTS = ["model.features=pusht_corners", "model.relative=false", "task.mirror=false", "n_action_steps=8"]
# After each of LeRobot's first scores comes one of these: a label, its settings, and each whole run's steps.
OUR_RUNS = [
    [("pfp", [], 1000), ("pfp, same inputs", SAME_INPUTS, 2000)],
    [("pfp", [], 2000), ("pfp, same inputs", SAME_INPUTS, 4000)],
    [("pfp", [], 4000), ("pfp, same inputs", SAME_INPUTS, 10000)],
]


def lerobot_dataset(source, scratch, images):
    episodes = pfp.open_episodes(source)
    lengths = episodes.lengths[: IMAGE_EPISODES if images else None]
    columns = {key: [episodes.read(key, number) for number in range(len(lengths))] for key in ("state", "action")}
    if images:
        columns["img"] = [image_reader(episodes, "img")(number, 0, length) for number, length in enumerate(lengths)]
    arrays = {key: np.concatenate(per_episode) for key, per_episode in columns.items()}
    np.savez(scratch / "arrays.npz", lengths=lengths, **arrays)
    with lerobot("write", scratch / "arrays.npz", scratch / "dataset") as ask:
        ask()
    return scratch / "dataset"


def our_point(source, folder, overrides, steps):
    """A whole run, timed with its start-up."""
    program = [sys.executable, "-m", "pfp"]
    before = children_cpu_seconds()
    run = [f"ckpt_dir={folder}", "run_name=run"]
    settings = ["+experiment=pusht_flow_10_steps", f"data_path={source}", "rollout.episodes=0"]
    settings.append(f"max_duration={steps}ba")
    subprocess.run([*program, "train", *run, *settings, *overrides], check=True)
    seconds = children_cpu_seconds() - before
    scoring = [f"rollout.episodes={EPISODES}", "rollout.videos=0", f"out={folder / 'scores'}"]
    subprocess.run([*program, "eval", *run, *scoring], check=True)
    return {
        "seconds": seconds,
        "steps": steps,
        "parameters": sum(parameter.numel() for parameter in pfp.load(folder / "run").parameters()),
        "scores": [episode["score"] for episode in read_json(folder / "scores/results.json")["episodes"]],
    }


def learning(source, scratch):
    curves = {}
    dataset = lerobot_dataset(source, scratch, images=False)
    use_one_core()
    with lerobot("learn", dataset, MINUTES, FIRST_REPORT_SEED, EPISODES) as ask:
        for pfp_runs in [*OUR_RUNS, [], []]:
            point = ask()
            print(f"LeRobot after {point['steps']} steps: {np.mean(point['scores']):.3f}", flush=True)
            curves.setdefault(f"LeRobot, {point['sampler']}", []).append(point)
            for label, overrides, steps in pfp_runs:
                point = our_point(source, scratch / f"{label}-{steps}", overrides, steps)
                curves.setdefault(label, []).append(point)
    publish_curves(curves)


def publish_curves(curves):
    """Draw each trainer's score against its training time, and write the same points as a table."""
    figure = Figure((6.4, 3.6), layout="constrained")
    rows = []
    axes = figure.subplots()
    for label, points in sorted(curves.items()):
        minutes = [point["seconds"] / 60 for point in points]
        means = [np.mean(point["scores"]) for point in points]
        intervals = np.array([score_interval(point["scores"]) for point in points])
        axes.errorbar(minutes, means, np.abs(intervals.T - means), marker="o", capsize=3, label=label)
        for point, spent, mean, (low, high) in zip(points, minutes, means, intervals, strict=True):
            size = f"{point['parameters'] / 1e6:.2f}M"
            rows.append([label, size, f"{point['steps']:,}", f"{spent:.1f}", f"{mean:.3f} ({low:.3f} to {high:.3f})"])
    axes.set(xscale="log", xlabel="Minutes of training on one core", ylabel=f"Push-T score in {EPISODES} episodes")
    ticks = [0.5, 1, 2, 5, 10, 20]
    axes.set_xticks(ticks, map(str, ticks))
    axes.legend(loc="best")
    figure.savefig(ROOT / "docs/images/against_lerobot.png", dpi=110)
    publish("learning", ["Trainer", "Parameters", "Steps", "Minutes", f"Score in {EPISODES} episodes"], *rows)


def images(source, scratch, turns):
    dataset = lerobot_dataset(source, scratch, images=True)
    keys = ["obs_keys=[observation.state,observation.image]", "n_obs_steps=2", "n_pred_steps=16"]
    keys += ["model=ddpm_paper", "backbone=resnet18", "denoiser=unet", "model.images.crop=84"]
    settings = ["type=diffusion", "n_obs_steps=2", "horizon=16", "n_action_steps=8", "down_dims=[32,64,128]"]
    settings += ["diffusion_step_embed_dim=64", "crop_shape=[84,84]", "use_group_norm=true"]
    publish("images", HEADER, *beside_lerobot_train(dataset, keys, settings, BATCH_SIZE, turns))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["learning", "images"])
    parser.add_argument("data_path", nargs="?", type=Path, help="pusht_cchi_v7_replay.zarr")
    add_turn_options(parser)
    options = parser.parse_args()
    part = {"learning": learning, "images": partial(images, turns=options)}[options.part]
    if not PYTHON.exists():
        sys.exit("LeRobot is not installed. Run `make lerobot`.")
    with tempfile.TemporaryDirectory() as folder:
        part(options.data_path or PushTTask().data_path(), Path(folder))
