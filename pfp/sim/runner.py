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
    """Acts in several slots at once, each of which runs its own episode."""

    def reset(self, slot: int, seed: int) -> None: ...

    def wanted_keys(self, slot: int) -> Collection[str]:
        """The keys that the slot's next frame must hold."""

    def act(self, frames: Mapping[int, Frame]) -> Mapping[int, NDArray]: ...


@dataclass(frozen=True)
class Event:
    """An episode after `steps` actions, of which `action` was the latest. Nothing follows its `last` event."""

    slot: int
    seed: int
    steps: int
    action: NDArray | None
    reply: Reply
    last: bool


def play(
    pool: WorkerPool,
    agent: Agent,
    seeds: Iterable[int],
    max_steps: int,
    filmed: Collection[int] = (),
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[Event]:
    """Play one episode for each seed, refilling a slot as soon as its episode ends. `filmed` seeds get pictures.

    The slots advance together, so the order of events does not depend on timing.
    """
    waiting = iter(seeds)
    running: dict[int, tuple[int, int]] = {}  # slot: (seed, steps)
    frames: dict[int, Frame] = {}
    while True:
        requests, replies = {}, {}
        for slot, action in agent.act(frames).items():
            seed, steps = running[slot]
            running[slot] = seed, steps + 1
            if np.isfinite(action).all():
                requests[slot] = Request(agent.wanted_keys(slot), seed in filmed, action=action)
            else:
                replies[slot] = Reply(error="the policy's action was not finite", at_fault=True)
        for slot in range(pool.size):
            if slot not in running and (next_seed := next(waiting, None)) is not None:
                running[slot] = next_seed, 0
                agent.reset(slot, next_seed)
                requests[slot] = Request(agent.wanted_keys(slot), next_seed in filmed, seed=next_seed)
        if not running:
            return
        replies.update(pool.exchange(requests, should_stop))
        if should_stop():
            raise Interrupted
        frames = {}
        for slot, reply in sorted(replies.items()):
            seed, steps = running[slot]
            last = reply.error is not None or reply.done or steps >= max_steps
            if last:
                del running[slot]
            else:
                frames[slot] = reply.frame
            yield Event(slot, seed, steps, requests[slot].action if slot in requests else None, reply, last)
