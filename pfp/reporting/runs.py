"""Reading what runs and evaluations have left on disk."""

import glob
import json
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pfp.core.config_keys import flatten, is_under
from pfp.core.errors import PfpError
from pfp.core.local_paths import without_folders
from pfp.core.registry import find, names
from pfp.core.scores import how_played
from pfp.core.storage import read_json
from pfp.evaluation.offline.errors_file import read_errors
from pfp.evaluation.summary import ERRORS_FILE, RESULTS_FILE, read_results
from pfp.runs import metrics_file
from pfp.runs.drift import HARMLESS
from pfp.runs.folder import BUNDLE_FILES, RunFolder, RunRecord
from pfp.runs.improvement import is_improvement, last_round
from pfp.runs.remote.fetch import is_address
from pfp.runs.trials.record import trial_file
from pfp.tasks.base import SimulatedTask

FINAL_RESULTS = Path("rollouts", "final", RESULTS_FILE)  # Within a run's folder.
_REQUIRED_RESULT_KEYS = {"data", "model", "bundle_hash", "run_id", "step", "source", "errors"}
_REPORTED_METRICS = ("loss/train/total", "metrics/valid/", "rollout/", "final/")
_MAX_LISTED_EVALUATIONS = 10
_MAX_DEPTH_IN_RUN = 4  # Of a results file, as in grid/step-N/NAME/results.json.


def expand(setting: str, given: Any) -> list[Path]:
    """Return the distinct paths that a path, a pattern or a list of those names.

    Args:
        setting: The key that the user typed them under, for messages.
    """
    paths_by_target: dict[Path, Path] = {}
    for entry in given if isinstance(given, list) else [given]:
        for path in _matches(setting, str(entry)):
            paths_by_target[path.resolve()] = path
    if not paths_by_target:
        raise PfpError(f"{setting} names no folder.")
    return list(paths_by_target.values())


def _matches(setting: str, text: str) -> list[Path]:
    if is_address(text):
        raise PfpError(
            f"{setting}={text} is an address, but it takes folders on this machine. To score that model into one: "
            f"{_eval_command(text)} out=FOLDER\n"
            "To fetch a whole run, repeat its training command, with its remote_dir."
        )
    path = Path(text).expanduser()
    if text and path.exists():  # A name that exists is never read as a pattern.
        return [path]
    matches = sorted(map(Path, glob.glob(str(path)))) if text else []  # noqa: PTH207  # Path.glob takes no absolute one.
    if not matches:
        hint = " Several go in [brackets]." if "," in text else ""
        raise PfpError(f"{setting}={text} matches nothing.{hint}")
    # A pattern also meets the logs that lie beside runs.
    return [match for match in matches if match.is_dir() or match.suffix == ".json"]


def usual_metric(task: dict[str, Any]) -> str:
    """Return the metric by which a task chooses `best/`. For a plug-in that is not loaded, the score stands in."""
    if task["name"] not in names("task"):
        return "score"
    return getattr(find("task", task["name"]), "metric", "score")


@dataclass
class Run:
    """A training run's folder, with its record and its logged metrics."""

    path: Path
    record: RunRecord

    @classmethod
    def open(cls, path: Path) -> "Run | None":
        """Read the run in `path`, which for an improvement is its last round. None if it holds none."""
        path = last_round(path)
        record = RunFolder(path).record_if_run()
        return cls(path, record) if record else None

    @property
    def name(self) -> str:
        path = self.path.absolute()
        return f"{path.parent.name}/{path.name}" if is_improvement(path.parent) else path.name

    @property
    def seed(self) -> int:
        return self.record.config["seed"]

    @property
    def experiment(self) -> dict[str, Any]:
        """The settings that it shares with the runs that differ from it only in their seed."""
        config = flatten(self.record.config)
        ignored = (*HARMLESS, "seed")
        settings = {key: value for key, value in config.items() if value is not None and not is_under(key, ignored)}
        # A run may change its precision, but two that differ in it are two experiments.
        settings["precision"] = config["precision"]
        settings["steps"] = self.record.total_steps
        settings["data"] = self.record.data_fingerprint
        return settings

    @property
    def experiment_as_built(self) -> dict[str, Any]:
        """`experiment`, with the model's own backbone where the data called for another than the config's."""
        settings = self.experiment
        file = self.path / "final" / BUNDLE_FILES[0]
        backbone = read_json(file).get("model", {}).get("backbone") if file.is_file() else None
        if not backbone or backbone["name"] == settings.get("backbone.name"):
            return settings
        others = {key: value for key, value in settings.items() if not is_under(key, ("backbone",))}
        return others | {key: value for key, value in flatten({"backbone": backbone}).items() if value is not None}

    def trained_model_of(self, results: dict[str, Any]) -> bool:
        return results["run_id"] == self.record.wandb_id

    @cached_property
    def curves(self) -> dict[str, metrics_file.Curve]:
        """Its training loss and what its evaluations logged, by name. Any other name gives an empty curve."""
        return metrics_file.read_curves(self.path / metrics_file.FILE, _REPORTED_METRICS)


@dataclass
class Evaluation:
    """The `results` that a file in `folder` holds, and the `run` that trained the model if it can be found.

    With `is_recorded` they are errors on recorded actions, and otherwise those of played episodes.
    """

    name: str
    folder: Path
    results: dict[str, Any]
    run: Run | None
    is_recorded: bool = False

    @classmethod
    def open(cls, path: Path) -> "Evaluation":
        """Read a results file, a folder with one, or a run's final evaluation, or else its only one."""
        file = _find_results_file(path)
        is_recorded = file.name == ERRORS_FILE or (file.name != RESULTS_FILE and "n_action_steps" in read_json(file))
        results = read_errors(file) if is_recorded else read_results(file)
        if not is_recorded and not _is_well_formed(results):
            raise PfpError(f"{file} is malformed: it needs pfp's keys, and one episode with a score for each seed.")
        name = without_folders(str(file.parent if file.parent.parent == path / "eval" else path))
        return cls(name, file.parent, results, _find_run(file, results), is_recorded)

    @property
    def label(self) -> str:
        """Its name, and how its episodes were played unless that was plainly."""
        how = how_played(self.results)
        return f"{self.name} ({how})" if how else self.name

    @property
    def step(self) -> int | None:
        """The training step of the weights that were evaluated."""
        return self.results["step"]

    @property
    def training_id(self) -> str:
        """A text that two evaluations share unless they stand for different experiments or training seeds."""
        if self.run is None:
            return self.results["run_id"] or self.results["bundle_hash"]
        return json.dumps([self.run.experiment, self.run.seed], sort_keys=True)

    @property
    def episodes(self) -> dict[int, dict[str, Any]]:
        """Each episode's record by its seed, in ascending order."""
        in_order = sorted(self.results["episodes"], key=lambda episode: episode["seed"])
        return {int(episode["seed"]): episode for episode in in_order}


def _find_results_file(path: Path) -> Path:
    if trial_file(path):
        raise PfpError(f"{path} is a trial, which holds both sides. Type: pfp compare {shlex.quote(f'trial={path}')}")
    for file in (path, path / RESULTS_FILE, path / ERRORS_FILE, last_round(path) / FINAL_RESULTS):
        if file.is_file():
            return file
    evaluated = sorted(path.glob(f"eval/*/{RESULTS_FILE}")) or sorted(path.glob(f"eval/*/{ERRORS_FILE}"))
    if len(evaluated) == 1:
        return evaluated[0]
    if evaluated:
        folders = "".join(f"\n  {file.parent}" for file in evaluated[-_MAX_LISTED_EVALUATIONS:])
        raise PfpError(f"{path} has no final evaluation, but {len(evaluated)} others. Name one in its place:{folders}")
    raise PfpError(_why_no_results(path))


def _why_no_results(path: Path) -> str:
    needs = "pfp compare needs an evaluation"
    run = Run.open(path) if path.is_dir() else None
    if run and _lacks_a_simulator(run.record.config["task"]):
        data = run.record.config["data_path"]
        on_data = shlex.quote(f"data_path={(data[0] if isinstance(data, list) else data) or 'DATA'}")
        return f"{needs}, and {path} has none yet. Score it on recorded data first: {_eval_command(path)} {on_data}"
    if run:
        return f"{needs}, and {path} has none yet. Play its episodes first: {_eval_command(path)}"
    if (path / BUNDLE_FILES[0]).is_file():
        return f"{needs}, and {path} is a bundle. Name its run, or the FOLDER of: {_eval_command(path)} out=FOLDER"
    return f"{needs}, and {path} is no run and has no {RESULTS_FILE} or {ERRORS_FILE}. Name a folder of `pfp eval`."


def _eval_command(model: Path | str) -> str:
    return shlex.join(["pfp", "eval", f"checkpoint={model}"])


def _lacks_a_simulator(task: dict[str, Any]) -> bool:
    return task["name"] in names("task") and not issubclass(find("task", task["name"]), SimulatedTask)


def _is_well_formed(results: dict[str, Any]) -> bool:
    try:
        episodes = results["episodes"]
        scored_seeds = {episode["seed"] for episode in episodes if _has_outcome(episode)}
        has_one_outcome_a_seed = 0 < len(scored_seeds) == len(episodes)
        has_keys = results["task"]["name"] and results["obs_keys"] and _REQUIRED_RESULT_KEYS.issubset(results)
    except (KeyError, TypeError):
        return False
    return bool(has_one_outcome_a_seed and has_keys)


def _has_outcome(episode: dict[str, Any]) -> bool:
    return 0 <= episode["score"] <= 1 and episode["success"] in (0, 1)


def _find_run(file: Path, results: dict[str, Any]) -> Run | None:
    """Look for the run in the folders above the results file, and then around the weights that were evaluated."""
    source = (file.parent / (results["source"] or file.name)).resolve()
    above_results = file.absolute().parents[:_MAX_DEPTH_IN_RUN]
    around_weights = [source, *source.parents][:_MAX_DEPTH_IN_RUN]
    for folder in (*above_results, *around_weights):
        run = Run.open(folder)
        if run and run.trained_model_of(results):
            return run
    return None
