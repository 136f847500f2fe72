"""From settings to a task, its data and a timetable: everything that can be checked before torch is imported."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from pfp.data.split import Split
from pfp.errors import PfpError, require_choice, require_count
from pfp.spec import Spec
from pfp.tasks.base import SimulatedTask, Task
from pfp.tasks.loading import TaskData
from pfp.tasks.reaching import ReachingTask
from pfp.training.settings import Timetable, TrainSettings

log = logging.getLogger(__name__)


@dataclass
class Job:
    """`begun` is the stored description of the model that it continues or branches from. `choices` go to its record."""

    settings: TrainSettings
    task: Task
    spec: Spec
    data: Split
    timetable: Timetable
    begun: dict[str, Any] | None = None
    choices: dict[str, Any] | None = None

    @property
    def simulated_task(self) -> SimulatedTask | None:
        """The task, if the run will play any episode in it."""
        rollout = self.settings.rollout
        plays = rollout.selection.episodes or rollout.final.episodes
        return self.task if plays and isinstance(self.task, SimulatedTask) else None


def load_job(settings: TrainSettings, begun: dict[str, Any] | None = None) -> Job:
    loaded = TaskData.open(settings, allow_videos=settings.model.get("name") == "gr1")
    if settings.rollout.metric is not None:
        known = ("success_rate", "score", *getattr(loaded.task, "other_metrics", ()))
        require_choice("rollout.metric", settings.rollout.metric, known)
    spec = Spec.from_json(begun["spec"]) if begun else _with_models_window(loaded.infer_spec(), settings)
    data = loaded.split(spec)
    if settings.grid.episodes and not isinstance(loaded.task, ReachingTask):
        raise PfpError(f"grid.episodes needs a task with goals to reach, such as point_maze, not {loaded.task.name}.")
    job = Job(settings, loaded.task, spec, data, settings.timetable(len(data.train)), begun)
    if job.simulated_task:
        job.simulated_task.check_spec(spec)
        for rollout in (settings.rollout.selection, settings.rollout.final):
            job.simulated_task.check_seeds(rollout.seeds)
        job.simulated_task.check_apart(settings.rollout.selection.seeds, settings.rollout.final.seeds)
    log.info("Data: %s\n  %s", ", ".join(str(source.train.path) for source in loaded.sources), data.summary)
    for warning in loaded.warnings(
        data, spec, angles_handled=[str(spec.state_key)] if settings.model.get("features") else []
    ):
        log.warning("%s", warning)
    return job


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
        first, lag = -(settings.n_obs_steps - 1) * skip, settings.dataset.action_offset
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
