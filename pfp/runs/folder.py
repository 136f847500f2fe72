"""A run's folder: its lock, and `run.json`, the record that decides whether a command continues it."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from pfp.core.errors import PfpError
from pfp.core.storage import read_json, remove, write_json, write_text
from pfp.runs import metrics_file
from pfp.runs.drift import changes
from pfp.runs.lineage import Lineage
from pfp.runs.migrations import FORMAT_VERSION, upgraded

RECORD_FILE = "run.json"
BUNDLE_FILES = ("model.json", "model.safetensors")
_LOCK_PATIENCE = 3.0  # s: enough for the ranks of a launcher that was just killed to follow it.


@dataclass
class RunRecord:
    """The contents of `run.json`.

    Attributes:
        durations: [the step at which it was set, total steps] for the first duration and for each extension.
        wandb_id: Identifies the run, in Weights & Biases too.
        lineage: Which process trained which steps.
        inherited: The digests of the episodes that the weights from `load_path` were trained on.
        frozen_sha256: The digest of a frozen backbone's weights.
        choices: The `Choices` of the command that began the run, if they are known.
    """

    config: dict[str, Any]
    data_fingerprint: str
    durations: list[list[int]]
    wandb_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    lineage: Lineage = field(default_factory=list)
    inherited: list[str] = field(default_factory=list)
    frozen_sha256: str | None = None
    choices: dict[str, Any] | None = None
    local_paths: dict[str, str] = field(default_factory=dict)  # By the stand-ins that its bundles hold.
    stateful_callbacks: dict[str, str] = field(default_factory=dict)  # The class of each whose state has been saved.
    has_checkpoint: bool = False
    finished: bool = False
    stopped_at: int | None = None  # The step at which a callback ended training, if that was before `total_steps`.
    selection_metric: float | None = None  # What a sweeper is told.

    @property
    def total_steps(self) -> int:
        return self.durations[-1][1]

    @property
    def final_step(self) -> int:
        return self.stopped_at or self.total_steps

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any], source: Path) -> "RunRecord":
        fields = upgraded("run", stored, source)
        del fields["format_version"]
        try:
            return cls(**fields)
        except TypeError as error:
            raise PfpError(f"{source} is malformed: {error}") from error


def retired_names(step: int) -> dict[str, str]:
    """Say where the final model and score of that step go when the run is extended."""
    return {"final": f"bundles/step-{step}", "rollouts/final": f"rollouts/final-step-{step}"}


def list_checkpoints(folder: Path) -> list[Path]:
    """List a run's checkpoints, oldest first."""
    steps = {path: checkpoint_step(path.name) for path in folder.iterdir()}
    return [path for _, path in sorted((step, path) for path, step in steps.items() if step is not None)]


def checkpoint_step(name: str) -> int | None:
    """Return the step in a checkpoint's file name, or None for any other name."""
    match = re.fullmatch(r"ep\d+-ba(\d+)-rank0\.pt", name)
    return int(match[1]) if match else None


class RunFolder:
    """`<ckpt_dir>/<run_name>/`, which need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._record_file = path / RECORD_FILE

    def read_record(self) -> RunRecord | None:
        """Return the record, or None if no run has started here."""
        if not self._record_file.exists():
            if self.path.is_file() or any(not item.name.startswith(".") for item in self.path.glob("*")):
                raise PfpError(f"{self.path} exists, but has no run.json, so it is no pfp run. Use another run_name.")
            return None
        return RunRecord.from_json(read_json(self._record_file), self._record_file)

    def record_if_run(self) -> RunRecord | None:
        """Return the record, or None for a path that is a bundle or a checkpoint."""
        return self.read_record() if self._record_file.is_file() else None

    def write_record(self, record: RunRecord) -> None:
        write_json(self._record_file, record.to_json())

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def retire_final(self, step: int) -> None:
        """Move the final model and score aside, as they stop being final when a run is extended."""
        for old, new in retired_names(step).items():
            if (self.path / old).exists():
                (self.path / new).parent.mkdir(exist_ok=True)
                remove(self.path / new)  # At most a bundle of the same step.
                (self.path / old).rename(self.path / new)

    def has_taken_a_step(self, record: RunRecord) -> bool:
        metrics = self.path / metrics_file.FILE
        rows = sum(1 for _ in metrics_file.read_rows(metrics, after_a_kill=True)) if metrics.exists() else 0
        return bool(rows or record.has_checkpoint or any(self.path.glob("*.pt")))

    def require_same_experiment(self, record: RunRecord, config: dict[str, Any], fingerprint: str | None) -> None:
        """Refuse to continue the recorded run with other settings or, where it is known, other data."""
        if not self.has_taken_a_step(record):
            return  # Perhaps because of the very setting that is now fixed.
        if differences := changes(record.config, config):
            raise PfpError(
                "\n".join([f"The run in {self.path} was started with other settings:", *differences])
                + "\nRestore them to continue it, or choose a new run_name."
            )
        if fingerprint not in (None, record.data_fingerprint):
            old = record.config["data_path"] or "the task's own data"
            new = config["data_path"] or "the task's own data"
            weights = self.path / ("final" if record.finished else "latest-rank0.pt")
            raise PfpError(
                f"The data of the run in {self.path} was changed, replaced or added to:\n"
                f"  data_path: was {old} (contents {record.data_fingerprint}), is now {new} ({fingerprint})\n"
                "Restore it to continue the run. To go on from its weights with the new data, choose a new run_name "
                f"and pass load_path={weights}."
            )

    @contextmanager
    def locked(self, name_key: str = "run_name") -> Iterator[None]:
        """Be the only process that writes here. The operating system holds the lock, so a kill releases it."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=_LOCK_PATIENCE)
        except Timeout:
            raise PfpError(
                f"Another process is training in {self.path}. Stop it, or choose another {name_key}."
            ) from None
        try:
            yield
        finally:
            lock.release()
