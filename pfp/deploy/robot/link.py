"""Calls to a robot's driver, a teleoperator's and the policy, each with a deadline."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

from pfp.core.errors import Interrupted, PfpError
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.signals import Stops

_POLL_SECONDS = 0.05  # How soon a signal is noticed in a long wait.


class Link:
    """Makes its calls in one thread, so that the loop can give up on one that hangs. The next gets a new thread.

    Args:
        is_direct: Call in the loop's own thread, with no deadline. A simulator's OpenGL belongs to that thread.

    Attributes:
        latest: The last call that was made in a thread.
    """

    def __init__(self, name: str, clock: Clock, stops: Stops, is_direct: bool) -> None:
        self.name = name
        self._clock = clock
        self._stops = stops
        self._worker = None if is_direct else clock.worker(f"pfp-{name}")
        self.latest: Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return self.latest is not None and not self.latest.done()

    def start(self, function: Callable[..., Any], *arguments: Any, can_be_stopped: bool = True) -> Future[Any]:
        if self._worker is None:
            call: Future[Any] = Future()
            try:
                with self._stops.at_once() if can_be_stopped else nullcontext():
                    call.set_result(function(*arguments))
            except (Exception, KeyboardInterrupt) as error:
                call = Future()
                call.set_exception(error)
            return call
        if self.is_busy:
            self._worker = self._clock.worker(f"pfp-{self.name}")
        self.latest = self._worker.submit(function, *arguments)
        return self.latest

    def ends_within(self, call: Future[Any], seconds: float, can_be_stopped: bool = True) -> bool:
        """Wait for a call. One that ends quickly is never broken off, so a signal leaves no bus in mid-message."""
        deadline = self._clock.now() + seconds
        while not self._clock.wait(call, min(_POLL_SECONDS, max(0.0, deadline - self._clock.now()))):
            if can_be_stopped:
                self._stops.check()
            if self._clock.now() >= deadline:
                return False
        return True

    def call(
        self, verb: str, seconds: float, function: Callable[..., Any], *arguments: Any, can_be_stopped: bool = True
    ) -> Any:
        """Return what a driver's `function` does. Its error or silence is a `PfpError`: "could not be `verb`"."""
        call = self.start(function, *arguments, can_be_stopped=can_be_stopped)
        if not self.ends_within(call, seconds, can_be_stopped):
            raise PfpError(f"The {self.name} could not be {verb}: it has not answered in {seconds:g} s.")
        error = call.exception()
        if isinstance(error, KeyboardInterrupt | Interrupted):
            raise Interrupted("Stopped on request.")
        if isinstance(error, PfpError):
            raise PfpError(f"The {self.name} could not be {verb}. {error}") from error
        if error is not None:
            raise PfpError(f"The {self.name} could not be {verb} ({type(error).__name__}: {error}).") from error
        return call.result()
