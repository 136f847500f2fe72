"""Episodes that the policy has played: in its simulator now, or on a robot under `pfp run`."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.control.choice import controller_for
from pfp.control.frames import prepare_frame
from pfp.core.errors import PfpError
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Spec
from pfp.data.corrections import CorrectionSettings, interventions
from pfp.data.episodes import Episodes
from pfp.data.formats import open_episodes
from pfp.evaluation.spacing import evenly_spaced
from pfp.models.policy import Policy
from pfp.sim.base import Frame
from pfp.sim.runner import play
from pfp.sim.workers import WorkerPool
from pfp.tasks.base import FIRST_SELECTION_SEED, SimulatedTask

_MOST_ROBOT_EPISODES = 10
_MOST_MOMENTS = 60  # Of an episode.


@dataclass(frozen=True)
class Trial:
    """One episode.

    Attributes:
        success: None if it was not marked.
        histories: By step, for some steps, the prepared frames that the policy observes there, oldest first.
        stopped_by: The error that ended it, if one did.
        score: From 0 to 1, if a simulator gave one.
    """

    name: str
    success: bool | None
    histories: dict[int, list[Frame]]
    instruction: str | None = None
    stopped_by: str | None = None
    score: float | None = None


def simulated_trials(model: Policy, task: SimulatedTask, count: int, max_steps: int) -> Iterator[Trial]:
    """Play episodes on the seeds that choose `best/`, and so report nothing."""
    controller = controller_for(model)
    spec = controller.spec
    task = task.for_model(controller.trained_on)
    task.check_spec(spec)
    make_env = (task.env_factory_with_goals if spec.goal else task.env_factory)(spec.raw_keys, False)
    seeds = range(FIRST_SELECTION_SEED, FIRST_SELECTION_SEED + count)
    frames: dict[int, Frame] = {}
    with WorkerPool(make_env, 1, in_process=True) as pool, closing(play(pool, controller, seeds, max_steps)) as events:  # type: ignore[type-var]
        for event in events:
            if event.reply.error is not None and not event.reply.agent_at_fault:
                raise PfpError(f"The simulator failed on seed {event.seed}: {event.reply.error}")
            if event.steps == 0:
                frames = {}
                if spec.goal:
                    controller.set_goal(event.slot, event.reply.outcome.get("goal"))
                if spec.language:
                    controller.set_instruction(event.slot, task.instruction_of(event.seed))
            if not event.last:
                frames[event.steps] = event.reply.frame
                continue
            histories = _histories(spec, frames.__getitem__, np.arange(0, event.steps, controller.period))
            success = bool(event.reply.outcome.get("success"))
            score = float(event.reply.outcome.get("score", 0))
            yield Trial(f"Seed {event.seed}", success, histories, task.instruction_of(event.seed), score=score)


def robot_trials(spec: Spec, path: Path, corrections: CorrectionSettings) -> list[Trial]:
    """Read the latest episodes of a recording, as they are: a wrong unit or rotation is what is being looked for."""
    episodes = open_episodes(path)
    for key in spec.raw_keys:
        episodes.require(key)
    unaided_steps = dict(enumerate(episodes.lengths.tolist()))
    for episode in range(len(episodes)) if corrections.apply_to(episodes) else ():
        unaided_steps[episode] = int(np.append(interventions(episodes, episode), True).argmax())
    played = [(episode, steps) for episode, steps in unaided_steps.items() if steps]
    if not played:
        raise PfpError(
            f"An operator began every episode of {path}, so none shows the policy. Leave robot_episodes out."
        )
    return [_robot_trial(spec, episodes, episode, steps) for episode, steps in played[-_MOST_ROBOT_EPISODES:]]


def _robot_trial(spec: Spec, episodes: Episodes, episode: int, unaided_steps: int) -> Trial:
    """A policy that was taken over has failed there, whatever the operator then made of the episode."""

    def frame_at(step: int) -> Frame:
        return {key: episodes.read(key, episode, step, step + 1)[0] for key in spec.raw_keys}

    stated = episodes.episode_metadata(episode)
    histories = _histories(spec, frame_at, np.arange(unaided_steps))
    name = f"Robot episode {episodes.numbers[episode]}"
    success = stated.get("success")
    if unaided_steps < episodes.lengths[episode]:
        name += f", up to its takeover at step {unaided_steps},"
        success = False
    return Trial(name, success, histories, stated.get("instruction"), stated.get("stopped_by"))


def _histories(spec: Spec, frame_at: Callable[[int], Frame], steps: NDArray) -> dict[int, list[Frame]]:
    histories = {}
    for step in steps[evenly_spaced(_MOST_MOMENTS, among=len(steps))].tolist():
        observed = [frame_at(max(0, step + offset)) for offset in spec.obs_offsets]
        histories[step] = [prepare_frame(spec, frame, rng_keys_at(0, [step])) for frame in observed]
    return histories
