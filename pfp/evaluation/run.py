"""An evaluation from start to finish: in the model's simulator, or against recorded actions."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pfp
from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError, require_count
from pfp.core.processes import import_and_freeze
from pfp.core.storage import new_dated_folder, read_json
from pfp.data.numbering import EpisodeChoice
from pfp.data.settings import DatasetSettings
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.summary import ERRORS_FILE, RESULTS_FILE, report, require_whole_score
from pfp.runs.folder import RunFolder
from pfp.runs.improvement import is_improvement
from pfp.runs.model_choice import ModelChoice
from pfp.tasks.base import FIRST_REPORT_SEED, SimulatedTask
from pfp.tasks.releases import RELEASES
from pfp.tasks.unused_settings import unused_by_task

if TYPE_CHECKING:  # They need torch.
    from pfp.models.model import Model
    from pfp.models.policy import Policy

log = logging.getLogger(__name__)

_COLLECTION_KEYS = ("task.demos", "task.demo_steps", "task.replays", "task.mishaps")
_COST_KEYS = ("cost", "proprio_weight", "proprio_entries")
_WRITTEN_FILES = (RESULTS_FILE, ERRORS_FILE, "seed-*.mp4", "seed-*.png", "held_out-*.png", "trained_on-*.png")


@dataclass
class EvalSettings(ModelChoice):
    """The keys of `pfp eval`, which conf/eval.yaml explains."""

    device: str
    out: str | None
    rollout: RolloutSettings
    data_path: str | None
    dataset: DatasetSettings
    guard: bool
    task: dict[str, Any]
    planner: dict[str, Any]
    ranker: str | None
    proposals: int


def evaluate(settings: EvalSettings, typed: TypedKeys) -> dict[str, Any]:
    """Return what `results.json` holds or, with `data_path`, `action_errors.json`."""
    require_count("rollout.episodes", settings.rollout.episodes)
    source = settings.source()
    _require_free_folder(settings.out)
    if settings.data_path is None:
        typed.refuse_unused(dict.fromkeys(("dataset", "guard"), "it says how to read data_path, which is not set"))
    elif settings.task or settings.rollout != RolloutSettings() or settings.ranker:
        raise PfpError(
            "With data_path= no simulator runs, so task, ranker and rollout.* do not apply. Leave one side out."
        )
    if settings.ranker is None:
        typed.refuse_unused({"proposals": "ranker names no world model"})

    import_and_freeze("pfp.control.choice")  # Only now, so that a mistake does not wait for torch.
    from pfp.control.planning import change_planner

    model = pfp.load(source, settings.device, which=settings.which, settings=settings.model)
    ranker = None if settings.ranker is None else pfp.load(settings.ranker, settings.device)
    if ranker is not None:
        _refuse_search_keys(settings.planner)
    if settings.planner:
        world_model = model if ranker is None else ranker
        if ranker is None and not model.declaration.plans:
            raise PfpError("planner is for world models, and this is a policy.")
        unused = world_model.declaration.unused_settings
        typed.refuse_unused({key: reason for key, reason in unused.items() if key.startswith("planner.")})
        change_planner(world_model.as_world_model(), settings.planner)

    if settings.data_path is not None:
        return _compare_with_recorded(model, settings, source, typed)
    return _roll_out(model, ranker, settings, source, typed)


def _refuse_search_keys(planner: dict[str, Any]) -> None:
    for key in planner.keys() - _COST_KEYS:
        raise PfpError(f"planner.{key} has no effect, because a ranker does not search. It reads {_COST_KEYS}.")


def _require_free_folder(out: str | None) -> None:
    if not out:
        return
    folder = Path(out).expanduser()
    if folder.is_file() or any(any(folder.glob(pattern)) for pattern in _WRITTEN_FILES):
        raise PfpError(
            f"out={folder} already holds results or is a file, and nothing is overwritten. Name another folder."
        )


def _make_folder(settings: EvalSettings, source: Path) -> Path:
    """Unless `out` is set, it lies in the run's folder, but never in a bundle, which is copied around whole."""
    if settings.out:
        folder = Path(settings.out).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    is_local_run = ((source / "run.json").exists() or is_improvement(source)) and not settings.is_remote
    home = source if is_local_run else Path(settings.ckpt_dir).expanduser()
    return new_dated_folder(home / "eval")


def _compare_with_recorded(model: "Policy", settings: EvalSettings, source: Path, typed: TypedKeys) -> dict[str, Any]:
    from pfp.evaluation.offline.data import read_as_trained, spec_for
    from pfp.evaluation.offline.report import (
        Source,
        choose_episodes,
        errors_table,
        predict_groups,
        verdicts,
        write_errors,
    )
    from pfp.evaluation.offline.settings import with_typed_cameras
    from pfp.evaluation.offline.units import require_trained_units
    from pfp.runs import bundle

    if model.declaration.plans or not model.spec.has_actions:
        raise PfpError("data_path= compares a policy's actions with recorded ones, and this model predicts none.")
    path = Path(str(settings.data_path)).expanduser()
    reading = model.description["reading"]
    dataset = settings.dataset if reading["excluded"] else _with_exclusions_of_the_run(settings.dataset, path, source)
    if "dataset.failures" not in typed:
        dataset = replace(dataset, failures=reading["failures"])
    episodes, table = read_as_trained(model, path, dataset)
    if settings.guard:
        require_trained_units(model, table, with_typed_cameras(model.spec, episodes, dataset), episodes.path)
    spec = spec_for(model, episodes, table, dataset)
    if model.declaration.imitates:
        table.segments = dataset.corrections.segments_of(episodes, spec)
    groups = choose_episodes(model, table, spec, settings.dataset.max_episodes or len(episodes))
    predictions = predict_groups(model, table, spec, groups)
    out = _make_folder(settings, source)
    weights = bundle.locate(source, settings.which)
    origin = Source(None if settings.is_remote else source, bundle.step_of(weights), bundle.is_best(weights))
    summaries = write_errors(model, table, predictions, out, origin)

    log.info("RMS errors of the %d executed actions of each chunk, on %s.", model.n_action_steps, episodes.path)
    for group, summary in summaries.items():
        log.info("\n%s", errors_table(model, group, summary))
    log.info("\n%s\nErrors and plots: %s", "\n".join(verdicts(summaries)), out)
    return read_json(out / ERRORS_FILE)


def _with_exclusions_of_the_run(dataset: DatasetSettings, path: Path, source: Path) -> DatasetSettings:
    """For a bundle with no digests of them, leave the excluded episodes out of the run's own data by number."""
    record = RunFolder(source).record_if_run()
    if (
        record is None
        or dataset.episodes is not None
        or dataset.exclude_episodes is not None
        or (path / "train").exists()
    ):
        return dataset
    trained = record.config["data_path"]
    paths = [Path(str(one)).expanduser().resolve() for one in (trained if isinstance(trained, list) else [trained])]
    if path.resolve() not in paths:
        return dataset
    choices = EpisodeChoice.for_each(len(paths), None, record.config["dataset"]["exclude_episodes"])
    ranges = [f"{first}-{last}" for first, last in choices[paths.index(path.resolve())].excluded]
    if not ranges:
        return dataset
    word = EpisodeChoice.parse(None, ranges).word_to_exclude(())
    log.info("As in training, %s leaves episodes out. dataset.exclude_episodes=[] scores them too.", word)
    return replace(dataset, exclude_episodes=ranges)


def _roll_out(
    model: "Model", ranker: "Model | None", settings: EvalSettings, source: Path, typed: TypedKeys
) -> dict[str, Any]:
    from pfp.control.choice import controller_for
    from pfp.control.ranking import Ranking
    from pfp.evaluation.results import write_results
    from pfp.evaluation.rollouts import roll_out
    from pfp.evaluation.video import require_pyav
    from pfp.runs import bundle
    from pfp.runs.description import build_task

    rollout = settings.rollout
    task = build_task(model, settings.task)
    if not isinstance(task, SimulatedTask):
        raise PfpError(
            f"task={task.name} has no simulator to evaluate in. If the model fits one, name it with task=. "
            "To compare its actions with recorded ones, pass data_path=."
        )
    ranking = None if ranker is None else Ranking(ranker, settings.proposals)
    controller = controller_for(model, ranking=ranking, **rollout.for_controller)
    of_collection = dict.fromkeys(_COLLECTION_KEYS, "an evaluation collects no demonstrations")
    typed.refuse_unused({**unused_by_task(task, controller.spec.raw_keys), **of_collection})
    if rollout.max_steps:
        typed.refuse_unused({"task.horizon": f"rollout.max_steps={rollout.max_steps} overrides it"})
    task.for_model(controller.trained_on).check_spec(controller.spec)
    task.check_seeds(rollout.seeds)
    if rollout.videos:
        require_pyav()
    _warn_if_not_comparable(rollout, source)
    release = RELEASES.get(model.description["task"].get("release", ""))
    if release and not release.is_simulated:
        log.warning("It learnt from %s, of another simulator. This score compares with no paper's.", release.title)

    out = _make_folder(settings, source)
    step = bundle.step_of(bundle.locate(source, settings.which))
    records = roll_out(model, task, rollout, out, progress=True, controller=controller)
    local_source = None if settings.is_remote else source
    ranked_by = ranking.provenance() if ranking else None
    unranked = records
    if ranking and ranking.proposals > 1:
        log.info("Playing the same episodes unranked.")
        # One proposal is the policy's own chunk. The ranker stays, since it has a say in the episodes and their goals.
        alone = controller_for(model, ranking=replace(ranking, proposals=1), **rollout.for_controller)
        unranked = roll_out(model, task, replace(rollout, videos=0), out, progress=True, controller=alone)
    spec = controller.spec
    results = write_results(out, records, model, task, rollout, step, local_source, ranked_by, spec, unranked)
    log.info("%s", report(results, out))
    require_whole_score(results, rollout.allow_errors)
    return read_json(out / RESULTS_FILE)


def _warn_if_not_comparable(rollout: RolloutSettings, source: Path) -> None:
    if rollout.first_seed < FIRST_REPORT_SEED:
        log.warning("Seeds below %d are for demonstrations and for choosing best/, so may be seen.", FIRST_REPORT_SEED)
    record = RunFolder(source).record_if_run()
    if record is None:
        return

    in_training = record.config["rollout"]
    has_scores = any((source / "rollouts").glob(f"*/{RESULTS_FILE}"))
    if has_scores and in_training["max_steps"] != rollout.max_steps:
        log.warning("The run's own scores used rollout.max_steps=%s.", in_training["max_steps"] or "null")
    first_seed = in_training["selection_seed"]
    selection_seeds = range(max(first_seed, FIRST_REPORT_SEED), first_seed + in_training["episodes"])
    if any(seed in rollout.seeds for seed in selection_seeds):
        log.warning("This run chose best/ on some of these seeds, from %d on.", first_seed)
