"""Ctrl-C, SIGTERM and a closed terminal, while a robot is connected."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pfp.core.errors import Interrupted

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def _handled_by(handler: Callable[[int, Any], Any]) -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in (_STOPS if is_main_thread else ())}
    try:
        yield
    finally:
        for number, earlier_handler in earlier.items():
            signal.signal(number, earlier_handler)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Let each of them unwind the block, and then raise `Interrupted`."""
    try:
        with _handled_by(signal.default_int_handler):
            yield
    except KeyboardInterrupt:
        raise Interrupted("Stopped on request.") from None


@contextmanager
def stops_deferred() -> Iterator[None]:
    """Finish the block first, as when it halts the robot or saves an episode."""
    received = []
    with _handled_by(lambda number, frame: received.append(number)):
        yield
    if received:
        raise KeyboardInterrupt
