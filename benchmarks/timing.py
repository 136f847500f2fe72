"""What the benchmarks share: timing pfp's real training steps, watching memory, and writing on the results page."""

import os
import re
import resource
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

from pfp.core.storage import read_json, write_text

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/results.md"


def use_one_core():
    """Pin this process, and those that it starts, to one core. Linux only."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"


def children_cpu_seconds():
    """Return the CPU time that all finished child processes have used."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_training(overrides, steps, rounds, between=lambda: None, clock=time.perf_counter):
    """Time a real run. Return the seconds of each round of `steps` steps, and the model's parameter count.

    One more round comes first, and is not counted. `between` is called after each round, off the clock.
    """
    import pfp.models.composer_import  # It must come before Composer.
    from pfp.training.callbacks.step import FiniteLoss

    check_loss = FiniteLoss.batch_end
    seconds = []
    sizes = []
    started = clock()

    def batch_end(callback, state, logger):
        nonlocal started
        check_loss(callback, state, logger)
        if int(state.timestamp.batch) % steps == 0:
            seconds.append(clock() - started)
            sizes.append(sum(parameter.numel() for parameter in state.model.parameters()))
            between()
            started = clock()

    only_steps = ["rollout.episodes=0", "dataset.train_fraction=1", "save_interval=1dur", "device=cpu"]
    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(FiniteLoss, "batch_end", batch_end):
        place = [f"ckpt_dir={scratch}", "run_name=run"]
        pfp.train([*place, *overrides, *only_steps, f"max_duration={steps * (rounds + 1)}ba"])
    return seconds[1:], sizes[0]


def evaluated(run, out, episodes, overrides=()):
    """Return the results in `out`, after playing the episodes in this process if there are none yet."""
    import pfp

    if not (out / "results.json").exists():
        playing = [f"rollout.episodes={episodes}", "rollout.in_process=true", "rollout.num_envs=1", "rollout.videos=0"]
        pfp.evaluate(run, [*playing, *overrides, f"out={out}"])
    return read_json(out / "results.json")


def private_megabytes(pid):
    """Add up the anonymous memory of a process and its descendants. The cache's pages are the kernel's, and shared."""
    with suppress(OSError, IndexError):  # It may have just ended.
        status = Path(f"/proc/{pid}/status").read_text()
        kilobytes = int(status.partition("RssAnon:")[2].split()[0])
        children = []
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            children += file.read_text().split()
        return kilobytes / 1000 + sum(map(private_megabytes, children))
    return 0.0


def spread(samples, digits=1):
    """Format the median and the range."""
    return f"{statistics.median(samples):.{digits}f} ({min(samples):.{digits}f} to {max(samples):.{digits}f})"


def ratios(measured, baselines):
    """Format the spread of each round's measurement over its baseline."""
    return spread([figure / baseline for figure, baseline in zip(measured, baselines, strict=True)], digits=2)


def markdown(header, *rows):
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in (header, ["---"] * len(header), *rows))


def with_table(page, name, table):
    """Return the text `page` with `table` after the line `<!-- table NAME -->`."""
    changed, count = re.subn(rf"(<!-- table {name} -->\n)(?:\|.*\n)*", lambda match: match[1] + table, page)
    if count != 1:
        raise ValueError(f"The page needs one line <!-- table {name} -->.")
    return changed


def table_rows(page, name):
    """Return the cells of each row below the header of the table that `with_table` wrote."""
    lines = re.search(rf"<!-- table {name} -->\n((?:\|.*\n)*)", page)[1].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def publish(name, header, *rows):
    """Print a table, and write it on the results page."""
    table = markdown(header, *rows)
    print(table, flush=True)
    write_text(PAGE, with_table(PAGE.read_text(), name, table))
