"""Time and threads, as the robot's loop uses them. Tests put a clock of their own in its place."""

import time
from concurrent.futures import Future, wait
from typing import Any

from pfp.core.daemon import DaemonWorker


class Clock:
    def now(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def worker(self, name: str) -> DaemonWorker:
        return DaemonWorker(name)

    def wait(self, call: Future[Any], seconds: float) -> bool:
        """Tell whether a worker's call ends within `seconds`."""
        return bool(wait([call], seconds).done)
