"""Taking turns with LeRobot, which runs in a process and an environment of its own."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import torch

from benchmarks.speed.precisions import speed_rows
from benchmarks.timing import ROOT

PYTHON = ROOT / ".venv-lerobot/bin/python"


@contextmanager
def lerobot(*arguments):
    """Yields a function that sends LeRobot's process a line, and returns its next answer. It waits in between."""
    command = [PYTHON, ROOT / "benchmarks/speed/lerobot_side.py", *map(str, arguments)]
    variables = {"PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **variables}, **pipes) as process:

        def ask(request=""):
            print(request, file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith("answer "):
                    return json.loads(line.removeprefix("answer "))
            sys.exit("LeRobot's process failed; see above.")

        yield ask


def add_turn_options(parser):
    parser.add_argument("--rounds", type=int, default=5, help="of one step each, after one that is not counted")
    parser.add_argument("--threads", type=int, default=1, help="of each trainer")
    parser.add_argument("--workers", type=int, default=1, help="that decode for LeRobot, on other cores. pfp has none")
    on_a_busy_machine = "count each trainer's processor time, without those workers', for a machine that is busy"
    parser.add_argument("--cpu-seconds", action="store_true", help=on_a_busy_machine)


def beside_lerobot_train(dataset, keys, settings, batch_size, turns, with_bf16=True):
    """Return the rows of `pfp train` with `keys`, beside `lerobot-train` with these `settings` of its policy."""
    os.environ["OMP_NUM_THREADS"] = str(turns.threads)
    torch.set_num_threads(turns.threads)
    clock = time.process_time if turns.cpu_seconds else time.perf_counter
    options = [f"--batch_size={batch_size}", f"--num_workers={turns.workers}"]
    options += [f"--policy.{setting}" for setting in settings]
    with lerobot("train", dataset, *options) as ask:

        def take_steps(steps, bf16):
            return ask(json.dumps([steps, bf16, clock.__name__]))

        lerobot_size = take_steps(1, False)["parameters"]  # Its start-up is over before pfp's clock runs.
        keys = ["task=real", f"data_path={dataset}", *keys]
        rows, size = speed_rows(
            keys, batch_size, 1, turns.rounds, lambda *request: take_steps(*request)["seconds"], clock, with_bf16
        )
    if size != lerobot_size:
        sys.exit(f"The networks differ: pfp's has {size:,} parameters, and LeRobot's {lerobot_size:,}.")
    return rows
