"""Recording a scripted expert's demonstrations."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.core.errors import PfpError
from pfp.core.storage import cache_root
from pfp.data.cache_entries import build_entry
from pfp.data.formats import HDF5_SUFFIXES, open_episodes
from pfp.data.writing.convert import to_robomimic
from pfp.data.writing.writer import write_zarr
from pfp.sim.base import Frame
from pfp.sim.runner import Event, play
from pfp.sim.workers import WorkerPool
from pfp.tasks.base import FIRST_SELECTION_SEED, Expert, SimulatedTask

log = logging.getLogger(__name__)

_RECIPE = 1  # Raise it when an env or an expert changes what is recorded, so that cached data is collected again.


class ExpertAgent:
    """A task's expert in each slot, shown the recorded `keys` and every vector."""

    def __init__(self, task: SimulatedTask, keys: Sequence[str]) -> None:
        with closing(task.env_factory(keys)()) as env:
            self._task, spaces, self._limits = (
                task,
                env.observation_space,
                (env.action_space.low, env.action_space.high),
            )
        self._keys = tuple(key for key, space in spaces.items() if key in keys or len(space.shape or ()) < 2)
        self._experts: dict[int, Expert] = {}

    def reset(self, slot: int, seed: int) -> None:
        self._experts[slot] = self._task.expert(seed)

    def wanted_keys(self, slot: int) -> Collection[str]:
        return self._keys

    def act(self, frames: Mapping[int, Frame]) -> Mapping[int, NDArray]:
        return {slot: np.clip(self._experts[slot](frame), *self._limits) for slot, frame in frames.items()}


def collect(
    task: SimulatedTask,
    episodes: int,
    path: Path,
    keys: Sequence[str] | None = None,
    first_seed: int = 0,
    num_envs: int | None = None,
) -> None:
    """Write the expert's first `episodes` successes from `first_seed` on, as zarr or, by `path`'s suffix, robomimic.

    Without `keys`, all that needs no renderer is observed. The data does not depend on `num_envs`. Column `seed` holds
    each episode's seed.
    """
    seeds = range(first_seed, min(first_seed + 3 * episodes + 10, FIRST_SELECTION_SEED))
    if len(seeds) < episodes:
        raise PfpError(f"Seeds from {FIRST_SELECTION_SEED} are kept for evaluation. Lower first_seed or episodes.")
    task = task.for_recording()
    task.require_installed()
    task.expert(first_seed)  # Raises if there is none.
    log.info(
        "Collecting %d %s of %s.",
        episodes,
        "exploratory episodes" if task.explores else "scripted demonstrations",
        task.name,
    )
    keys = task.recorded_keys(keys)
    starts: list[dict] = []
    with WorkerPool(task.env_factory(keys), min(num_envs or task.default_num_envs, episodes)) as pool:
        successes = tqdm(
            _successes(task, pool, seeds, episodes, keys, starts), "Collecting", episodes, unit="episode", mininterval=2
        )
        if path.suffix in HDF5_SUFFIXES:
            with TemporaryDirectory(dir=path.parent) as scratch:
                write_zarr(Path(scratch) / "demos", successes, task.recording_metadata())
                written = open_episodes(Path(scratch) / "demos")
                to_robomimic(written, list(written.columns), path, starts)
        else:
            write_zarr(path, successes, task.recording_metadata())


def collect_once(task: SimulatedTask, episodes: int, keys: Sequence[str], suffix: str) -> Path:
    """These demonstrations in the cache, collected unless they are there."""
    task.require_installed()
    recipe = repr((_RECIPE, task.recording_metadata(), keys, [version(package) for package in task.packages]))
    folder = cache_root() / "demos" / f"{task.name}-{episodes}-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"

    def build(partial: Path) -> None:
        partial.mkdir()
        collect(task, episodes, partial / f"demos{suffix}", keys)

    return build_entry(folder, build) / f"demos{suffix}"


def _successes(
    task: SimulatedTask, pool: WorkerPool, seeds: range, count: int, keys: Sequence[str], starts: list[dict]
) -> Iterator[dict[str, NDArray]]:
    """What each one's reset reported goes to `starts`."""
    kept = 0
    for tried, events in enumerate(
        _in_seed_order(play(pool, ExpertAgent(task, keys), seeds, task.max_steps), seeds), 1
    ):
        end = events[-1]
        if end.reply.error is not None:
            raise PfpError(f"The simulator failed on seed {end.seed}: {end.reply.error}")
        if task.explores or end.reply.outcome["success"]:
            frames = [event.reply.frame for event in events[:-1]]
            starts.append({key: value for key, value in events[0].reply.outcome.items() if key != "goal"})
            yield {
                **{key: np.stack([frame[key] for frame in frames]) for key in keys},
                "action": np.array([event.action for event in events[1:]]),
                "seed": np.full(len(frames), end.seed),
            }
            kept += 1
        if kept == count:
            if not task.explores:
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
