"""From settings to a task, its data and a timetable: everything that can be checked before torch is imported."""

import logging
from dataclasses import dataclass
from pathlib import Path

from pfp.data.inference import infer_spec
from pfp.data.split import Split, open_sources, split_episodes
from pfp.registry import build
from pfp.spec import Spec
from pfp.tasks.base import SimulatedTask, Task
from pfp.training.settings import Timetable, TrainSettings

log = logging.getLogger(__name__)


@dataclass
class Job:
    settings: TrainSettings
    task: Task
    spec: Spec
    data: Split
    timetable: Timetable

    @property
    def simulated_task(self) -> SimulatedTask | None:
        """The task, if the run will play any episode in it."""
        rollout = self.settings.rollout
        plays = rollout.selection.episodes or rollout.final.episodes
        return self.task if plays and isinstance(self.task, SimulatedTask) else None


def load_job(settings: TrainSettings) -> Job:
    task: Task = build("task", settings.task)
    if isinstance(task, SimulatedTask) and not settings.obs_keys:
        task.preset(settings.obs_mode)  # Refuses a wrong mode before any data is fetched.
    path = Path(settings.data_path).expanduser() if settings.data_path else task.data_path()
    train, valid = open_sources(path)
    obs_keys = settings.obs_keys or task.obs_keys(train, settings.obs_mode)
    task.check_data(train, obs_keys)
    dataset = task.complete(settings.dataset, obs_keys)
    spec = infer_spec(train, obs_keys, dataset, settings.n_obs_steps, settings.n_pred_steps)
    data = split_episodes(train, valid, spec, dataset, task.augmentation())
    job = Job(settings, task, spec, data, settings.timetable(len(data.train)))
    if job.simulated_task:
        job.simulated_task.check_spec(spec)
    log.info(
        "Data: %s\n  %d episodes (%s steps) to train on and %d to validate; observing %s",
        path,
        len(data.train.episodes),
        f"{len(data.train):,}",
        len(data.valid.episodes) if data.valid else 0,
        ", ".join(f"{item.key} {item.shape}" for item in spec.observations),
    )
    return job
