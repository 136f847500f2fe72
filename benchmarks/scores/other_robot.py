"""Do weights from another arm help? `python -m benchmarks.scores.other_robot` prints held-out errors.

A planar arm moves its tip to a goal by damped least squares. A policy sees the joints and the goal.
"""

import logging
import tempfile
from pathlib import Path

import numpy as np

import pfp
from pfp.data.writing.writer import write_zarr
from pfp.runs import metrics_file

STEPS_IN_EPISODE = 30
SOURCE_STEPS = 1500
STEPS = 300
SEEDS = (0, 1, 2)
SHARED = ["task=real", "device=cpu", "dataloader.batch_size=64", "dataset.action_offset=0", "validation.interval=1dur"]
WINDOW = ["obs_keys=[state,target]", "n_obs_steps=1", "n_pred_steps=8"]


def episode(generator, joints):
    angles = generator.uniform(0, 2.4 / joints, joints)
    target = generator.uniform([0.2, 0.2], [0.65, 0.65])
    path = [angles]
    for _ in range(STEPS_IN_EPISODE):
        headings = np.cumsum(path[-1])
        links = np.stack([np.cos(headings), np.sin(headings)]) / joints
        jacobian = np.cumsum(np.stack([-links[1], links[0]])[:, ::-1], axis=1)[:, ::-1]
        pull = np.linalg.solve(jacobian @ jacobian.T + 0.02 * np.eye(2), target - links.sum(axis=1))
        path.append(path[-1] + 0.1 * jacobian.T @ pull)
    columns = {"state": path[:-1], "target": [target] * STEPS_IN_EPISODE, "action": path[1:]}
    return {key: np.array(values, np.float32) for key, values in columns.items()}


def record(folder, joints, count, seed):
    """Every dataset of one arm has the same 50 held-out episodes."""
    for part, size, generator in [("train", count, [1, seed]), ("valid", 50, [2])]:
        draws = np.random.default_rng([joints, *generator])
        write_zarr(folder / part, [episode(draws, joints) for _ in range(size)], {})
    return f"data_path={folder}"


def error_of(folder, name, *words):
    run = pfp.train([*SHARED, *WINDOW, f"ckpt_dir={folder}", f"run_name={name}", *words])
    key = "metrics/valid/action_mse_other"
    return [row[key] for row in metrics_file.read_rows(run / metrics_file.FILE) if key in row][-1] ** 0.5


def main(folder):
    error_of(folder, "source", record(folder / "five", 5, 200, 0), f"max_duration={SOURCE_STEPS}ba")
    tuning = [f"load_path={folder}/source", "reinitialize=[actions,state]"]
    for seed in SEEDS:
        words = [record(folder / f"six{seed}", 6, 20, seed), f"max_duration={STEPS}ba", f"seed={seed}"]
        scratch = error_of(folder, f"scratch{seed}", *words)
        tuned = error_of(folder, f"tuned{seed}", *words, *tuning)
        print(f"seed {seed}: RMS error {scratch:.4f} rad from scratch, {tuned:.4f} fine-tuned", flush=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch_folder:
        main(Path(scratch_folder))
