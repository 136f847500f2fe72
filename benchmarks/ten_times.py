"""Each command's time and memory at a usual size and at ten times that, on one core.

python benchmarks/ten_times.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from long_chunks import smooth_episodes
from timing import peak_memory, publish, use_one_core

from pfp.data.writing.writer import write_zarr

TRAIN = "train task=real max_duration=20ba"
PLAY = "rollout.max_steps=20 rollout.videos=0 rollout.num_envs=2"
# What is run, and what grows. {n} is 1 or 10.
COMMANDS = [
    (
        f"{TRAIN} data_path=short{{n}} run_name=short{{n}}",
        "`train`, 20 steps, first start",
        "80,000 rows in 200 episodes",
    ),
    (f"{TRAIN} data_path=long{{n}} run_name=long{{n}}", "`train`, 20 steps, first start", "4 episodes of 20,000 steps"),
    ("inspect data_path=short{n}", "`inspect`", "80,000 rows in 200 episodes"),
    ("inspect data_path=long{n}", "`inspect`", "4 episodes of 20,000 steps"),
    ("convert data_path=short{n} out=copy{n}.hdf5", "`convert`", "80,000 rows in 200 episodes"),
    ("eval run_name=long{n} data_path=long{n} model.steps=1", "`eval data_path=`", "4 episodes of 20,000 steps"),
    ("export run_name=short{n} out=policy{n}.onnx", "`export`", "A model of 80,000 rows"),
    ("cache list", "`cache list`", "Those datasets' entries"),
    ("collect task=point_maze obs_mode=state episodes={n}0 out=maze{n}.zarr", "`collect`", "10 maze episodes"),
    ("check data_path=maze{n}.zarr obs_mode=state episodes={n}0", "`check`", "10 maze episodes"),
    (f"eval run_name=maze0 rollout.episodes={{n}}0 {PLAY} out=a{{n}}", "`eval`", "10 maze episodes"),
    ("compare a=a{n} b=a{n} videos=0 out=page{n}.html", "`compare`", "10 maze episodes"),
    ("report runs=copies{n}/*", "`report`", "3 runs"),
]


def run(words, folder):
    """Run a command of pfp, and return its seconds and its peak private memory in MB."""
    variables = {**os.environ, "PFP_CACHE": str(folder / "cache")}
    with peak_memory() as peak:
        before = peak[0]
        started = time.perf_counter()
        command = [sys.executable, "-m", "pfp", *words.split()]
        subprocess.run(command, cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
    return f"{seconds:.1f}", f"{max(0, peak[0] - before):.0f}"


def prepare(folder):
    for times in (1, 10):
        write_zarr(folder / f"short{times}", smooth_episodes(200 * times, 400, seed=0), {})
        write_zarr(folder / f"long{times}", smooth_episodes(4, 20_000 * times, seed=0), {})
    maze = "task=point_maze task.demos=5 obs_mode=state backbone=state max_duration=2ba rollout.episodes=0"
    run(f"train {maze} run_name=maze0", folder)
    for times in (1, 10):
        seeds = ",".join(map(str, range(3 * times)))
        run(f"train -m {maze} seed={seeds} ckpt_dir=copies{times}", folder)


if __name__ == "__main__":
    use_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        rows = []
        for words, name, size in COMMANDS:
            usual_seconds, usual_memory = run(words.format(n=1), Path(scratch))
            tenfold_seconds, tenfold_memory = run(words.format(n=10), Path(scratch))
            rows.append([name, size, f"{usual_seconds}, {tenfold_seconds}", f"{usual_memory}, {tenfold_memory}"])
            print(rows[-1], flush=True)
    publish("ten_times", ["Command", "Usual size", "Seconds at 1 and 10 times", "Private MB at 1 and 10 times"], *rows)
