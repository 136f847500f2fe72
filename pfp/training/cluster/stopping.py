"""Turning a signal into a request to save and stop."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_WAIT_FOR_WARNING = 3.0  # s. In a preemption, it may follow the SIGTERM that `scancel` sends alone.


class StopRequest:
    """`on_request` is called by the signal handler."""

    def __init__(self, on_request: Callable[[], None] = lambda: None) -> None:
        self._on_request = on_request
        self._received: set[int] = set()

    def is_set(self) -> bool:
        return bool(self._received)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take SIGTERM and SIGINT, and submitit's warning SIGUSR2, as requests to stop. A second SIGINT stops at once.

        Python cannot set a handler outside the main thread, nor put back one that C code installed. Those are left.
        """
        numbers = [signal.SIGINT, signal.SIGTERM]
        if under_submitit():
            numbers.append(signal.SIGUSR2)
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        replaceable = [number for number in numbers if signal.getsignal(number) is not None]
        before = {number: signal.signal(number, self._handle) for number in replaceable}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def hand_over_to_submitit(self) -> None:
        """After the save, give submitit the warning that was held back: its handler requeues the job."""
        if signal.SIGUSR2 in self._received:
            signal.raise_signal(signal.SIGUSR2)
        elif signal.SIGTERM in self._received and under_submitit():
            time.sleep(_WAIT_FOR_WARNING)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.add(number)
        self._on_request()


def under_submitit() -> bool:
    return "SUBMITIT_FOLDER" in os.environ
