"""From settings to a task, its data and a timetable: everything that can be checked before torch is imported."""

import logging
from dataclasses import dataclass

from pfp.data.split import Split
from pfp.spec import Spec
from pfp.tasks.base import SimulatedTask, Task
from pfp.tasks.loading import TaskData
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
    loaded = TaskData.open(settings)
    spec = loaded.infer_spec()
    data = loaded.split(spec)
    job = Job(settings, loaded.task, spec, data, settings.timetable(len(data.train)))
    if job.simulated_task:
        job.simulated_task.check_spec(spec)
    log.info("Data: %s\n  %s", ", ".join(str(source.train.path) for source in loaded.sources), data.summary)
    for warning in loaded.warnings(
        data, spec, angles_handled=[str(spec.state_key)] if settings.model.get("features") else []
    ):
        log.warning("%s", warning)
    return job
