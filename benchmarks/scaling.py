"""Time a step and private memory, with ten times the data and with ten times the rollout episodes. On one core.

python benchmarks/scaling.py [pusht_cchi_v7_replay.zarr]
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from timing import peak_memory, publish, spread, time_training, use_one_core

import pfp
from pfp.core.registry import build
from pfp.data.writing.writer import write_zarr
from pfp.evaluation.settings import RolloutSettings

STEPS = 100
ROUNDS = 7
EPISODES = 32


def copies_of_the_demonstrations(path, copies):
    from pfp.testing import runs

    episodes = pfp.open_episodes(build("task", runs.settings().task).data_path(["pcd_xyz"]))
    numbers = list(range(len(episodes))) * copies
    copied = ({key: episodes.read(key, number) for key in episodes.columns} for number in numbers)
    write_zarr(path, copied, episodes.metadata)
    return int(episodes.lengths.sum()) * copies


def train(path, copies):
    steps = copies_of_the_demonstrations(path, copies)
    with peak_memory() as peak:
        rounds, _ = time_training([f"data_path={path}"], STEPS, ROUNDS)
    milliseconds = [1000 * seconds / STEPS for seconds in rounds]
    return f"Training `lift_flow` on {steps:,} steps", spread(milliseconds), f"{peak[0]:.0f}"


def evaluate(folder, times):
    from pfp.evaluation.rollouts import roll_out
    from pfp.testing import runs

    model = runs.prepared(["+experiment=pusht_flow", *(f"data_path={path}" for path in sys.argv[1:])])[0]
    task = build("task", model.description["task"])
    settings = RolloutSettings(episodes=EPISODES * times, videos=0)
    with peak_memory() as peak:
        started = time.perf_counter()
        steps = sum(record.steps for record in roll_out(model, task, settings, folder))
        milliseconds = 1000 * (time.perf_counter() - started) / steps
    return f"{settings.episodes} Push-T episodes, with their workers", f"{milliseconds:.2f}", f"{peak[0]:.0f}"


def in_a_fresh_process(function, times):
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, Path(scratch, "data.zarr"), times).result()


if __name__ == "__main__":
    use_one_core()
    rows = [in_a_fresh_process(function, times) for function in (train, evaluate) for times in (1, 10)]
    publish("scaling", ["Work", "Milliseconds a step", "Peak private memory, MB"], *rows)
