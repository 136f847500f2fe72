"""Kills a real `composer` run again and again, and checks that it ends exactly as an unbroken one does.

python -m benchmarks.faults.kill_and_resume [--kills 20] [--ranks 2] [key=value ...]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import torch

ROOT = Path(__file__).resolve().parents[2]
SMALL_LIFT_RUN = [
    "task.demos=10",
    "max_duration=1500ba",
    "save_interval=23ba",
    "dataloader.batch_size=16",
    "rollout.episodes=2",
    "rollout.final_episodes=2",
    "rollout.max_steps=30",
    "rollout.num_envs=1",
    "rollout.videos=0",
]
WAYS = ("all in mid-save", "launcher", "all", "one rank", "all in mid-save", "SIGTERM", "all at start-up")


class Launch:
    """One `composer` command, in a session of its own so that all that it starts can be found."""

    def __init__(self, folder: Path, ranks: int, overrides: Sequence[str]) -> None:
        self.log = folder.with_name(f"{folder.name}.log")
        command = [Path(sys.executable).with_name("composer"), "-n", str(ranks), ROOT / "train/train.py", *overrides]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, f"ckpt_dir={folder.parent}", f"run_name={folder.name}"],
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait_for(self, condition: Callable[[], bool], pause: float = 0.01) -> None:
        deadline = time.monotonic() + 600
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill_all()
                raise RuntimeError(f"The run ended or stalled before it could be killed:\n{self.log.read_text()}")
            time.sleep(pause)

    def finish(self) -> None:
        if self.process.wait() != 0:
            raise RuntimeError(f"The run failed:\n{self.log.read_text()}")
        self.require_nothing_left()

    def kill_all(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def survivors(self) -> list[int]:
        pids = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    pids.append(process.pid)
        return pids

    def require_nothing_left(self) -> None:
        self.process.wait()
        deadline = time.monotonic() + 30
        while left := self.survivors():
            if time.monotonic() > deadline:
                self.kill_all()
                raise RuntimeError(f"Processes {left} outlived their run.")
            time.sleep(0.05)


def kill(launch: Launch, folder: Path, way: str, generator: random.Random, most_steps: int) -> str:
    """Kill the launch in one of the `WAYS`, and return the way as it turned out: a save may finish first."""
    metrics = folder / "metrics.jsonl"
    partial = folder / ".checkpoint.partial"

    def rows() -> int:
        return metrics.read_bytes().count(b"\n")

    if way == "all at start-up":
        time.sleep(generator.uniform(0, 10))
    else:
        launch.wait_for(lambda: "Training:" in launch.log.read_text())
        target = rows() + generator.randint(1, most_steps)
        launch.wait_for(lambda: rows() >= target)
    if way == "all in mid-save":
        earlier = time.time_ns()

        def is_saving() -> bool:
            with suppress(FileNotFoundError):
                return partial.stat().st_mtime_ns > earlier
            return False

        launch.wait_for(is_saving, pause=0)
    if way == "launcher":
        launch.process.kill()
    elif way == "one rank":
        generator.choice(psutil.Process(launch.process.pid).children()).kill()
    elif way == "SIGTERM":
        launch.process.terminate()
    else:
        launch.kill_all()
    launch.require_nothing_left()
    return "all just after a save" if way == "all in mid-save" and not partial.exists() else way


def outcome(folder: Path) -> tuple[dict[str, torch.Tensor], list[dict]]:
    """The last raw and averaged weights, and the metrics without their timings."""
    state = torch.load(folder / "latest-rank0.pt", weights_only=False)["state"]  # This script's own run.
    averaged = dict(state["algorithms"])["WarmupEMA"]["parameters"]
    weights = {**state["model"], **{f"ema/{name}": tensor for name, tensor in averaged.items()}}
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return weights, [{key: value for key, value in row.items() if not key.startswith("time/")} for row in rows]


def compare(root: Path, kills: int, ranks: int, overrides: Sequence[str], seed: int = 0) -> dict[str, object]:
    Launch(root / "unbroken", ranks, overrides).finish()
    weights, rows = outcome(root / "unbroken")
    generator = random.Random(seed)
    ways = Counter[str]()
    for number in range(kills):
        launch = Launch(root / "killed", ranks, overrides)
        way = kill(launch, root / "killed", WAYS[number % len(WAYS)], generator, len(rows) // (kills + 1))
        ways[way] += 1
        print(f"kill {number + 1}: {way}", flush=True)
    Launch(root / "killed", ranks, overrides).finish()
    killed_weights, killed_rows = outcome(root / "killed")
    return {
        "kills": dict(ways),
        "steps": len(rows),
        "weights_equal": all(torch.equal(tensor, killed_weights[name]) for name, tensor in weights.items()),
        "metrics_equal": rows == killed_rows,
        "steps_complete": [row["step"] for row in killed_rows] == list(range(1, len(rows) + 1)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*", help="added to those of a small Lift run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        overrides = [*SMALL_LIFT_RUN, *arguments.overrides]
        result = compare(Path(root), arguments.kills, arguments.ranks, overrides, arguments.seed)
    print(json.dumps(result, indent=2))
    sys.exit(0 if all(result.values()) else 1)


if __name__ == "__main__":
    main()
