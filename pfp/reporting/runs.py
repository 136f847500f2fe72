"""Reading what runs and evaluations have left on disk."""

import glob
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError
from pfp.core.local_paths import without_folders
from pfp.core.registry import find, names
from pfp.evaluation.summary import RESULTS_FILE, read_results
from pfp.runs import metrics_file
from pfp.runs.drift import HARMLESS, flatten, is_under
from pfp.runs.folder import RunFolder, RunRecord


def expand(setting: str, given: Any) -> list[Path]:
    """A path, a pattern or a list of those. A name that exists is never read as a pattern."""
    paths: dict[Path, Path] = {}
    for text in map(str, given if isinstance(given, list) else [given]):
        path = Path(text).expanduser()
        if not (found := [path] if text and path.exists() else sorted(map(Path, glob.glob(str(path)) if text else []))):  # noqa: PTH207
            raise PfpError(f"{setting}={text} matches nothing.{' Several go in [brackets].' * (',' in text)}")
        # A pattern also meets the logs that lie beside runs.
        paths.update({own.resolve(): own for own in found if own == path or own.is_dir() or own.suffix == ".json"})
    if not paths:
        raise PfpError(f"{setting} names no folder.")
    return list(paths.values())


def usual_metric(task: dict[str, Any]) -> str:
    """The one that chooses `best/`. Of a plug-in that is not loaded it is unknown, and the score stands in."""
    return getattr(find("task", task["name"]), "metric", "score") if task["name"] in names("task") else "score"


@dataclass
class Run:
    path: Path
    record: RunRecord

    @classmethod
    def open(cls, path: Path) -> "Run | None":
        record = RunFolder(path).record_if_run()
        return cls(path, record) if record else None

    @property
    def experiment(self) -> dict[str, Any]:
        """What it shares with the runs that differ from it only in their seed."""
        config = flatten(self.record.config)
        ignored = (*HARMLESS, "seed")
        own = {key: value for key, value in config.items() if not is_under(key, ignored) and value is not None}
        own["precision"] = config["precision"]  # A run may change it, but two that differ in it are two experiments.
        return {**own, "steps": self.record.total_steps, "data": self.record.data_fingerprint}

    def made(self, results: dict[str, Any]) -> bool:
        return results["run_id"] == self.record.wandb_id

    def series(self, name: str) -> list[tuple[int, float]]:
        """A metric's steps and values."""
        return [(row["step"], row[name]) for row in self._rows if row.get(name) is not None]

    @cached_property
    def _rows(self) -> list[metrics_file.Row]:
        return list(metrics_file.read_rows(self.path / metrics_file.FILE))


@dataclass
class Evaluation:
    """`run` is the one that trained its model, where that can still be found."""

    name: str
    folder: Path
    results: dict[str, Any]
    run: Run | None

    @classmethod
    def open(cls, path: Path) -> "Evaluation":
        places = [path] if path.is_file() else [path / RESULTS_FILE, path / "rollouts" / "final" / RESULTS_FILE]
        if (file := next((own for own in places if own.is_file()), None)) is None:
            raise PfpError(
                f"{path} has no {RESULTS_FILE}, and is no run with a final evaluation. Run `pfp eval` first."
            )
        results = read_results(file)
        try:
            seeds = {own["seed"] for own in results["episodes"] if 0 <= own["score"] <= 1 and own["success"] in (0, 1)}
            is_whole = 0 < len(seeds) == len(results["episodes"]) and results["task"]["name"] and results["obs_keys"]
        except (KeyError, TypeError):
            is_whole = False
        if not is_whole or not {"data", "model", "bundle_hash", "run_id", "step", "source", "errors"} <= set(results):
            raise PfpError(f"{file} is malformed: it needs pfp's keys, and one episode with a score for each seed.")
        source = (file.parent / (results["source"] or file.name)).resolve()
        homes = filter(
            None, (Run.open(folder) for folder in (*file.absolute().parents[:4], source, *source.parents[:3]))
        )
        run = next((own for own in homes if own.made(results)), None)
        return cls(without_folders(str(path)), file.parent, results, run)

    @property
    def step(self) -> int | None:
        """Of the weights that were evaluated."""
        return self.results["step"]

    @property
    def training(self) -> str:
        """The same for two evaluations that do not stand for different training seeds."""
        if self.run is None:
            return self.results["run_id"] or self.results["bundle_hash"]
        return json.dumps([self.run.experiment, self.run.record.config["seed"]], sort_keys=True)

    @property
    def episodes(self) -> dict[int, dict[str, Any]]:
        return {int(own["seed"]): own for own in sorted(self.results["episodes"], key=lambda own: own["seed"])}
