"""Recording a scripted expert's demonstrations."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.core.errors import PfpError
from pfp.core.storage import cache_root
from pfp.data.cache_entries import build_entry
from pfp.data.formats import HDF5_SUFFIXES, open_episodes, require_h5py
from pfp.sim.base import Frame
from pfp.sim.runner import Event, play
from pfp.sim.workers import WorkerPool
from pfp.tasks.base import FIRST_SELECTION_SEED, Expert, SimulatedTask

log = logging.getLogger(__name__)

# Raise it when an env or an expert changes what is recorded, so that cached data is collected again.
_RECIPE_VERSION = 1
# An expert may fail, so it gets more seeds than there are demonstrations to collect.
_ATTEMPTS_PER_DEMO = 3
_SPARE_ATTEMPTS = 10


@dataclass(frozen=True)
class Demonstration:
    columns: dict[str, NDArray]  # Each has one row a step.
    reset_info: dict[str, Any]  # What the simulator reported of the start, without the goal.
    description: dict[str, Any]  # Its labels, and its `instruction` if the task has any.


class ExpertAgent:
    """Runs a task's expert in each slot of a worker pool. It sees the recorded `keys` and every vector."""

    period = 1

    def __init__(self, task: SimulatedTask, keys: Sequence[str]) -> None:
        with closing(task.env_factory(keys)()) as env:
            observation_space = env.observation_space
            self.action_space = env.action_space
        self._task = task
        self._keys = tuple(key for key, space in observation_space.items() if key in keys or len(space.shape or ()) < 2)
        self._experts: dict[int, Expert] = {}

    def reset(self, slot: int, seed: int) -> None:
        self._experts[slot] = self._task.expert(seed)

    def wanted_keys(self, slot: int) -> Collection[str]:
        return self._keys

    def act(self, frames: Mapping[int, Frame]) -> Mapping[int, NDArray]:
        limits = self.action_space
        return {slot: np.clip(self._experts[slot](frame), limits.low, limits.high) for slot, frame in frames.items()}


def collect(
    task: SimulatedTask,
    episodes: int,
    path: Path,
    keys: Sequence[str] | None = None,
    first_seed: int = 0,
    num_envs: int | None = None,
) -> None:
    """Record the expert's successful episodes, trying one seed after another.

    Args:
        task: Supplies the simulator and the expert. If it `explores`, every episode is kept.
        episodes: How many to keep.
        path: Where to write them: a robomimic file if its suffix is HDF5's, or else a zarr store.
        keys: The columns to record beside `action` and `seed`. None stands for all that need no renderer.
        first_seed: The seed of the first attempt.
        num_envs: How many simulators run side by side. The data does not depend on it.
    """
    attempts = _ATTEMPTS_PER_DEMO * episodes + _SPARE_ATTEMPTS
    seeds = range(first_seed, min(first_seed + attempts, FIRST_SELECTION_SEED))
    if len(seeds) < episodes:
        raise PfpError(f"Seeds from {FIRST_SELECTION_SEED} are kept for evaluation. Lower first_seed or episodes.")
    task = task.for_recording()
    task.require_installed()
    task.expert(first_seed)  # Raises if there is none.
    description = "exploratory episodes" if task.explores else "scripted demonstrations"
    log.info("Collecting %d %s of %s.", episodes, description, task.name)

    keys = task.recorded_keys(keys)
    pool_size = min(num_envs or task.default_num_envs, episodes)
    with WorkerPool(task.env_factory(keys), pool_size) as pool:
        demos = _play_demonstrations(task, pool, seeds, episodes, keys)
        with_progress = tqdm(demos, desc="Collecting", total=episodes, unit="episode", mininterval=2)
        if path.suffix in HDF5_SUFFIXES:
            _write_robomimic(path, with_progress, task.recording_metadata())
        else:
            write_demonstrations(path, with_progress, task.recording_metadata())


def collect_once(task: SimulatedTask, episodes: int, keys: Sequence[str], suffix: str) -> Path:
    """Return the path of these demonstrations in the cache, after collecting them if they are not there yet."""
    task.require_installed()
    package_versions = [version(package) for package in task.packages]
    recipe = repr((_RECIPE_VERSION, task.recording_metadata(), keys, package_versions))
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:10]
    folder = cache_root() / "demos" / f"{task.name}-{episodes}-{digest}"
    file_name = f"demos{suffix}"

    def build(partial_folder: Path) -> None:
        partial_folder.mkdir()
        collect(task, episodes, partial_folder / file_name, keys)

    return build_entry(folder, build) / file_name


def write_demonstrations(path: Path, demos: Iterable[Demonstration], metadata: dict[str, Any]) -> None:
    from pfp.data.writing.writer import ZarrWriter  # zarr loads slowly, and every task imports this module.

    descriptions = []
    with ZarrWriter.create(path, metadata).buffering() as writer:
        for demo in demos:
            writer.add_episode(demo.columns)
            descriptions.append(demo.description)
    if any(descriptions):
        writer.describe_episodes(descriptions)


def _write_robomimic(path: Path, demos: Iterable[Demonstration], metadata: dict[str, Any]) -> None:
    """Write a robomimic file by way of a temporary zarr store, so that one episode at a time is in memory."""
    require_h5py()
    from pfp.data.writing.robomimic import to_robomimic
    from pfp.data.writing.writer import write_zarr

    reset_infos = []

    def columns_of_each() -> Iterator[dict[str, NDArray]]:
        for demo in demos:
            reset_infos.append(demo.reset_info | demo.description)
            yield demo.columns

    with TemporaryDirectory(dir=path.parent) as scratch:
        store = Path(scratch) / "demos"
        write_zarr(store, columns_of_each(), metadata)
        written = open_episodes(store)
        to_robomimic(written, list(written.columns), path, reset_infos)


def _play_demonstrations(
    task: SimulatedTask, pool: WorkerPool, seeds: range, count: int, keys: Sequence[str]
) -> Iterator[Demonstration]:
    """Yield the first `count` episodes that are worth keeping, in the order of their seeds."""
    events = play(pool, ExpertAgent(task, keys), seeds, task.max_steps)
    kept = 0
    for tried, episode_events in enumerate(group_by_seed(events, seeds), start=1):
        end = episode_events[-1]
        if end.reply.error is not None:
            raise PfpError(f"The simulator failed on seed {end.seed}: {end.reply.error}")
        if task.explores or end.reply.outcome["success"]:
            yield to_demonstration(task, episode_events, keys)
            kept += 1
        if kept == count:
            if not task.explores:
                log.info("The expert succeeded in %d of %d episodes.", kept, tried)
            return
    raise PfpError(f"The expert succeeded in only {kept} of {len(seeds)} episodes, and {count} were asked for.")


def to_demonstration(task: SimulatedTask, events: Sequence[Event], keys: Sequence[str]) -> Demonstration:
    """Pair each frame with the action that was taken on seeing it. The last frame has none, and is dropped."""
    start = events[0]
    frames = [event.reply.frame for event in events[:-1]]
    columns = {}
    for key in keys:
        columns[key] = np.stack([frame[key] for frame in frames])
    columns["action"] = np.array([event.action for event in events[1:]])
    columns["seed"] = np.full(len(frames), start.seed)
    reset_info = {name: value for name, value in start.reply.outcome.items() if name != "goal"}
    description = task.labels_of(start.seed)
    if instruction := task.instruction_of(start.seed):
        description = {**description, "instruction": instruction}
    return Demonstration(columns, reset_info, description)


def group_by_seed(events: Iterator[Event], seeds: Sequence[int]) -> Iterator[list[Event]]:
    """Yield each episode's events in the order of `seeds`, although the workers finish them in another."""
    events_of_seed: dict[int, list[Event]] = defaultdict(list)
    for seed in seeds:
        episode_events = events_of_seed[seed]
        while not (episode_events and episode_events[-1].last):
            event = next(events)
            events_of_seed[event.seed].append(event)
        yield events_of_seed.pop(seed)
