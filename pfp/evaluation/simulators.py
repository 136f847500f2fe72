"""The simulators of an evaluation: how many there are, on how many processes, and keeping them for the next one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pfp.core.memory import usable_megabytes
from pfp.core.processes import usable_cores
from pfp.core.spec import Spec
from pfp.evaluation.settings import RolloutSettings
from pfp.models.model import Model
from pfp.sim.footprint import Footprint
from pfp.sim.workers import WorkerPool
from pfp.tasks.base import MAX_DEFAULT_ENVS, SimulatedTask

_LARGEST_BATCH = 64
_LIGHT_MEGABYTES = 10  # A simulator that adds no more is as quick to build as to reset.
_MEMORY_SHARE = 0.25  # They stay beside the training process, its loader and the cached data.


@dataclass(frozen=True)
class PoolSize:
    num_envs: int
    processes: int


def pool_size(model: Model, task: SimulatedTask, spec: Spec, settings: RolloutSettings) -> PoolSize:
    """Choose the most episodes that run at once, and the workers that share them. `spec` is the controller's.

    On a GPU a large batch costs little more than a small one, so only memory limits it. On a CPU it repays building
    the simulators only if they are light, and never for a planner, whose batches are its candidates.
    """
    on_gpu = next(model.parameters()).device.type != "cpu"
    cores = usable_cores() if on_gpu else min(usable_cores(), MAX_DEFAULT_ENVS)  # On a CPU, torch needs the rest.
    footprint = task.footprint_with(spec.raw_keys)
    is_light = footprint is not None and footprint.further <= _LIGHT_MEGABYTES

    num_envs = settings.num_envs or task.default_num_envs
    if footprint is None:  # Its memory is unknown, and a renderer's is that of the GPU on which the run trains.
        return PoolSize(num_envs, num_envs)
    if settings.num_envs is None and (on_gpu or (is_light and not model.declaration.plans)):
        num_envs = max(num_envs, _most_that_fit(footprint, cores))
    return PoolSize(num_envs, min(num_envs, cores if is_light else usable_cores()))


def _most_that_fit(footprint: Footprint, processes: int) -> int:
    budget = _MEMORY_SHARE * usable_megabytes()
    return max((count for count in range(_LARGEST_BATCH + 1) if footprint.total(count, processes) <= budget), default=0)


class Simulators:
    """Keeps a pool between evaluations, since starting one can take longer than its episodes. Its owner closes it."""

    def __init__(self) -> None:
        self._pool: WorkerPool | None = None
        self._built_for: tuple = ()

    @contextmanager
    def lend(
        self, model: Model, task: SimulatedTask, spec: Spec, settings: RolloutSettings, videos: bool
    ) -> Iterator[WorkerPool]:
        """Lend the last pool if it suits, or else a new one. An exception closes it, as replies may be under way."""
        size = pool_size(model, task, spec, settings)
        wanted = (task, spec, videos, size, settings.timeout, settings.in_process)
        if self._pool is None or wanted != self._built_for:
            self.close()
            env_factory = task.env_factory_with_goals if spec.goal else task.env_factory
            make_env = env_factory(spec.raw_keys, videos)
            self._pool = WorkerPool(make_env, size.num_envs, settings.timeout, settings.in_process, size.processes)
            self._built_for = wanted
        try:
            yield self._pool
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None
