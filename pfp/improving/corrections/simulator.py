"""Rounds in a simulator, where a scripted expert corrects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

import pfp
from pfp.control.batched import BatchedController
from pfp.control.choice import controller_for
from pfp.core.errors import PfpError
from pfp.core.storage import build_once
from pfp.data.corrections import INTERVENTION, POLICY
from pfp.data.marked_by import SUCCESS
from pfp.evaluation.rollouts import acting, brief
from pfp.improving.corrections.corrector import Corrector, require_correctable
from pfp.improving.record import TRIED, Played
from pfp.improving.scoring import Scorer
from pfp.improving.settings import ImproveSettings
from pfp.runs.bundle import model_hash
from pfp.sim.runner import Agent, Event, play
from pfp.sim.workers import WorkerPool
from pfp.tasks.base import SimulatedTask
from pfp.tasks.collect import Demonstration, group_by_seed, to_demonstration, write_demonstrations


class ExpertCorrections:
    def __init__(self, settings: ImproveSettings, scorer: Scorer, device: str) -> None:
        require_correctable(scorer.task)
        self._settings = settings
        self._scorer = scorer
        self._device = device

    def play(self, policy: Path, first_seed: int, path: Path) -> None:
        """Write a round's episodes to `path`, unless they are there."""
        seeds = self._scorer.seeds_to_learn_from(first_seed, self._settings.episodes)
        build_once(path, partial(self._record, policy, seeds))

    def _record(self, policy: Path, seeds: range, path: Path) -> None:
        """The policy tries each start alone. Its successes are then recorded, and a few failures with the expert ready.

        So the expert's steps go only to the starts that need them. The first attempts draw only what the policy reads.
        """
        task = self._scorer.task
        rollout = self._scorer.rollout
        model = pfp.load(policy, self._device)
        controller = controller_for(model, **rollout.for_controller)
        keys = task.recorded_keys(controller.spec.raw_keys)
        make_env = task.env_factory_with_goals if controller.spec.goal else task.env_factory
        num_envs = min(rollout.num_envs or task.default_num_envs, len(seeds))

        def episodes(pool: WorkerPool, agent: Agent, seeds: Sequence[int], activity: str) -> Iterator[list[Event]]:
            events = _briefed(play(pool, agent, seeds, rollout.max_steps or task.max_steps), controller, task)
            return iter(tqdm(group_by_seed(events, seeds), activity, len(seeds), unit="episode", mininterval=2))

        with (
            WorkerPool(make_env(keys, False), num_envs, rollout.timeout, rollout.in_process) as pool,
            acting(model, num_envs),
        ):
            outcomes = [_succeeded(events) for events in episodes(pool, controller, seeds, "Trying")]
            failed_seeds = [seed for seed, succeeded in zip(seeds, outcomes, strict=True) if not succeeded]
            retried_seeds = failed_seeds[: self._settings.takeover.episodes]
            kept_seeds = [seed for seed in seeds if seed in retried_seeds or seed not in failed_seeds]
            corrector = Corrector(controller, task, keys, self._settings.takeover, retried_seeds)
            policy_hash = model_hash(model)
            recorded = (
                _marked(to_demonstration(task, events, keys), corrector, events, policy_hash)
                for events in episodes(pool, corrector, kept_seeds, "Correcting")
            )
            write_demonstrations(path, recorded, {**task.recording_metadata(), TRIED: len(seeds)})
        if not Played.at(path).teaches:
            raise PfpError(
                "No episode succeeded, and the expert never took over. Raise episodes, or lower takeover.tolerance, "
                "which after round 1 needs a new out_name."
            )


def _briefed(events: Iterator[Event], controller: BatchedController, task: SimulatedTask) -> Iterator[Event]:
    for event in events:
        if event.reply.error is not None:
            raise PfpError(f"The episode of seed {event.seed} cannot be played: {event.reply.error}")
        if event.is_start:
            brief(controller, task, event)
        yield event


def _succeeded(events: Sequence[Event]) -> bool:
    return bool(events[-1].reply.outcome["success"])


def _marked(episode: Demonstration, corrector: Corrector, events: Sequence[Event], policy_hash: str) -> Demonstration:
    who_acted = {INTERVENTION: np.array(corrector.interventions.pop(events[0].seed))}
    attributes = {SUCCESS: _succeeded(events), POLICY: policy_hash}
    return replace(episode, columns=episode.columns | who_acted, description=episode.description | attributes)
