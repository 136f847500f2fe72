"""From settings to a task, its data and a timetable: everything that can be checked before torch is imported."""

import logging
import math
from dataclasses import dataclass, field, replace
from typing import Any

from pfp.core import limits, local_paths, registry
from pfp.core.columns import DataDescription
from pfp.core.config_keys import TypedKeys
from pfp.core.description import Description, Reading
from pfp.core.errors import PfpError, require_choice
from pfp.core.spec import Spec
from pfp.core.vocabulary import INSTRUCTION, RAW_TEXT, as_sentence
from pfp.data.earlier_training import EarlierTraining, keeps_exclusions
from pfp.data.failures import require_successes
from pfp.data.frame_storage import require_jpeg_codec, with_frame_storage
from pfp.data.instructions import NoInstructions
from pfp.data.kinds import kind_of
from pfp.data.sampling.split import Split
from pfp.data.several_tasks import require_tasks_told_apart
from pfp.evaluation.video import require_pyav
from pfp.models.declaration import Declaration, declaration_of
from pfp.processing.image_settings import ImageSettings
from pfp.tasks.base import SimulatedTask, Task
from pfp.tasks.loading import TaskData
from pfp.tasks.reaching import ReachingTask
from pfp.tasks.unused_settings import refuse_dropped_by_data_path
from pfp.training.config import unused_settings
from pfp.training.config.continuation import StoredModel
from pfp.training.config.recipe import Recipe
from pfp.training.config.settings import TrainRolloutSettings, TrainSettings
from pfp.training.config.timetable import Timetable
from pfp.training.engine.extras import Extras
from pfp.training.initialization.inherited_settings import require_own_intrinsics

log = logging.getLogger(__name__)


@dataclass
class TrainingJob:
    """What the parts of a run are built from.

    Attributes:
        stored_model: Of the run that this one continues or branches from.
        source_description: Of the model at `load_path`, for a new run.
        whole_actions: Whether the actions are stored as integers.
        entry_names: By column, what the data calls each entry of a vector.
        data_description: What is known of the columns. A run keeps the one that it began with.
        reading: What an evaluation or a fine-tuned run must know of how the data was read. A run keeps this too.
        choices: The user's part of the config, for the run's record.
    """

    settings: TrainSettings
    typed: TypedKeys
    declaration: Declaration
    task: Task
    spec: Spec
    data: Split
    timetable: Timetable
    stored_model: StoredModel | None
    source_description: Description | None
    whole_actions: bool
    entry_names: dict[str, list[str]]
    data_description: DataDescription
    reading: Reading
    choices: dict[str, Any] | None = None
    extras: Extras = field(default_factory=Extras)

    @property
    def simulated_task(self) -> SimulatedTask | None:
        """The task, if the run will play any episode in it."""
        if self.settings.rollout.plays_episodes and isinstance(self.task, SimulatedTask):
            return self.task
        return None


def load_job(
    settings: TrainSettings, stored_model: StoredModel | None = None, typed: TypedKeys | None = None
) -> TrainingJob:
    """A run with a `stored_model` keeps what was inferred then, and is refused nothing that it has trained on."""
    typed = typed or TypedKeys()
    plugins = stored_model.description["plugins"] if stored_model else None
    declaration = declaration_of(settings.model, plugins)
    _require_same_task(str(settings.task.get("name")), plugins)
    typed.refuse_unused(unused_settings.before_the_data(settings, declaration))
    if settings.grid.episodes and not (settings.bundle.interval and declaration.plans):
        raise PfpError("grid.episodes evaluates a world model's bundles, and so needs one, and bundle.interval.")

    source_description = _description_at(settings.load_path) if settings.load_path and not stored_model else None
    trained = stored_model.description if stored_model else source_description
    earlier = EarlierTraining.of(trained) if trained else None
    finds_releases = not stored_model or "release" in stored_model.description["task"]
    task_data = TaskData.open(
        settings, declaration.accepts_videos, declaration.columns, declaration.imitates, earlier, finds_releases
    )
    require_successes([source.train for source in task_data.sources])
    task = task_data.task
    if settings.grid.episodes and not isinstance(task, ReachingTask):
        raise PfpError(f"grid.episodes needs a task with goals to reach, such as point_maze, not {task.name}.")

    recipe = Recipe(settings, declaration)
    settings = recipe.settings
    task_data.settings = settings
    if stored_model:
        spec = Spec.from_json(stored_model.description["spec"])
        data_description = DataDescription.from_json(stored_model.description["data_description"])
        seen_episodes = stored_model.inherited
    else:
        spec = _infer_spec(task_data, recipe, declaration, source_description)
        if source_description:
            require_own_intrinsics(spec, Spec.from_json(source_description["spec"]), typed)
        data_description = task_data.describe(spec)
        seen_episodes = source_description["trained_on"] if source_description else []
    typed.refuse_unused(unused_settings.with_the_data(settings, task_data, spec))
    if task_data.has_data_path and not stored_model:
        refuse_dropped_by_data_path(task, settings.task, spec.raw_keys, [source.train for source in task_data.sources])
    _require_batch_within_limit(spec, settings.dataloader.batch_size or 1)
    if any(camera.compressed for camera in spec.of_kind("image")):
        require_jpeg_codec()

    data = task_data.split(spec, seen=seen_episodes)
    recipe.choose_optimization(spec, len(data.train))
    _require_batch_within_limit(spec, settings.dataloader.chosen_batch_size)
    job = TrainingJob(
        settings=settings,
        typed=typed,
        declaration=declaration,
        task=task,
        spec=spec,
        data=data,
        timetable=settings.timetable(len(data.train)),
        stored_model=stored_model,
        source_description=source_description,
        whole_actions=task_data.has_whole_actions(spec),
        entry_names=task_data.entry_names(spec),
        data_description=data_description,
        reading=stored_model.description["reading"] if stored_model else _reading(task_data, spec, earlier),
    )
    if job.simulated_task:
        _check_rollouts(job.simulated_task, spec, settings.rollout)
        _check_instructions(job.simulated_task, spec, settings.rollout, settings.language.encoder)
    if settings.rollout.videos and (job.simulated_task or settings.grid.episodes):
        require_pyav()

    log.info("Data: %s\n  %s", ", ".join(str(source.train.path) for source in task_data.sources), data.summary)
    if task_data.unscored and settings.rollout.plays_episodes:
        log.warning("%s, so no episode is played and validation chooses best/.", task_data.unscored)
    faults = [] if stored_model else task_data.faults(data, spec)
    if faults:
        raise PfpError("\n".join(faults))
    for note in task_data.notes(data, spec):
        log.warning("%s", note)
    recipe.report()
    return job


def _reading(task_data: TaskData, spec: Spec, earlier: EarlierTraining | None) -> Reading:
    dataset = task_data.settings.dataset
    inherited = earlier.excluded if earlier and keeps_exclusions(dataset) else ()
    return {
        "flip_images": dataset.flip_images,
        "libero_upside_down": dataset.libero_upside_down,
        "spikes": dataset.spikes,
        "failures": dataset.failures,
        "excluded": sorted({*inherited, *task_data.excluded_digests(spec)}),
        "action_lead": task_data.action_lead(spec),
    }


def _require_same_task(name: str, stored_plugins: list[str] | None) -> None:
    if registry.is_plugin("task", name, stored_plugins) == registry.is_plugin("task", name):
        return
    registry.find("task", name, plugins=stored_plugins)  # It refuses a plug-in that is missing.
    raise PfpError(f"The run began with pfp's task {name!r}, whose name a plug-in now has. Continue it without that.")


def _description_at(load_path: str) -> Description:
    from pfp.runs.loading import read_description  # It needs torch.

    description, _ = read_description(load_path)
    if "residual" in description:
        raise PfpError("The residual at load_path fits only its frozen policy. Fine-tune the run that it began with.")
    return description


def _infer_spec(
    task_data: TaskData, recipe: Recipe, declaration: Declaration, source_description: Description | None
) -> Spec:
    settings = recipe.settings
    recipe.choose_window(task_data)
    reads_only_vectors = settings.backbone.get("name") == "state" and not isinstance(task_data.task, SimulatedTask)
    if reads_only_vectors and settings.obs_mode is None:
        task_data = replace(task_data, settings=replace(settings, obs_mode="state"))
    source_spec = Spec.from_json(source_description["spec"]) if source_description else None
    spec = task_data.infer_spec(declaration.learns_chunks, source_spec)
    recipe.choose_inputs(spec, source_description["model"] if source_description else None)
    spec = declaration.window.applied_to(spec, settings.dataset.frameskip)
    if settings.language.encoder == RAW_TEXT and not declaration.reads_text:
        raise PfpError(f"language.encoder={RAW_TEXT} is for a model that reads sentences itself. Name a text model.")
    if encoder := RAW_TEXT if declaration.reads_text else settings.language.encoder:
        spec = _with_language(spec, task_data, encoder, source_description)
    elif declaration.learns_chunks:
        datasets = [source.train for index, source in enumerate(task_data.sources) if index not in task_data.videos]
        why_no_language = "The model at load_path reads none." if source_description else None
        if reason := declaration.unused_settings.get("language"):
            why_no_language = f"Only another model could follow them, because {reason}."
        require_tasks_told_apart(datasets, spec, settings, why_no_language)
    shorter_side = None if declaration.encodes_frames else ImageSettings.parse(settings.model.get("images")).size
    return with_frame_storage(spec, task_data.sources, shorter_side, settings.dataset.compress)


def _with_language(spec: Spec, task_data: TaskData, encoder: str, source_description: Description | None) -> Spec:
    """Add the data's instructions, beside any that the model at `load_path` knows through the same encoder."""
    if spec.action_group or not spec.has_actions:
        raise PfpError("language.encoder is for a policy that is trained on actions.")
    if INSTRUCTION in spec.keys:
        raise PfpError(f"With language.encoder, no observed column may be called {INSTRUCTION!r}. Rename it.")
    try:
        sentences = task_data.instructions()
    except NoInstructions as error:
        if encoder != RAW_TEXT:
            raise
        advice = "This model cannot do without. `pfp convert format=lerobot instruction=` writes a copy that has one."
        raise PfpError(f"{error.problem} {advice}") from error
    from pfp.processing.language import vocabulary_for  # It needs torch.

    known = None
    if source_description and source_description["model"].get("language"):
        loaded_encoder = source_description["model"]["language"]["encoder"]
        if loaded_encoder != local_paths.hide(encoder, "model.language.encoder"):
            raise PfpError(f"The model at load_path has language.encoder={loaded_encoder}, and not {encoder}.")
        known = Spec.from_json(source_description["spec"]).language
    log.info("Instructions: %d distinct, such as %r.", len(sentences), min(sentences))
    return replace(spec, language=vocabulary_for(encoder, sentences, known))


def _check_rollouts(task: SimulatedTask, spec: Spec, rollout: TrainRolloutSettings) -> None:
    if rollout.metric is not None:
        require_choice("rollout.metric", rollout.metric, ("success_rate", "score", *task.other_metrics))
    task.check_spec(spec)
    task.check_seeds(rollout.selection.seeds)
    task.check_seeds(rollout.final.seeds)
    task.check_seeds_disjoint(rollout.selection.seeds, rollout.final.seeds)


def _check_instructions(task: SimulatedTask, spec: Spec, rollout: TrainRolloutSettings, encoder: str | None) -> None:
    """Say now, and not at the first rollout, that the task words an instruction otherwise than the data."""
    if spec.language is None:
        return
    seeds = [*rollout.selection.seeds, *rollout.final.seeds]
    unknown = spec.language.unknown(as_sentence(task.instruction_of(seed)) for seed in seeds)
    if unknown and encoder == "one_hot":
        raise PfpError(f"task={task.name} says {unknown[0]!r}, which the data does not, and one_hot knows no other.")
    if unknown:
        log.warning("The rollouts test %d sentences that are not trained on, such as %r.", len(unknown), unknown[0])


def _require_batch_within_limit(spec: Spec, batch_size: int) -> None:
    frame_bytes = 0
    for column in spec.observations:
        frame_bytes += math.prod(column.batch_shape) * kind_of(column).dtype.itemsize
    action_bytes = 4 * len(spec.action_offsets) * spec.action_size
    batch_bytes = batch_size * (spec.frames_in_window * frame_bytes + action_bytes)
    if batch_bytes > limits.BATCH_BYTES:
        raise PfpError(
            f"A batch of dataloader.batch_size={batch_size} would take {batch_bytes / 2**30:,.0f} GiB, past pfp's "
            f"limit of {limits.BATCH_BYTES // 2**30}. Lower that, n_obs_steps, n_pred_steps or dataset.n_points."
        )
