"""What the benchmarks share: timing pfp's real training steps, watching memory, and writing on the results page."""

import os
import re
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

from pfp.core.storage import write_text

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/results.md"


def use_one_core():
    """For this process and those that it starts. Linux only."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"


def time_training(overrides, steps, rounds, between=lambda: None):
    """Seconds for each round of `steps` steps of a real run, and its parameter count. `between` follows each round.

    One more round comes first, and is not counted.
    """
    from pfp.testing import runs
    from pfp.training.callbacks.step import FiniteLoss

    check, seconds, started, sizes = FiniteLoss.batch_end, [], [time.perf_counter()], []

    def batch_end(callback, state, logger):
        check(callback, state, logger)
        if int(state.timestamp.batch) % steps == 0:
            seconds.append(time.perf_counter() - started[0])
            sizes.append(sum(own.numel() for own in state.model.parameters()))
            between()
            started[0] = time.perf_counter()

    only_steps = ["rollout.episodes=0", "dataset.train_fraction=1", "save_interval=1dur"]
    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(FiniteLoss, "batch_end", batch_end):
        runs.TINY.clear()
        runs.train(Path(scratch, "run"), *overrides, *only_steps, f"max_duration={steps * (rounds + 1)}ba")
    return seconds[1:], sizes[0]


def private_megabytes(pid):
    """Anonymous memory of a process and its descendants. The cache's pages are the kernel's, and shared."""
    with suppress(OSError, IndexError):  # It may have just ended.
        own = int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0]) / 1000
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
        return own + sum(map(private_megabytes, children))
    return 0.0


@contextmanager
def peak_memory():
    """Yields [the most private memory in this block]."""
    peak, done = [private_megabytes("self")], threading.Event()

    def watch():
        while not done.wait(0.1):
            peak[0] = max(peak[0], private_megabytes("self"))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def spread(values, digits=1):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def ratios(ours, theirs):
    return spread([own / other for own, other in zip(ours, theirs, strict=True)], 2)


def markdown(header, *rows):
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in (header, ["---"] * len(header), *rows))


def with_table(page, name, table):
    """`page` with `table` after the line `<!-- table NAME -->`."""
    changed, count = re.subn(rf"(<!-- table {name} -->\n)(?:\|.*\n)*", lambda match: match[1] + table, page)
    if count != 1:
        raise ValueError(f"The page needs one line <!-- table {name} -->.")
    return changed


def publish(name, header, *rows):
    print(table := markdown(header, *rows), flush=True)
    write_text(PAGE, with_table(PAGE.read_text(), name, table))
