"""A pool of simulators that run side by side, in worker processes that may hang or die.

A `Request` goes to a slot, and a `Reply` comes back. A worker is a gymnasium vector env around one `Host`, which holds
the simulators of one or more slots. It gets one message a step for all of them.
"""

import ctypes
import multiprocessing
import os
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

import gymnasium
from gymnasium.vector import AsyncVectorEnv

from pfp.core.errors import Interrupted
from pfp.core.processes import become_worker, starting_workers
from pfp.sim.host import EnvFactory, Host, Orders, Reply, Request

__all__ = ["EnvFactory", "Reply", "Request", "WorkerPool"]

_POLL_INTERVAL = 0.1  # s
_EXIT_WAIT = 1  # s, for a dying worker's exit code.
_DEAD_WORKER_ERRORS = (EOFError, OSError, multiprocessing.ProcessError, gymnasium.error.NoAsyncCallError)


class WorkerPool:
    """Slots that each run one simulator. A slot starts its simulator on first use, and a new one after a failure.

    A worker that hangs or dies fails the one episode that it was busy with. A new worker repeats the others from their
    seeds and actions, and so goes on where they were.

    Args:
        make_env: A picklable function that builds the simulator.
        size: The number of slots.
        timeout: The seconds that a simulator may take over one request.
        in_process: Runs the simulators in this process, one after another and with no timeout.
        processes: How many workers share the slots. None gives each slot its own.
    """

    def __init__(
        self,
        make_env: EnvFactory,
        size: int,
        timeout: float = 120.0,
        in_process: bool = False,
        processes: int | None = None,
    ) -> None:
        self.size = size
        self.processes = min(processes or size, size)
        self._start_worker = partial(_InProcessWorker, make_env) if in_process else partial(_Worker, make_env, timeout)
        self._workers: dict[int, _InProcessWorker | _Worker] = {}
        self._histories: dict[int, list[Request]] = {}  # By slot, the requests of its latest episode.

    def exchange(self, requests: Mapping[int, Request], should_stop: Callable[[], bool]) -> dict[int, Reply]:
        """Carry out requests side by side, and return the replies. Both are keyed by slot.

        Raises:
            Interrupted: If `should_stop` turns true while a worker is awaited. The pool must then be closed.
        """
        for slot, request in requests.items():
            if request.action is None:
                self._histories[slot] = []
            self._histories[slot].append(request)

        replies: dict[int, Reply] = {}
        while unanswered := [slot for slot in requests if slot not in replies]:
            slots_of_worker = defaultdict(list)
            for slot in unanswered:
                slots_of_worker[slot % self.processes].append(slot)
            for number, slots in slots_of_worker.items():
                self._send(number, slots)
            for number in slots_of_worker:
                replies |= self._receive(number, should_stop)
        return replies

    def close(self) -> None:
        """End the workers. The next exchange starts new ones."""
        while self._workers:
            self._workers.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, number: int, slots: list[int]) -> None:
        are_all_resets = all(len(self._histories[slot]) == 1 for slot in slots)
        if are_all_resets and number in self._workers and not self._workers[number].is_alive():
            self._workers.pop(number).close()  # It died while idle, which is no fault of the episodes to come.
        if number not in self._workers:
            self._workers[number] = self._start_worker()
        worker = self._workers[number]
        worker.send({slot: self._histories[slot][-1 if slot in worker.slots else 0 :] for slot in slots})
        worker.slots.update(slots)

    def _receive(self, number: int, should_stop: Callable[[], bool]) -> dict[int, Reply]:
        worker = self._workers[number]
        replies = worker.receive(should_stop)
        worker.slots -= {slot for slot, reply in replies.items() if reply.error is not None}
        if not worker.slots:  # It is lost, or all its simulators have raised, which may have spoilt the process.
            self._workers.pop(number).close()
        return replies


class _InProcessWorker:
    """Simulators in this process. It does its work when the replies are asked for."""

    def __init__(self, make_env: EnvFactory) -> None:
        self.slots: set[int] = set()
        self._host = Host(make_env)

    def is_alive(self) -> bool:
        return True

    def send(self, orders: Orders) -> None:
        self._orders = orders

    def receive(self, should_stop: Callable[[], bool]) -> dict[int, Reply]:
        return self._host.answer(self._orders)

    def close(self) -> None:
        self._host.close()


class _Worker:
    """Simulators in another process.

    Attributes:
        slots: Those whose simulators it holds.
    """

    def __init__(self, make_env: EnvFactory, timeout: float) -> None:
        self.slots: set[int] = set()
        self._timeout = timeout
        self._progress = _Progress()
        make_host = partial(_host_in_worker, make_env, self._progress, os.getpid())
        with starting_workers():
            self._env: Any = _UncheckedAsyncVectorEnv([make_host], shared_memory=False, context="spawn")
        self._process = self._env.processes[0]

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def send(self, orders: Orders) -> None:
        first_slot = next(iter(orders))
        self._progress.note(first_slot, orders[first_slot][-1])  # So one slot answers for a worker that never begins.
        try:
            self._env.call_async("answer", orders)
        except OSError:
            self._process.kill()  # `receive` reports it.

    def receive(self, should_stop: Callable[[], bool]) -> dict[int, Reply]:
        """Return all the replies, or, if the process is lost, only the error of the slot that it was busy with."""
        try:
            while not self._env.parent_pipes[0].poll(_POLL_INTERVAL):
                if should_stop():
                    raise Interrupted
                if self._progress.seconds_busy > self._timeout:
                    return self._lost(f"the simulator hung in {self._progress.call} for longer than rollout.timeout")
            return self._env.call_wait()[0]
        except _DEAD_WORKER_ERRORS:
            self._process.join(_EXIT_WAIT)
            exit_code = self._process.exitcode
            return self._lost(f"the simulator's process died in {self._progress.call}, exit code {exit_code}")

    def _lost(self, cause: str) -> dict[int, Reply]:
        self.slots.clear()
        return {self._progress.slot: Reply(error=cause)}

    def close(self) -> None:
        # gymnasium's `close` waits for an answer, which a hung worker never gives.
        self._process.kill()
        self._process.join()
        for pipe in self._env.parent_pipes:
            if pipe is not None:
                pipe.close()
        self._env.closed = True


class _Progress:
    """Which request a worker is busy with, and since when. It is in shared memory, and so outlives the worker."""

    def __init__(self) -> None:
        self._values = multiprocessing.RawArray(ctypes.c_double, 3)  # The slot, whether it resets, and the time.

    def note(self, slot: int, request: Request) -> None:
        self._values[:] = [slot, request.action is None, time.monotonic()]

    @property
    def slot(self) -> int:
        return int(self._values[0])

    @property
    def call(self) -> str:
        return "reset" if self._values[1] else "step"

    @property
    def seconds_busy(self) -> float:
        return time.monotonic() - self._values[2]

    # gymnasium sends a worker its factory through cloudpickle, which would copy the memory and not share it.
    def __getstate__(self) -> bytes:
        return bytes(ForkingPickler.dumps(self._values))

    def __setstate__(self, state: bytes) -> None:
        self._values = pickle.loads(state)


class _UncheckedAsyncVectorEnv(AsyncVectorEnv):
    def _check_spaces(self) -> None:
        """Skip the check, which waits for the worker without a time limit. One factory cannot disagree with itself."""


def _host_in_worker(make_env: EnvFactory, progress: _Progress, parent_pid: int) -> Host:
    if os.getpid() != parent_pid:  # gymnasium builds one in the parent too, for its spaces.
        become_worker(parent_pid)
    return Host(make_env, progress.note)
