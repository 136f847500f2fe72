"""The time and memory of every command and public function, at a usual size and at ten times that. Linux only.

    python -m benchmarks.speed.ten_times FOLDER                    # every row of ten_times_rows.py
    python -m benchmarks.speed.ten_times FOLDER inspect pfp.load   # the rows of these. The page keeps its other rows

FOLDER keeps the inputs, which are made when a row first needs them, and each program's log. It needs 8 GB.
"""

import argparse
import logging
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from benchmarks.speed.ten_times_rows import EMPTY_CACHE, JOBS, KINDS, ROWS
from benchmarks.timing import PAGE, ROOT, markdown, private_megabytes, table_rows, with_table
from pfp.core.storage import remove, write_text

TABLE = "ten_times"
HEADER = ["What", "Usual size", "Seconds", "MB", "With cameras: seconds", "MB"]
SIZES = (1, 10)
PROGRAMS = {"pfp": ["-m", "pfp"], "call": ["-m", "benchmarks.speed.ten_times_calls"]}
POLL_SECONDS = 0.05


class Failed(Exception):
    pass


@dataclass
class Usage:
    """Of a process with its children."""

    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    megabytes: float = 0.0


class Program:
    """A process whose peak private memory is watched from its start."""

    def __init__(self, words, folder, variables):
        self.log = folder / "logs" / (re.sub(r"\W+", "-", words)[:200] + ".log")
        self.log.parent.mkdir(parents=True, exist_ok=True)
        program, *arguments = shlex.split(words)
        self._usage = Usage()
        self._started = time.perf_counter()
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, *PROGRAMS[program], *arguments],
                cwd=folder,
                env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def _watch(self):
        last = 0.0
        while not (ended := os.wait4(self.process.pid, os.WNOHANG))[0]:
            now = private_megabytes(self.process.pid)
            # A child that is being started shows its parent's memory as its own, for a moment.
            self._usage.megabytes = max(self._usage.megabytes, min(last, now))
            last = now
            time.sleep(POLL_SECONDS)
        _, status, used = ended
        self._usage.cpu_seconds = used.ru_utime + used.ru_stime
        self._usage.wall_seconds = time.perf_counter() - self._started
        self.process.returncode = os.waitstatus_to_exitcode(status)

    def printed(self, pattern):
        """Wait until it has printed a match, and return that."""
        while not (match := re.search(pattern, self.log.read_text())):
            if not self._watcher.is_alive():
                raise Failed(f"It ended too soon. See {self.log}.")
            time.sleep(0.2)
        return match[0]

    def finish(self, exit_code=0):
        self._watcher.join()
        if self.process.returncode != exit_code:
            raise Failed(f"Exit code {self.process.returncode}. {self.log} ends:\n{self.log.read_text()[-800:]}")
        return self._usage


@contextmanager
def hub(kind):
    """Serve the tests' stand-in for the Hub's models or datasets, and yield the variables that lead to it."""
    if kind is None:
        yield {}
        return
    from werkzeug.serving import make_server

    from tests.data.writing.lerobot import test_publishing
    from tests.runs.remote import test_hub

    dataset = SimpleNamespace(private=None, files={}, tags={}, head=None)
    app = test_hub.stand_in({}) if kind == "models" else test_publishing.stand_in(dataset)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.port}", "HF_TOKEN": "testing", "HF_HUB_OFFLINE": "0"}
    finally:
        server.shutdown()


@cache
def run(job, work, kind, size):
    """Do a job anew, after those that make what it lacks. Return its usage, and its server's."""
    folder = work / kind

    def filled(text, size=size):
        return text.format(n=size, kind=kind, **KINDS[kind])

    makers = {filled(path, each): (other, each) for other in JOBS for path in other.makes for each in SIZES}
    for path in map(filled, job.needs):
        if not (folder / path).exists():
            maker, its_size = makers[path]
            run(maker, work, kind, its_size)
    for path in (*job.makes, EMPTY_CACHE):
        remove(folder / filled(path))

    with hub(job.hub) as variables:
        variables |= {"PFP_CACHE": str(folder / filled(job.cache)), "HF_HOME": str(folder / "hub")}
        if job.server is None:
            return Program(filled(job.words), folder, variables).finish(job.exit_code), None
        server = Program(filled(job.server), folder, variables)
        try:
            address = server.printed(r"ws://[\d.]+:\d+")
            usage = Program(f"{filled(job.words)} {address}", folder, variables).finish()
        finally:
            server.process.send_signal(signal.SIGINT)
        return usage, server.finish()


def measure(row, work, kind):
    """Return the cells of its seconds and of its memory."""
    if kind not in row.kinds:
        return ["", ""]
    usages = [run(row.job, work, kind, size)[row.is_of_server] for size in SIZES]
    seconds = ", ".join(f"{usage.cpu_seconds:.1f}" for usage in usages)
    on_the_clock = ", ".join(f"{usage.wall_seconds:.1f}" for usage in usages)
    megabytes = ", ".join(f"{usage.megabytes:.0f}" for usage in usages)
    print(f"{row.title}, {kind}: {seconds} CPU-seconds; {on_the_clock} s on the clock; {megabytes} MB", flush=True)
    return [seconds, megabytes]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="commands or functions. Without any: all")
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_intermixed_args(arguments)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Or a background job's server would ignore it.
    if unknown := set(options.names) - {row.name for row in ROWS}:
        parser.error(f"No row is of {', '.join(sorted(unknown))}.")

    cells = {line[0]: line for line in table_rows(options.page.read_text(), TABLE)}
    failures = []
    for row in ROWS:
        if options.names and row.name not in options.names:
            continue
        try:
            figures = [cell for kind in KINDS for cell in measure(row, options.folder.absolute(), kind)]
        except Failed as error:
            failures.append(row.title)
            print(f"{row.title} failed. {error}", flush=True)
            continue
        cells[row.title] = [row.title, row.size, *figures]
        table = markdown(HEADER, *(cells[row.title] for row in ROWS if row.title in cells))
        write_text(options.page, with_table(options.page.read_text(), TABLE, table))
    if failures:
        sys.exit(f"Not measured: {', '.join(failures)}")


if __name__ == "__main__":
    main()
