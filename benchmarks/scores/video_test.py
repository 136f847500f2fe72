"""Do videos without actions make a better policy? UWM on Lift, from 5 demonstrations and 90 videos of others.

python -m benchmarks.scores.video_test FOLDER   # 75 minutes on one core. Repeating the command continues it
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.timing import evaluated, publish

SEEDS = (0, 1, 2)
EPISODES = 100
SCHEDULE = [
    "+experiment=lift_uwm",
    "dataset.train_fraction=1",
    "lr_scheduler.num_warmup_steps=100",
    "save_interval=1dur",
]
ON_LIFT = [*SCHEDULE, "proprioception=false", "rollout.episodes=0", "task.env_name=null"]
WAYS = {"none": "No video", "pre": "Pretraining", "co": "Co-training", "lab": "Model-labelled video"}


def make(folder, path, *arguments):
    """Run a command of pfp's, unless `path` has been made."""
    if not (folder / path).exists():
        subprocess.run([sys.executable, "-m", "pfp", *arguments], cwd=folder, check=True)


def train_each_way(folder, seed):
    def train(way, *overrides):
        make(folder, f"ckpt/{way}_{seed}/final", "train", f"run_name={way}_{seed}", f"seed={seed}", *overrides)

    mixed = [*ON_LIFT, "dataset.weights=[1,1]", "max_duration=1500ba"]
    train("none", *ON_LIFT, "data_path=demos.hdf5", "max_duration=1500ba")
    train("video", *SCHEDULE, "task=real", "~task.env_name", "data_path=videos.zarr", "max_duration=500ba")
    train(
        "pre",
        *ON_LIFT,
        "data_path=demos.hdf5",
        "max_duration=1000ba",
        f"load_path=ckpt/video_{seed}",
        "reinitialize=[actions]",
    )
    train("co", *mixed, "data_path=[demos.hdf5,videos.zarr]")
    labelled = f"labelled_{seed}.zarr"
    labelling = [f"run_name=co_{seed}", "data_path=videos.zarr", "trust_model=true"]  # Its worth is what is measured.
    make(folder, labelled, "label", *labelling, f"out={labelled}")
    train("lab", *mixed, f"data_path=[demos.hdf5,{labelled}]")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    collecting = ["collect", "task=robomimic", "task.env_name=Lift", "obs_mode=rgb"]
    make(folder, "demos.hdf5", *collecting, "episodes=5", "out=demos.hdf5")
    if not (folder / "videos.zarr").exists():
        make(folder, "others.hdf5", *collecting, "first_seed=10", "episodes=90", "out=others.hdf5")
    cameras = "keep=[agentview_image,robot0_eye_in_hand_image]"
    make(folder, "videos.zarr", "convert", "data_path=others.hdf5", cameras, "out=videos.zarr")

    rates = {way: [] for way in WAYS}
    for seed in SEEDS:
        train_each_way(folder, seed)
        for way in WAYS:
            run = folder / f"ckpt/{way}_{seed}"
            rates[way].append(
                100 * evaluated(run, run / "eval/final", EPISODES, ["rollout.max_steps=60"])["success_rate"]
            )
    rows = []
    for way, title in WAYS.items():
        gain = ""
        if way != "none":
            low, high = stats.ttest_rel(rates[way], rates["none"]).confidence_interval()
            gain = f"{np.mean(rates[way]) - np.mean(rates['none']):+.0f} ({low:+.0f} to {high:+.0f})"
        rows.append([title, *(f"{rate:.0f}%" for rate in [*rates[way], np.mean(rates[way])]), gain])
    publish("video_test", ["Trained with", *(f"Seed {seed}" for seed in SEEDS), "Mean", "Gain in points"], *rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
