"""The thread that encodes and writes a recording, and the queue of steps before it.

A thread is enough, since the codecs release the GIL. Unlike a process, it needs no main guard in a user's script.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.writing.recording import Recording

Step = Mapping[str, NDArray]
Work = Callable[[], None]

_PUBLISH_SECONDS = 0.5
_STALLED_SECONDS = 30  # A wait on the thread ends after so long without progress.


class BackgroundWriter:
    """A thread that takes steps into a `Recording`, which nothing else may change while it has work.

    When a write fails, the thread keeps what it has and pauses, until `end` or `close` tries again.

    Args:
        release: What the thread calls last.
    """

    def __init__(self, recording: Recording, release: Callable[[], None]) -> None:
        self._recording = recording
        self._release = release
        self._changed = threading.Condition()
        self._steps: deque[Step] = deque()
        self._ending: Work | None = None
        self._failure: Exception | None = None
        self._is_broken = False  # Whether a step was half encoded, after which only a discard is safe.
        self._is_closing = False
        self._is_closed = False
        self._publish_at = math.inf
        # A daemon, because the exit handler that saves the open episode runs only after other threads have ended.
        self._thread = threading.Thread(target=self._run, name="pfp-recorder", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        """How many steps wait to be encoded."""
        return len(self._steps)

    def put(self, step: Step) -> None:
        with self._changed:
            self._steps.append(step)
            self._changed.notify_all()

    def require_ready(self) -> None:
        """Raise what made the thread pause, if anything did, and wait for an `end` that Ctrl-C interrupted."""
        self._wait_for(lambda: self._ending is None)

    def wait_for_backlog(self, steps: int) -> None:
        """Wait until at most so many steps wait."""
        self._wait_for(lambda: len(self._steps) <= steps)

    def end(self, ending: Work, drops_steps: bool = False) -> None:
        """Let the thread call `ending` once it has taken every step, and wait for that."""
        with self._changed:
            if drops_steps:
                self._steps.clear()
            self._ending = ending
            self._resume(even_if_broken=drops_steps)
        self.require_ready()

    def close(self, ending: Work) -> None:
        """Like `end`, and the thread then stops, whether or not that worked. An `end` that is not done goes first."""
        with self._changed:
            self._ending = self._ending or ending
            self._is_closing = True
            self._resume()
        if threading.current_thread() is not self._thread:  # The garbage collector may close it from there.
            self._wait_for(lambda: self._is_closed, until_failure=False)

    def _resume(self, even_if_broken: bool = False) -> None:
        if self._failure is not None and (even_if_broken or not self._is_broken):
            self._failure = None
            self._is_broken = False
        self._changed.notify_all()

    def _wait_for(self, is_done: Callable[[], bool], until_failure: bool = True) -> None:
        path = self._recording.path
        with self._changed:
            while not is_done() and not (until_failure and self._failure):
                if not self._changed.wait(_STALLED_SECONDS):
                    raise PfpError(f"Nothing could be written to {path} for {_STALLED_SECONDS} s. Is its disk lost?")
            if self._failure is None:
                return
            can_retry = not self._is_broken and not self._is_closing
            raise PfpError(
                f"Cannot record to {path} ({type(self._failure).__name__}: {self._failure}). Earlier episodes are "
                "whole, and what was written of the open one stays, marked as cut short."
                + (" To keep all of it, fix that and call `end_episode`." if can_retry else "")
            ) from self._failure

    def _run(self) -> None:
        while work := self._next_work():
            failure = None
            try:
                work()
            except Exception as error:  # The caller's next call raises it.
                failure = error
            with self._changed:
                self._failure = failure
                if failure is None and work is self._ending:
                    self._ending = None
                self._changed.notify_all()
        self._release()
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _next_work(self) -> Work | None:
        """Wait for something to do, and return it. Return None once nothing more will come."""
        with self._changed:
            while True:
                seconds_left = self._publish_at - time.monotonic()
                if self._failure is None:
                    if seconds_left <= 0:
                        self._publish_at = math.inf
                        return self._recording.publish
                    if self._steps:
                        return partial(self._take, self._steps.popleft())
                    if self._ending is not None:
                        return self._ending
                if self._is_closing:
                    return None
                self._changed.wait(_PUBLISH_SECONDS if self._failure else min(seconds_left, _PUBLISH_SECONDS))

    def _take(self, step: Step) -> None:
        self._is_broken = True
        self._recording.add(step)
        self._is_broken = False
        self._publish_at = min(self._publish_at, time.monotonic() + _PUBLISH_SECONDS)
        self._recording.write()
