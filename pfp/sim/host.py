"""The simulators of one process, and the messages that they answer.

Each simulator is a gymnasium vector env of its own, so that it can be reset, left idle or replaced without the others.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, StepResult

EnvFactory = Callable[[], Simulator]


@dataclass(frozen=True)
class Request:
    """An order to start an episode, or to take a step in the running one.

    Attributes:
        keys: The columns to observe afterwards.
        picture: Whether to draw a video frame too.
        seed: The episode to start, if there is no action.
        action: The action to take.
    """

    keys: Collection[str]
    picture: bool
    seed: int | None = None
    action: NDArray | None = None


@dataclass
class Reply:
    """What came of a `Request`.

    Attributes:
        frame: The requested columns.
        done: Whether the simulator ended the episode.
        outcome: The info of the reset or step.
        picture: The (h, w, 3) video frame, if one was requested.
        error: Why the request failed. The fields above then mean nothing.
        agent_at_fault: Whether the agent caused the error, rather than the simulator.
    """

    frame: Frame = field(default_factory=dict)
    done: bool = False
    outcome: dict[str, Any] = field(default_factory=dict)
    picture: NDArray[np.uint8] | None = None
    error: str | None = None
    agent_at_fault: bool = False


# By slot, requests to carry out in turn. Only the last is answered: any before it bring a new simulator up to date.
Orders = Mapping[int, Sequence[Request]]


class Host(gymnasium.Env):
    """Holds a simulator for each slot that it is asked about. It is an env so that a vector env can run it.

    Args:
        make_env: Builds a simulator.
        on_request: Is told each slot and request, before the simulator is.
    """

    def __init__(self, make_env: EnvFactory, on_request: Callable[[int, Request], None] | None = None) -> None:
        with closing(make_env()) as simulator:  # A factory that cannot work raises here, and not in each episode.
            self.observation_space = simulator.observation_space
            self.action_space = simulator.action_space
        self._make_env = make_env
        self._on_request = on_request
        self._envs: dict[int, SyncVectorEnv] = {}

    def answer(self, orders: Orders) -> dict[int, Reply]:
        """Carry out the orders, one slot after another."""
        return {slot: self._answer_slot(slot, requests) for slot, requests in orders.items()}

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def _answer_slot(self, slot: int, requests: Sequence[Request]) -> Reply:
        try:
            for request in requests:
                reply = self._carry_out(slot, request)
        except Exception as error:  # Whatever a simulator raises fails this episode, and no other.
            with suppress(Exception):  # The first error is the cause, and a broken simulator may not close.
                self._envs.pop(slot).close()
            return Reply(error=f"{type(error).__name__}: {error}")
        return reply

    def _carry_out(self, slot: int, request: Request) -> Reply:
        if self._on_request:
            self._on_request(slot, request)
        if slot not in self._envs:
            make_relay = partial(_Relay, self._make_env())
            self._envs[slot] = SyncVectorEnv([make_relay], autoreset_mode=AutoresetMode.DISABLED)
        env = self._envs[slot]
        env.set_attr("request", request)
        # The vector env gives each column the shape and the dtype that its space declares.
        frames, *_, infos = env.reset(seed=[request.seed]) if request.action is None else env.step(request.action[None])
        reply = infos["reply"][0]
        reply.frame = {key: frames[key][0] for key in request.keys}
        return reply


class _Relay(gymnasium.Wrapper):
    """Observes what its `request` asks for, and puts the `Reply` into the info."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self._simulator = simulator
        self.request = Request((), picture=False)
        # A vector env needs every column in every frame, so zeros stand in for those that were not requested.
        columns = simulator.observation_space
        self._blank_frame = {key: np.zeros(space.shape or (), space.dtype) for key, space in columns.items()}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict[str, Any]]:
        self._simulator.wanted_keys = self.request.keys
        frame, outcome = self._simulator.reset(seed=seed)
        return self._filled(frame), self._info(outcome, done=False)

    def step(self, action: NDArray) -> StepResult:
        self._simulator.wanted_keys = self.request.keys
        frame, _, terminated, truncated, outcome = self._simulator.step(action)
        done = bool(terminated or truncated)
        return self._filled(frame), 0.0, done, False, self._info(outcome, done)

    def _filled(self, frame: Frame) -> Frame:
        return {**self._blank_frame, **{key: frame[key] for key in self.request.keys}}

    def _info(self, outcome: dict[str, Any], done: bool) -> dict[str, Any]:
        picture: Any = self._simulator.render() if self.request.picture else None
        return {"reply": Reply(done=done, outcome=outcome, picture=picture)}
