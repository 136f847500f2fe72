"""The task for demonstrations from a real robot, or from any source that pfp cannot simulate."""

from pfp.tasks.base import Task


class RealTask(Task):
    """The user's `data_path`. A model is judged by its validation error, since there are no rollouts."""

    name = "real"
