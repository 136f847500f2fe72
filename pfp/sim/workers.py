"""Simulators in gymnasium's vector envs, one to a slot, so that a failed one can be replaced alone."""

import multiprocessing
import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from pfp.core.errors import Interrupted
from pfp.core.processes import become_worker, starting_workers
from pfp.sim.base import Frame, Simulator

EnvFactory = Callable[[], Simulator]


@dataclass(frozen=True)
class Request:
    """Start the episode `seed`, or take `action` in the running one; then observe `keys`, and draw a picture."""

    keys: Collection[str]
    picture: bool
    seed: int | None = None
    action: NDArray | None = None


@dataclass
class Reply:
    """`outcome` is the info of the step or reset. `error` says why there is nothing else.

    It is the simulator's, unless the agent is `at_fault`.
    """

    frame: Frame = field(default_factory=dict)
    done: bool = False
    outcome: dict[str, Any] = field(default_factory=dict)
    picture: NDArray[np.uint8] | None = None
    error: str | None = None
    at_fault: bool = False


class _Relay(gymnasium.Wrapper):
    """The worker's side. A vector env's step carries only an action, so the rest of a request travels inside it."""

    def __init__(self, make_env: EnvFactory, parent_id: int) -> None:
        if os.getpid() != parent_id:
            become_worker(parent_id)
        self._simulator = make_env()
        super().__init__(self._simulator)
        self._blank = {
            key: np.zeros(space.shape or (), space.dtype) for key, space in self._simulator.observation_space.items()
        }
        flags = spaces.MultiBinary(len(self._blank) + 1)
        self.action_space = spaces.Dict({"action": self._simulator.action_space, "flags": flags})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict[str, Any]]:
        assert options is not None

        def begin() -> tuple:
            frame, info = self._simulator.reset(seed=seed)
            return frame, 0.0, False, False, info

        return self._answer(options["flags"], begin)

    def step(self, action: Any) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        frame, info = self._answer(action["flags"], lambda: self._simulator.step(action["action"]))
        return frame, 0.0, info["reply"].done, False, info

    def _answer(self, flags: NDArray, advance: Callable[[], tuple]) -> tuple[Frame, dict[str, Any]]:
        wanted = self._simulator.wanted_keys = [key for key, flag in zip(self._blank, flags, strict=False) if flag]
        try:
            frame, _, terminated, truncated, outcome = advance()
            picture: Any = self._simulator.render() if flags[-1] else None
            reply = Reply(done=bool(terminated or truncated), outcome=outcome, picture=picture)
            return {**self._blank, **{key: frame[key] for key in wanted}}, {"reply": reply}
        except Exception as error:
            return self._blank, {"reply": Reply(error=f"{type(error).__name__}: {error}")}


class _Spawned(AsyncVectorEnv):
    def _check_spaces(self) -> None:
        """Skipped, since it waits without a limit for the worker to start. One factory cannot disagree with itself."""


class _Slot:
    def __init__(self, make_env: EnvFactory, in_process: bool) -> None:
        relays: Any = [partial(_Relay, make_env, os.getpid())]
        self.env: Any
        if in_process:
            self.env, self._process = SyncVectorEnv(relays, autoreset_mode=AutoresetMode.DISABLED), None
        else:
            with starting_workers():
                self.env = _Spawned(relays, shared_memory=False, context="spawn", autoreset_mode=AutoresetMode.DISABLED)
            self._process = self.env.processes[0]

    def send(self, request: Request) -> None:
        self._request = request
        flags = np.array([*(key in request.keys for key in self.env.single_observation_space), request.picture])
        self._method = "reset" if request.action is None else "step"
        self._arguments: dict[str, Any] = (
            {"seed": [request.seed], "options": {"flags": flags}}
            if request.action is None
            else {"actions": {"action": request.action[None], "flags": flags[None]}}
        )
        if self._process is not None:
            try:
                getattr(self.env, f"{self._method}_async")(**self._arguments)
            except OSError:
                self._process.kill()  # `receive` reports it.

    def receive(self, deadline: float, should_stop: Callable[[], bool]) -> Reply:
        if self._process is None:
            result = getattr(self.env, self._method)(**self._arguments)
        else:
            try:
                while not self.env.parent_pipes[0].poll(0.1):
                    if should_stop():
                        raise Interrupted
                    if time.monotonic() > deadline:
                        return Reply(error=f"the simulator hung in {self._method} for longer than rollout.timeout")
                result = getattr(self.env, f"{self._method}_wait")()
            except (EOFError, OSError, multiprocessing.ProcessError, gymnasium.error.NoAsyncCallError):
                self._process.join(1)
                return Reply(
                    error=f"the simulator's process died in {self._method}, exit code {self._process.exitcode}"
                )
        reply = result[-1]["reply"][0]
        reply.frame = {key: result[0][key][0] for key in self._request.keys}
        return reply

    def close(self) -> None:
        if self._process is None:
            self.env.close()
            return
        # gymnasium's own close waits for an answer, which a hung worker never gives.
        self._process.kill()
        self._process.join()
        for pipe in filter(None, self.env.parent_pipes):
            pipe.close()
        self.env.closed = True


class WorkerPool:
    """`size` slots. Each starts its worker on first use, and another after a failure. A call gets `timeout` s."""

    def __init__(self, make_env: EnvFactory, size: int, timeout: float = 120.0, in_process: bool = False) -> None:
        self.size = size
        self._make_env, self._timeout, self._in_process = make_env, timeout, in_process
        self._slots: dict[int, _Slot] = {}

    def exchange(self, requests: Mapping[int, Request], should_stop: Callable[[], bool]) -> dict[int, Reply]:
        """Carry out a request in each of some slots, side by side."""
        for index, request in requests.items():
            if index not in self._slots:
                self._slots[index] = _Slot(self._make_env, self._in_process)
            self._slots[index].send(request)
        deadline = time.monotonic() + self._timeout
        replies = {index: self._slots[index].receive(deadline, should_stop) for index in requests}
        for index, reply in replies.items():
            if reply.error is not None:
                self._slots.pop(index).close()
        return replies

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        while self._slots:
            self._slots.popitem()[1].close()
