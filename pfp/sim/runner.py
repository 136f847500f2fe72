"""The one loop that plays episodes, for evaluation and for collecting demonstrations alike."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import Interrupted
from pfp.sim.base import Frame
from pfp.sim.workers import Reply, Request, WorkerPool


class Agent(Protocol):
    """A policy or an expert that acts in several slots at once. Each slot runs an episode of its own.

    Attributes:
        period: It predicts at every so many steps of an episode.
    """

    period: int

    def reset(self, slot: int, seed: int) -> None:
        """Forget the slot's last episode, because the episode `seed` starts there."""

    def wanted_keys(self, slot: int) -> Collection[str]:
        """Return the columns that the slot's next frame must hold."""

    def act(self, frames: Mapping[int, Frame]) -> Mapping[int, NDArray]:
        """Return an action for each slot in `frames`, which may be empty."""


@dataclass(frozen=True)
class Event:
    """A reset or a step of one episode.

    Attributes:
        slot: Where the episode runs.
        seed: Which episode it is.
        steps: How many actions the agent has chosen so far. It is 0 for the reset.
        action: The action that was just sent to the simulator, if any.
        reply: What came of it.
        last: Whether the episode ends here, by finishing, by failing or at the step limit.
    """

    slot: int
    seed: int
    steps: int
    action: NDArray | None
    reply: Reply
    last: bool

    @property
    def is_start(self) -> bool:
        """Whether it is a reset after which the agent will act."""
        return self.steps == 0 and not self.last


@dataclass
class _RunningEpisode:
    seed: int
    has_video: bool
    steps: int = 0


def play(
    pool: WorkerPool,
    agent: Agent,
    seeds: Iterable[int],
    max_steps: int,
    video_seeds: Collection[int] = (),
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[Event]:
    """Play one episode for each seed, and yield every reset and step.

    All slots advance together, so the order of events does not depend on timing. A free slot takes the next seed only
    when the running episodes are about to need a prediction, so that the agent predicts for all in one batch.

    Args:
        pool: The simulators.
        agent: What chooses the actions.
        seeds: The episodes, in the order in which they start.
        max_steps: The most actions in an episode.
        video_seeds: The seeds whose replies carry a video frame.
        should_stop: Polled at every step. Once it is true, `Interrupted` is raised.
    """
    waiting_seeds = iter(seeds)
    running: dict[int, _RunningEpisode] = {}
    frames: dict[int, Frame] = {}
    while True:
        requests: dict[int, Request] = {}
        replies: dict[int, Reply] = {}
        for slot, action in agent.act(frames).items():
            running[slot].steps += 1
            if np.isfinite(action).all():
                requests[slot] = Request(agent.wanted_keys(slot), running[slot].has_video, action=action)
            else:
                replies[slot] = Reply(error="the policy's action was not finite", agent_at_fault=True)

        is_in_phase = all(episode.steps % agent.period == 0 for episode in running.values())
        free_slots = [slot for slot in range(pool.size) if slot not in running] if is_in_phase else []
        for slot, seed in zip(free_slots, waiting_seeds, strict=False):  # Slots come first, so zip drops no seed.
            running[slot] = _RunningEpisode(seed, has_video=seed in video_seeds)
            agent.reset(slot, seed)
            requests[slot] = Request(agent.wanted_keys(slot), running[slot].has_video, seed=seed)
        if not running:
            return

        replies.update(pool.exchange(requests, should_stop))
        if should_stop():
            raise Interrupted

        frames = {}
        for slot, reply in sorted(replies.items()):
            episode = running[slot]
            is_last = reply.error is not None or reply.done or episode.steps >= max_steps
            if is_last:
                del running[slot]
            else:
                frames[slot] = reply.frame
            sent_action = requests[slot].action if slot in requests else None
            yield Event(slot, episode.seed, episode.steps, sent_action, reply, is_last)
