"""Deadlines for calls that have none, or whose own add up over retries.

Such a call runs in a daemon thread, which is left behind if it hangs. `concurrent.futures` would wait for it at exit.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

_POLL_SECONDS = 0.1
_PROBES_A_DEADLINE = 20

_Result = TypeVar("_Result")


class NoAnswer(TimeoutError):
    """A call has been given up. It may still take effect."""


def call_within(
    action: Callable[[], _Result], seconds: float | Callable[[], float], progress: Callable[[], object] = lambda: None
) -> _Result:
    """Return the result of `action`, or raise `NoAnswer` once the value of `progress` has stood still for `seconds`.

    A function as `seconds` lets another thread shorten the wait.
    """
    future: Future[_Result] = Future()
    threading.Thread(target=_fulfil, args=(future, action), name="pfp-call", daemon=True).start()
    seen = None
    probed_at = changed_at = time.monotonic()
    while not wait([future], _POLL_SECONDS).done:
        now = time.monotonic()
        limit = seconds() if callable(seconds) else seconds
        if now - probed_at > limit / _PROBES_A_DEADLINE or now - changed_at > limit:
            probed_at = now
            if (latest := progress()) != seen:
                seen = latest
                changed_at = now
            elif now - changed_at > limit:
                raise NoAnswer(f"no answer for {now - changed_at:.0f} s")
    return future.result()


class DaemonExecutor:
    """A `ThreadPoolExecutor` whose threads do not hold up the end of the process. `shutdown` never waits."""

    def __init__(self, max_workers: int) -> None:
        self._max_workers = max_workers
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._workers = 0

    def submit(self, action: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        self._tasks.put(partial(_fulfil, future, partial(action, *arguments)))
        if self._workers < self._max_workers:
            self._workers += 1
            threading.Thread(target=self._work, name="pfp-transfer", daemon=True).start()
        return future

    def shutdown(self, wait: bool = True) -> None:
        self._tasks.put(None)

    def _work(self) -> None:
        for task in iter(self._tasks.get, None):
            task()
        self._tasks.put(None)  # For the next worker.


def _fulfil(future: Future[_Result], action: Callable[[], _Result]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(action())
    except BaseException as error:
        future.set_exception(error)
