"""How soon the commands answer `--help` and a mistyped key.

python benchmarks/start_up.py
"""

import subprocess
import sys
import time

from timing import publish, spread

from pfp.cli.main import COMMANDS

ROUNDS = 5


def seconds_for(*arguments):
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pfp", *arguments], capture_output=True)
        times.append(time.perf_counter() - started)
    return times


if __name__ == "__main__":
    mistyped = {command: seconds_for(command, "mistyped=1") for command in COMMANDS}
    slowest = max(mistyped, key=lambda command: sorted(mistyped[command])[ROUNDS // 2])
    publish(
        "start_up",
        ["Command", "Seconds"],
        ["`pfp --help`", spread(seconds_for("--help"), 2)],
        ["`pfp train --help`", spread(seconds_for("train", "--help"), 2)],
        ["`pfp train` with a mistyped key", spread(mistyped["train"], 2)],
        [f"The slowest command with one, `pfp {slowest}`", spread(mistyped[slowest], 2)],
    )
