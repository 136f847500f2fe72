"""`pfp benchmark`."""

import logging
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from filelock import FileLock, Timeout
from tabulate import tabulate

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed, compose
from pfp.cli.config.text import quoted
from pfp.core.errors import PfpError, require_count
from pfp.core.processes import usable_cores
from pfp.core.storage import read_json, write_json, write_text
from pfp.core.tables import format_table
from pfp.reporting.suite import Suite, TaskScore, header_of, rows_of

log = logging.getLogger(__name__)

_RECORD_FILE = "benchmark.json"
_KEYS_OF_A_RUN = ("seed", "run_name", "ckpt_dir", "data_path")


@dataclass
class BenchmarkSettings:
    plugins: list[str]
    suite: Suite
    out: str
    train: list[str]
    tasks: Any
    seeds: list[int]
    jobs: int


@dataclass(frozen=True)
class _Run:
    task: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.task}-seed-{self.seed}"


def main() -> None:
    run_command("benchmark", _benchmark)


def _benchmark(composed: Composed) -> None:
    settings = composed.settings(BenchmarkSettings)
    require_count("jobs", settings.jobs)
    require_count("The number of seeds", len(settings.seeds))
    for seed in settings.seeds:
        require_count("Each of seeds", seed, minimum=0)
    runs = [
        _Run(task, seed) for task in settings.suite.chosen(settings.tasks) for seed in dict.fromkeys(settings.seeds)
    ]
    config_dir = composed.choices.config_dir
    overrides = _overrides_of(settings, config_dir)

    out = Path(settings.out).expanduser().absolute()
    if out.is_file() or (not (out / _RECORD_FILE).exists() and any(out.glob("*"))):
        raise PfpError(f"out={out} is a file or holds other files. Name a new folder.")
    benchmark = _Benchmark(out, settings.suite, overrides, config_dir)
    earlier_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with FileLock(out / ".lock", timeout=0):
            try:
                benchmark.train([run for run in runs if not benchmark.results_file(run).exists()], settings.jobs)
            finally:
                benchmark.write_table(runs)
    except Timeout:
        raise PfpError(f"Another `pfp benchmark` is running in {out}.") from None
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)


def _overrides_of(settings: BenchmarkSettings, config_dir: str | None) -> list[str]:
    """Join the protocol and the method, which may not change the protocol."""
    suite = settings.suite
    fixed = {suite.task_key, *_KEYS_OF_A_RUN, *(word.partition("=")[0] for word in suite.overrides)}
    for word in settings.train:
        if (key := word.partition("=")[0].lstrip("+~")) in fixed:
            raise PfpError(f"train may not set {key}, which the suite settles.")
    plugins = [f"plugins=[{','.join(settings.plugins)}]"] if settings.plugins else []
    overrides = [*plugins, *settings.train, *suite.overrides]
    compose("train", overrides, config_dir)  # For a mistyped key's refusal, before the folder is tied to it.
    return overrides


def _another_benchmark(folder: Path, stored: list[str], suite: Suite) -> PfpError:
    """`stored` is what `_overrides_of` gave when the folder was begun."""
    n_method_keys = len(stored) - len(suite.overrides)
    if n_method_keys < 0 or stored[n_method_keys:] != suite.overrides:
        return PfpError(f"{folder} holds runs of another suite: {shlex.join(stored)}. Name that, or a new folder.")
    method = stored[:n_method_keys]
    plugins = [method.pop(0)] if method and method[0].startswith("plugins=") else []
    keys = shlex.join([*plugins, f"train=[{','.join(map(quoted, method))}]"])
    return PfpError(f"{folder} holds runs of another method. Name a new folder, or continue that one with: {keys}")


class _Benchmark:
    """The folder of one method on one suite. Each run is a `pfp train`, which continues by itself."""

    def __init__(self, folder: Path, suite: Suite, overrides: list[str], config_dir: str | None) -> None:
        self._folder = folder
        self._suite = suite
        self._overrides = overrides
        self._flags = ["--config-dir", config_dir] if config_dir else []
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        file = folder / _RECORD_FILE
        self._record = read_json(file) if file.exists() else {}
        has_trained = any(folder.glob("*/run.json"))
        if has_trained and self._record["overrides"] != overrides:
            raise _another_benchmark(folder, self._record["overrides"], suite)
        if not has_trained:
            self._record = {"format_version": 1, "overrides": overrides, "cpu_seconds": {}}
            write_json(file, self._record)

    def results_file(self, run: _Run) -> Path:
        return self._folder / run.name / "rollouts/final/results.json"

    def train(self, runs: Sequence[_Run], jobs: int) -> None:
        """After a failure or a stop, the runs that are under way are asked to save and end."""
        waiting = list(runs)
        running: dict[int, tuple[_Run, subprocess.Popen[bytes]]] = {}
        try:
            while waiting or running:
                while waiting and len(running) < jobs:
                    run = waiting.pop(0)
                    process = self._start(run, threads=max(1, usable_cores() // jobs))
                    running[process.pid] = (run, process)
                run, exit_code = self._wait_for_one(running)
                if exit_code:
                    last_lines = self._log_file(run).read_text(errors="replace").strip().splitlines()[-3:]
                    raise PfpError("\n".join([f"{run.name} failed. {self._log_file(run)} ends:", *last_lines]))
                score = self._score_of([run])
                log.info(
                    "%s: %d of %d. %d runs are left.",
                    run.name,
                    score.successes,
                    score.episodes,
                    len(waiting) + len(running),
                )
        finally:
            for _, process in running.values():
                os.kill(process.pid, signal.SIGTERM)
            while running:
                self._wait_for_one(running)

    def _log_file(self, run: _Run) -> Path:
        return self._folder / "logs" / f"{run.name}.log"

    def _start(self, run: _Run, threads: int) -> "subprocess.Popen[bytes]":
        self._record["cpu_seconds"].setdefault(run.name, []).append(None)  # It stays so if this process is killed.
        write_json(self._folder / _RECORD_FILE, self._record)
        keys = [
            f"{self._suite.task_key}={run.task}",
            f"seed={run.seed}",
            f"run_name={run.name}",
            f"ckpt_dir={self._folder}",
        ]
        with self._log_file(run).open("ab") as output:
            return subprocess.Popen(
                [sys.executable, "-m", "pfp", "train", *self._flags, *self._overrides, *keys],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={"OMP_NUM_THREADS": str(threads), **os.environ},
            )

    def _wait_for_one(self, running: "dict[int, tuple[_Run, subprocess.Popen[bytes]]]") -> tuple[_Run, int]:
        """Note the processor time of the next run that ends, with that of its workers, and return its exit code."""
        pid = 0
        while pid not in running:
            pid, status, usage = os.wait4(-1, 0)
        run, process = running.pop(pid)
        process.returncode = os.waitstatus_to_exitcode(status)
        self._record["cpu_seconds"][run.name][-1] = round(usage.ru_utime + usage.ru_stime, 1)
        write_json(self._folder / _RECORD_FILE, self._record)
        return run, process.returncode

    def _score_of(self, runs: Sequence[_Run]) -> TaskScore:
        episodes = [episode for run in runs for episode in read_json(self.results_file(run))["episodes"]]
        attempts = [self._record["cpu_seconds"].get(run.name, [None]) for run in runs]
        seconds = [sum(each) for each in attempts if None not in each]
        return TaskScore(
            sum(episode["success"] for episode in episodes), len(episodes), fmean(seconds) if seconds else None
        )

    def write_table(self, runs: Sequence[_Run]) -> None:
        finished = [run for run in runs if self.results_file(run).exists()]
        tasks = dict.fromkeys(run.task for run in finished)
        if not tasks:
            return
        scores = {task: self._score_of([run for run in finished if run.task == task]) for task in tasks}
        header = header_of(self._suite)
        rows = rows_of(self._suite, scores)
        caption = (
            f"`pfp train {' '.join(self._overrides)}`, by its last checkpoint. The minutes include collecting and "
            f"scoring. {self._suite.published_by}: {self._suite.published_note}"
        )
        write_text(
            self._folder / "table.md", f"{tabulate(rows, header, 'github', disable_numparse=True)}\n\n{caption}\n"
        )
        log.info("\n%s\n\n%s\nWrote %s", format_table(header, rows), caption, self._folder / "table.md")
