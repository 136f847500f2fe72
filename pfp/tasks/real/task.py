"""Anyone's demonstrations, with validation and no simulator."""

from pfp.tasks.base import Task


class RealTask(Task):
    name = "real"
