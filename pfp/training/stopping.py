"""Turning a signal into a request to save and stop."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_WAIT_FOR_WARNING = 3.0  # s. In a preemption, it may follow the SIGTERM that `scancel` sends alone.


class StopRequest:
    def __init__(self) -> None:
        self._received: set[int] = set()

    def is_set(self) -> bool:
        return bool(self._received)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """SIGTERM and SIGINT ask for a stop, and a second SIGINT stops at once. Under submitit, so does its
        warning of a preemption or a time limit, SIGUSR2."""
        numbers = [signal.SIGINT, signal.SIGTERM, *([signal.SIGUSR2] if under_submitit() else [])]
        before = {number: signal.signal(number, self._handle) for number in numbers}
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


def under_submitit() -> bool:
    return "SUBMITIT_FOLDER" in os.environ
