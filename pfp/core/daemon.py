"""A thread for calls that may never return."""

import atexit
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any

_Job = tuple[Future[Any], Callable[[], Any]]

_SECONDS_AT_EXIT = 2.0
_unsettled: set[Future[Any]] = set()
# A thread that is cut off inside torch aborts the process, so a call that is merely slow may end first.
atexit.register(lambda: wait(list(_unsettled), _SECONDS_AT_EXIT))


class DaemonWorker:
    """Runs calls in turn, like a `ThreadPoolExecutor` of one thread. But Python's exit does not wait for a hung one."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        threading.Thread(target=_work, args=[self._jobs], name=name, daemon=True).start()
        weakref.finalize(self, self._jobs.put, None)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        _unsettled.add(future)
        future.add_done_callback(_unsettled.discard)
        self._jobs.put((future, partial(function, *arguments)))
        return future


def _work(jobs: "SimpleQueue[_Job | None]") -> None:
    while job := jobs.get():
        _settle(*job)
        del job  # Or the waiting thread would keep the worker's owner alive.


def _settle(future: Future[Any], call: Callable[[], Any]) -> None:
    try:
        result = call()
    except BaseException as error:  # A driver's sys.exit too, which would end only this thread.
        future.set_exception(error)
    else:
        future.set_result(result)
