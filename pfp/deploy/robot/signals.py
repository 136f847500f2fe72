"""Ctrl-C, SIGTERM and every other signal that would end or suspend the process while a robot is connected."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pfp.core.errors import Interrupted

# Ctrl-Z would suspend the process with a speed in force.
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_FROM_ELSEWHERE = (signal.SIGTERM, signal.SIGHUP)
_UNLESS_IN_USE = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)


class Stops:
    """Notes a signal, for the loop to act on where it can. So none lands in the middle of a halt or of a save.

    Attributes:
        is_attended: False once a signal has come that no key sends, after which nobody is asked anything.
    """

    def __init__(self) -> None:
        self.is_attended = True
        self._is_requested = False
        self._raises_at_once = False

    def request(self, number: int, frame: Any = None) -> None:
        self._is_requested = True
        self.is_attended &= number in _FROM_THE_KEYBOARD
        if self._raises_at_once:
            self.check()

    def check(self) -> None:
        """Raise `Interrupted` if a signal has come since the last check."""
        if self._is_requested:
            self._is_requested = False
            self._raises_at_once = False
            raise Interrupted("Stopped on request.")

    def forget(self) -> None:
        self._is_requested = False

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Let a signal break into a block that cannot check, such as a question."""
        try:
            self._raises_at_once = True
            self.check()
            yield
        finally:
            self._raises_at_once = False

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        unused = [number for number in _UNLESS_IN_USE if signal.getsignal(number) == signal.SIG_DFL]
        is_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [*_FROM_THE_KEYBOARD, *_FROM_ELSEWHERE, *unused] if is_main_thread else []
        earlier = {number: signal.signal(number, self.request) for number in numbers}
        try:
            yield
            self.check()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
