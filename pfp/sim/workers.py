"""A pool of simulators that run side by side.

Each slot of the pool is a gymnasium vector env that holds a single simulator, so that one that fails can be replaced
without the others. A `Request` goes to a slot, and a `Reply` comes back.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from pfp.core.errors import Interrupted
from pfp.core.processes import become_worker, starting_workers
from pfp.sim.base import Frame, Simulator, StepResult

EnvFactory = Callable[[], Simulator]

_POLL_INTERVAL = 0.1  # s
_EXIT_WAIT = 1  # s, for a dying worker's exit code.
_DEAD_WORKER_ERRORS = (EOFError, OSError, multiprocessing.ProcessError, gymnasium.error.NoAsyncCallError)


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


class WorkerPool:
    """Slots that each run one simulator. A slot starts its simulator on first use, and a new one after a failure.

    Args:
        make_env: A picklable function that builds the simulator.
        size: The number of slots.
        timeout: The seconds that a worker may take over one request.
        in_process: Runs the simulators in this process, one after another and with no timeout.
    """

    def __init__(self, make_env: EnvFactory, size: int, timeout: float = 120.0, in_process: bool = False) -> None:
        self.size = size
        self._make_env = make_env
        self._timeout = timeout
        self._slot_class = _InProcessSlot if in_process else _SpawnedSlot
        self._slots: dict[int, _InProcessSlot | _SpawnedSlot] = {}

    def exchange(self, requests: Mapping[int, Request], should_stop: Callable[[], bool]) -> dict[int, Reply]:
        """Carry out requests side by side, and return the replies. Both are keyed by slot.

        Raises:
            Interrupted: If `should_stop` turns true while a worker is awaited.
        """
        for slot, request in requests.items():
            if slot not in self._slots:
                self._slots[slot] = self._slot_class(self._make_env)
            self._slots[slot].send(request)

        deadline = time.monotonic() + self._timeout
        replies = {slot: self._slots[slot].receive(deadline, should_stop) for slot in requests}
        for slot, reply in replies.items():
            if reply.error is not None:
                self._slots.pop(slot).close()
        return replies

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._slots:
            _, open_slot = self._slots.popitem()
            open_slot.close()


class _InProcessSlot:
    """A simulator in this process. It does its work when the reply is asked for."""

    def __init__(self, make_env: EnvFactory) -> None:
        make_relay = partial(_Relay, make_env, os.getpid())
        self._env = SyncVectorEnv([make_relay], autoreset_mode=AutoresetMode.DISABLED)

    def send(self, request: Request) -> None:
        self._request = request

    def receive(self, deadline: float, should_stop: Callable[[], bool]) -> Reply:
        call = self._env.reset if self._request.action is None else self._env.step
        result = call(**_encode_request(self._request, self._env))
        return _decode_reply(result, self._request)

    def close(self) -> None:
        self._env.close()


class _SpawnedSlot:
    """A simulator in a worker process, which may hang or die."""

    def __init__(self, make_env: EnvFactory) -> None:
        make_relay = partial(_Relay, make_env, os.getpid())
        with starting_workers():
            self._env: Any = _UncheckedAsyncVectorEnv(
                [make_relay], shared_memory=False, context="spawn", autoreset_mode=AutoresetMode.DISABLED
            )
        self._process = self._env.processes[0]

    def send(self, request: Request) -> None:
        self._request = request
        start_call = self._env.reset_async if request.action is None else self._env.step_async
        try:
            start_call(**_encode_request(request, self._env))
        except OSError:
            self._process.kill()  # `receive` reports it.

    def receive(self, deadline: float, should_stop: Callable[[], bool]) -> Reply:
        is_reset = self._request.action is None
        call_name = "reset" if is_reset else "step"
        try:
            while not self._env.parent_pipes[0].poll(_POLL_INTERVAL):
                if should_stop():
                    raise Interrupted
                if time.monotonic() > deadline:
                    return Reply(error=f"the simulator hung in {call_name} for longer than rollout.timeout")
            result = self._env.reset_wait() if is_reset else self._env.step_wait()
        except _DEAD_WORKER_ERRORS:
            self._process.join(_EXIT_WAIT)
            return Reply(error=f"the simulator's process died in {call_name}, exit code {self._process.exitcode}")
        return _decode_reply(result, self._request)

    def close(self) -> None:
        # gymnasium's `close` waits for an answer, which a hung worker never gives.
        self._process.kill()
        self._process.join()
        for pipe in self._env.parent_pipes:
            if pipe is not None:
                pipe.close()
        self._env.closed = True


class _UncheckedAsyncVectorEnv(AsyncVectorEnv):
    def _check_spaces(self) -> None:
        """Skip the check, which waits for the worker without a time limit. One factory cannot disagree with itself."""


def _encode_request(request: Request, env: VectorEnv) -> dict[str, Any]:
    """Turn a request into the keywords of the vector env's `reset` or `step`.

    A vector env's `step` carries nothing but an action, so the rest of the request travels inside the action as
    flags: one for each column of the observation space, and a last one for the video frame.
    """
    columns: Any = env.single_observation_space
    column_flags = [key in request.keys for key in columns]
    flags = np.array([*column_flags, request.picture])
    if request.action is None:
        return {"seed": [request.seed], "options": {"flags": flags}}
    return {"actions": {"action": request.action[None], "flags": flags[None]}}


def _decode_reply(result: tuple, request: Request) -> Reply:
    """Take the reply out of what the vector env's `reset` or `step` returned, which is a batch of one."""
    frames, *_, infos = result
    reply = infos["reply"][0]
    reply.frame = {key: frames[key][0] for key in request.keys}
    return reply


class _Relay(gymnasium.Wrapper):
    """The simulator's side of a slot. It reads a request's flags, and puts the `Reply` into the info."""

    def __init__(self, make_env: EnvFactory, parent_pid: int) -> None:
        if os.getpid() != parent_pid:
            become_worker(parent_pid)
        self._simulator = make_env()
        super().__init__(self._simulator)
        # A vector env needs every column in every frame, so zeros stand in for those that were not requested.
        columns = self._simulator.observation_space
        self._blank_frame = {key: np.zeros(space.shape or (), space.dtype) for key, space in columns.items()}
        flag_space = spaces.MultiBinary(len(self._blank_frame) + 1)
        self.action_space = spaces.Dict({"action": self._simulator.action_space, "flags": flag_space})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict[str, Any]]:
        assert options is not None

        def reset_as_step() -> StepResult:
            frame, info = self._simulator.reset(seed=seed)
            return frame, 0.0, False, False, info

        frame, reply = self._answer(options["flags"], reset_as_step)
        return frame, {"reply": reply}

    def step(self, action: Any) -> StepResult:
        frame, reply = self._answer(action["flags"], lambda: self._simulator.step(action["action"]))
        return frame, 0.0, reply.done, False, {"reply": reply}

    def _answer(self, flags: NDArray, advance: Callable[[], tuple]) -> tuple[Frame, Reply]:
        """Call `advance`, which returns what a `step` does, and observe what the flags ask for."""
        *column_flags, wants_picture = flags
        wanted_keys = [key for key, is_wanted in zip(self._blank_frame, column_flags, strict=True) if is_wanted]
        self._simulator.wanted_keys = wanted_keys
        try:
            frame, _, terminated, truncated, outcome = advance()
            picture: Any = self._simulator.render() if wants_picture else None
            wanted_columns = {key: frame[key] for key in wanted_keys}
            reply = Reply(done=bool(terminated or truncated), outcome=outcome, picture=picture)
        except Exception as error:  # Whatever a simulator raises fails this episode, and no other.
            return self._blank_frame, Reply(error=f"{type(error).__name__}: {error}")
        return {**self._blank_frame, **wanted_columns}, reply
