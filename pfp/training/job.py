"""From settings to a task, its data and a timetable: everything that can be checked before torch is imported."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pfp.core import limits
from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.sampling.split import Split
from pfp.tasks.base import SimulatedTask, Task
from pfp.tasks.loading import TaskData
from pfp.tasks.reaching import ReachingTask
from pfp.training.continuation import Begun
from pfp.training.settings import Timetable, TrainSettings

log = logging.getLogger(__name__)


@dataclass
class Job:
    """`loaded` is the description of the model at `load_path`, for a new run. `choices` go to its record."""

    settings: TrainSettings
    task: Task
    spec: Spec
    data: Split
    timetable: Timetable
    begun: Begun | None = None
    loaded: dict[str, Any] | None = None
    whole_actions: bool = False
    choices: dict[str, Any] | None = None

    @property
    def simulated_task(self) -> SimulatedTask | None:
        """The task, if the run will play any episode in it."""
        rollout = self.settings.rollout
        plays = rollout.selection.episodes or rollout.final.episodes
        return self.task if plays and isinstance(self.task, SimulatedTask) else None


def load_job(settings: TrainSettings, begun: Begun | None = None) -> Job:
    """A run that has `begun` keeps what was inferred then, and is refused nothing that it has already trained on."""
    loaded = TaskData.open(settings, allow_videos=settings.model.get("name") == "gr1")
    if settings.rollout.metric is not None:
        known = ("success_rate", "score", *getattr(loaded.task, "other_metrics", ()))
        require_choice("rollout.metric", settings.rollout.metric, known)
    source = None if begun or settings.load_path is None else _description_at(settings.load_path)
    spec = Spec.from_json(begun.description["spec"]) if begun else _infer_spec(loaded, settings, source)
    _require_batch_within_limit(spec, settings.dataloader.batch_size)
    data = loaded.split(spec, seen=begun.inherited if begun else source["trained_on"] if source else ())
    if settings.grid.episodes and not isinstance(loaded.task, ReachingTask):
        raise PfpError(f"grid.episodes needs a task with goals to reach, such as point_maze, not {loaded.task.name}.")
    job = Job(settings, loaded.task, spec, data, settings.timetable(len(data.train)), begun, source)
    job.whole_actions = loaded.has_whole_actions(spec)
    if job.simulated_task:
        job.simulated_task.check_spec(spec)
        for rollout in (settings.rollout.selection, settings.rollout.final):
            job.simulated_task.check_seeds(rollout.seeds)
        job.simulated_task.check_apart(settings.rollout.selection.seeds, settings.rollout.final.seeds)
    log.info("Data: %s\n  %s", ", ".join(str(source.train.path) for source in loaded.sources), data.summary)
    if not begun and (faults := loaded.faults(data, spec)):
        raise PfpError("\n".join(faults))
    for note in loaded.notes(data, spec):
        log.warning("%s", note)
    return job


def _description_at(load_path: str) -> dict[str, Any]:
    from pfp.runs import bundle  # It needs torch.

    return bundle.read(bundle.locate(Path(load_path).expanduser()))[0]


def _infer_spec(loaded: TaskData, settings: TrainSettings, source: dict[str, Any] | None) -> Spec:
    reads_only_vectors = settings.backbone.get("name") == "state" and not isinstance(loaded.task, SimulatedTask)
    if reads_only_vectors and settings.obs_mode is None:
        loaded = replace(loaded, settings=replace(settings, obs_mode="state"))
    spec = loaded.infer_spec(not settings.is_world_model, Spec.from_json(source["spec"]) if source else None)
    return _with_models_window(spec, settings)


def _require_batch_within_limit(spec: Spec, batch_size: int) -> None:
    frames = len(spec.obs_offsets) + len(spec.future_offsets) + (spec.goal.frames if spec.goal else 0)
    frame_bytes = sum(math.prod(item.shape) * (1 if item.kind == "image" else 4) for item in spec.observations)
    size = batch_size * (frames * frame_bytes + 4 * len(spec.action_offsets) * spec.action_size)
    if size > limits.BATCH_BYTES:
        raise PfpError(
            f"A batch of dataloader.batch_size={batch_size} would take {size / 2**30:,.0f} GiB, past pfp's limit of "
            f"{limits.BATCH_BYTES // 2**30}. Lower that, n_obs_steps, n_pred_steps or dataset.n_points."
        )


def _with_models_window(spec: Spec, settings: TrainSettings) -> Spec:
    """`spec` with the future frames that the model predicts. Its keys tell which, so that torch is not needed yet."""
    skip, model = settings.dataset.frameskip, settings.model
    if settings.is_world_model:
        require_count("model.prediction_offset", offset := model["prediction_offset"])
        if spec.stride > 1 or spec.action_key != "action" or spec.goal:
            raise PfpError(
                "A world model needs an action column, takes dataset.frameskip in place of dataset.subs_factor, and "
                "is trained without goal.source."
            )
        first, lag = -(settings.n_obs_steps - 1) * skip, spec.action_offsets[0]
        return replace(
            spec,
            obs_offsets=tuple(range(first, 1, skip)),
            action_offsets=tuple(range(first + lag, offset * skip + lag)),
            future_offsets=tuple(range(skip, offset * skip + 1, skip)),
            action_group=skip,
        )
    if skip != 1:
        raise PfpError(f"dataset.frameskip={skip} is for world models. A policy takes dataset.subs_factor.")
    if model.get("name") != "gr1":
        return spec
    require_count("model.future_frames", count := model["future_frames"])
    after = [spec.action_offsets[-1] + spec.stride * (1 + index) for index in range(count)]
    return replace(spec, future_offsets=tuple(after))
