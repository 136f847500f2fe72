"""`metrics.jsonl`: one row a step, with no gap or duplicate however often the run is resumed."""

import json
import math
import os
import time
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO

from composer.core import State
from composer.loggers import Logger, LoggerDestination
from composer.utils import dist

from pfp.runs.metrics_file import FILE, FORMAT_VERSION, Row, merge_into_row
from pfp.training.loggers import curves

_COMPOSER_BOOKKEEPING = ("time/batch", "time/sample", "time/epoch", "trainer/")
_SECONDS_BETWEEN_DRAWINGS = 60
_PLACE_IN_THE_RUN = ("step", "epoch", "format_version")
_EVALUATION = ("metrics/", "rollout/", "final/", "grid/")


class MetricsLog(LoggerDestination):
    """Row n holds what was logged from the start of batch n to the start of the next, evaluations included.

    The open row is part of a checkpoint. Later rows are dropped on resume, because their steps are run again.
    Rows without an evaluation are kept every `interval` steps. Each kept row also goes to `listener`.
    """

    def __init__(self, folder: Path, interval: int, listener: Callable[[Row], None] | None = None) -> None:
        self._path = folder / FILE
        self._interval = interval
        self._listener = listener
        self._file: BinaryIO | None = None
        self._row: Row = {}
        self._already_passed_on: Row = {}
        self._next_drawing = time.monotonic() + _SECONDS_BETWEEN_DRAWINGS

    def state_dict(self) -> dict[str, Any]:
        if self._file is not None:
            os.fsync(self._file.fileno())  # The rows before a checkpoint must last as long as it does.
        return {"row": dict(self._row)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._row = dict(state["row"])

    def after_load(self, state: State, logger: Logger) -> None:
        if dist.get_global_rank() != 0:
            return
        step = int(state.timestamp.batch)
        kept_bytes = 0
        self._path.touch()
        with self._path.open("rb") as file:
            for line in file:
                try:
                    row = json.loads(line)
                except ValueError:  # A kill cut it off.
                    break
                if row["step"] == step:  # It may hold the final scores of a run that is now being extended.
                    row.pop("format_version")
                    self._row = {**row, **self._row}
                    self._already_passed_on = row
                if row["step"] >= step:
                    break
                kept_bytes += len(line)
        os.truncate(self._path, kept_bytes)
        self._file = self._path.open("ab", buffering=0)

    def log_metrics(self, metrics: dict[str, Any], step: int | None = None) -> None:
        for name, value in metrics.items():
            # A user's callback may log text or arrays, for loggers that take those.
            is_number = isinstance(value, Real) or (hasattr(value, "shape") and math.prod(value.shape) == 1)
            if is_number and not name.startswith(_COMPOSER_BOOKKEEPING) and name not in _PLACE_IN_THE_RUN:
                number = float(value.item() if hasattr(value, "item") else value)
                self._row[name] = number if math.isfinite(number) else None

    def merge(self, step: int, metrics: Row) -> None:
        """Add to the row of a step that may be long past."""
        if self._row.get("step") == step:
            self._row.update(metrics)
            return
        assert self._file is not None
        if merge_into_row(self._path, step, metrics):
            self._file.close()
            self._file = self._path.open("ab", buffering=0)
            if self._listener is not None:
                self._listener({"step": step, **metrics})

    def batch_start(self, state: State, logger: Logger) -> None:
        self._write_row()
        if time.monotonic() > self._next_drawing:
            self._draw(logger)

    def batch_end(self, state: State, logger: Logger) -> None:
        place = {"step": int(state.timestamp.batch), "epoch": int(state.timestamp.epoch)}
        self._row = {**place, **self._row, "time/train_seconds": state.timestamp.total_wct.total_seconds()}

    def finish(self, logger: Logger) -> None:
        """Write the open row and the curves."""
        self._write_row()
        self._draw(logger)

    def close(self, state: State, logger: Logger) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _write_row(self) -> None:
        row = self._row
        self._row = {}
        if self._file is None or "step" not in row:
            return
        if row["step"] % self._interval == 0 or any(name.startswith(_EVALUATION) for name in row):
            line = json.dumps({**row, "format_version": FORMAT_VERSION}).encode() + b"\n"
            if self._file.write(line) != len(line):
                raise OSError(f"No room to write {self._path}")
            if self._listener is not None and row != self._already_passed_on:
                self._listener(row)

    def _draw(self, logger: Logger) -> None:
        started = time.monotonic()
        if self._file is not None:
            curves.draw_curves(self._path, self._path.with_name("curves.png"))
            logger.upload_file("curves", self._path.with_name("curves.png"))
        # The file grows, so drawing is held to about 1% of the run's time.
        self._next_drawing = time.monotonic() + max(_SECONDS_BETWEEN_DRAWINGS, 100 * (time.monotonic() - started))
