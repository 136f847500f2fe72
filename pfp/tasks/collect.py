"""Recording a scripted expert's demonstrations."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.data.writer import write_zarr
from pfp.envs.base import Frame
from pfp.envs.runner import Event, play
from pfp.envs.workers import WorkerPool
from pfp.errors import PfpError
from pfp.tasks.base import FIRST_SELECTION_SEED, Expert, SimulatedTask

log = logging.getLogger(__name__)


class ExpertAgent:
    """A task's expert in each slot, shown every key."""

    def __init__(self, task: SimulatedTask) -> None:
        self._task = task
        self._keys = tuple(task.env_factory()().observation_space)
        self._experts: dict[int, Expert] = {}

    def reset(self, slot: int, seed: int) -> None:
        self._experts[slot] = self._task.expert(seed)

    def wanted_keys(self, slot: int) -> Collection[str]:
        return self._keys

    def act(self, frames: Mapping[int, Frame]) -> Mapping[int, NDArray]:
        return {slot: self._experts[slot](frame) for slot, frame in frames.items()}


def collect(
    task: SimulatedTask,
    episodes: int,
    path: Path,
    keys: Sequence[str] | None = None,
    first_seed: int = 0,
    num_envs: int | None = None,
) -> None:
    """Write the expert's first `episodes` successes from `first_seed` on, with the observed `keys` (None: all).

    The data does not depend on `num_envs`. Column `seed` holds each episode's seed.
    """
    seeds = range(first_seed, min(first_seed + 3 * episodes + 10, FIRST_SELECTION_SEED))
    if len(seeds) < episodes:
        raise PfpError(f"Seeds from {FIRST_SELECTION_SEED} are kept for evaluation. Lower first_seed or episodes.")
    task.expert(first_seed)  # Raises if there is none.
    log.info("Collecting %d scripted demonstrations of %s.", episodes, task.name)
    metadata = {"task": task.name, "control_hz": task.control_hz, "demonstrator": "scripted"}
    with WorkerPool(task.env_factory(), min(num_envs or task.default_num_envs, episodes)) as pool:
        successes = _successes(task, pool, seeds, episodes, keys)
        write_zarr(path, tqdm(successes, "Collecting", episodes, unit="episode", mininterval=2), metadata)


def _successes(
    task: SimulatedTask, pool: WorkerPool, seeds: range, count: int, keys: Sequence[str] | None
) -> Iterator[dict[str, NDArray]]:
    kept = 0
    for tried, events in enumerate(_in_seed_order(play(pool, ExpertAgent(task), seeds, task.max_steps), seeds), 1):
        end = events[-1]
        if end.reply.error is not None:
            raise PfpError(f"The simulator failed on seed {end.seed}: {end.reply.error}")
        if end.reply.outcome["success"]:
            frames = [event.reply.frame for event in events[:-1]]
            yield {
                **{key: np.stack([frame[key] for frame in frames]) for key in keys or frames[0]},
                "action": np.array([event.action for event in events[1:]]),
                "seed": np.full(len(frames), end.seed),
            }
            kept += 1
        if kept == count:
            log.info("The expert succeeded in %d of %d episodes.", kept, tried)
            return
    raise PfpError(f"The expert succeeded in only {kept} of {len(seeds)} episodes, and {count} were asked for.")


def _in_seed_order(events: Iterator[Event], seeds: range) -> Iterator[list[Event]]:
    by_seed: dict[int, list[Event]] = defaultdict(list)
    for seed in seeds:
        while not (by_seed[seed] and by_seed[seed][-1].last):
            event = next(events)
            by_seed[event.seed].append(event)
        yield by_seed.pop(seed)
