"""How well the default models learn a two-arm robot's long chunks, on smooth and fully predictable data.

python -m benchmarks.scores.long_chunks [key=value ...]   # such as model=diffusion denoiser=unet max_duration=1500ba
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pfp
from pfp.data.writing.writer import write_zarr
from pfp.testing.runs import train

JOINTS = 14
USUAL = ["dataloader.batch_size=64", "lr_scheduler.num_warmup_steps=100", "validation.interval=1dur"]


def smooth_episodes(count, length, seed):
    """Each joint swings at 50 Hz, with its own amplitude and phase. An action is the next state."""
    generator = np.random.default_rng(seed)
    rates = np.linspace(0.02, 0.06, JOINTS)  # rad a step
    steps = np.arange(length + 1)[:, None]
    episodes = []
    for _ in range(count):
        joints = generator.uniform(0.5, 1, JOINTS) * np.sin(rates * steps + generator.uniform(0, 2 * np.pi, JOINTS))
        speeds = np.gradient(joints, axis=0, edge_order=2) / rates
        episodes.append({"state": np.hstack([joints, speeds])[:-1], "action": joints[1:]})
    return episodes


def relative_error(model, episodes):
    """The RMS error of whole chunks against the recorded actions, as a share of those actions' spread."""
    errors = []
    robot = pfp.Controller(model)
    for episode in episodes:
        for step in range(1, len(episode["action"]), 7):
            robot.reset(seed=step)
            chunk = robot.predict([{"state": state} for state in episode["state"][step - 1 : step + 1]])
            recorded = episode["action"][step : step + len(chunk)]
            errors.append(chunk[: len(recorded)] - recorded)
    spread = np.concatenate([episode["action"] for episode in episodes]).std(axis=0)
    return float(np.sqrt(np.mean((np.concatenate(errors) / spread) ** 2)))


def measure(folder, chunk, length, overrides, rows=12_000):
    write_zarr(folder / "data", smooth_episodes(rows // length, length, seed=0), {})
    options = ["task=real", f"data_path={folder / 'data'}", f"n_pred_steps={chunk}", *USUAL, *overrides]
    return relative_error(pfp.load(train(folder / "run", *options)), smooth_episodes(8, length, seed=1))


if __name__ == "__main__":
    for chunk in (50, 100):
        for length in (300, 40):
            with tempfile.TemporaryDirectory() as scratch:
                started = time.monotonic()
                error = measure(Path(scratch), chunk, length, sys.argv[1:])
            print(f"{chunk} steps, episodes of {length}: error {error:.3f} in {time.monotonic() - started:.0f} s")
