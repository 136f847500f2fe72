"""Samples a second of real training steps on a CUDA card, and the share of the time in which it runs a kernel.

python benchmarks/gpu_speed.py [EXPERIMENT ...] [KEY=VALUE ...]

The share is NVML's, and needs `pip install nvidia-ml-py`.
"""

import statistics
import sys
import threading
import time
from contextlib import contextmanager

import torch
from timing import markdown, spread, time_training

from pfp.testing import runs

ROUNDS = 5
PUSHT = ["task=pusht", "dataset.max_episodes=20"]
# What each experiment observes, its arguments, and the steps in a round.
EXPERIMENTS = {
    "lift_flow": ("Clouds of 128 points", [], 100),
    "pointflowmatch_paper": ("Clouds of 4,096 points", [], 30),
    "diffusion_policy_paper_pusht_rgb": ("96-pixel images", PUSHT, 30),
    "patch_diffusion_paper": ("Cached patch tokens", PUSHT, 20),
}


@contextmanager
def busy_shares():
    """Yield a list that collects the card's busy time in per cent, as its driver samples it."""
    shares = []
    done = threading.Event()

    def watch():
        while not done.wait(0.1):
            shares.append((time.perf_counter(), torch.cuda.utilization()))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield shares
    finally:
        done.set()


def measure(name, overrides):
    observed, arguments, steps = EXPERIMENTS[name]
    overrides = [f"+experiment={name}", *arguments, "device=cuda", "rollout.final_episodes=0", *overrides]
    round_ends = []
    with busy_shares() as shares:
        seconds, size = time_training(overrides, steps, ROUNDS, lambda: round_ends.append(time.perf_counter()))
    busy = statistics.mean(share for moment, share in shares if round_ends[0] < moment < round_ends[-1])
    batch_size = runs.settings(*overrides).dataloader.batch_size
    rates = [steps * batch_size / spent for spent in seconds]
    return [f"`{name}`", observed, f"{size / 1e6:.1f}M", batch_size, spread(rates, digits=0), f"{busy:.0f}%"]


def main(*words):
    overrides = [word for word in words if "=" in word]
    names = [word for word in words if "=" not in word]
    header = ["Experiment", "Observes", "Parameters", "Batch", "Samples a second", "Busy"]
    rows = [measure(name, overrides) for name in names or EXPERIMENTS]
    print(markdown(header, *rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
