"""The memory that simulators take."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Footprint:
    """In megabytes: a worker process with its `first` simulator, and each `further` one in that process."""

    first: int
    further: int

    def total(self, simulators: int, processes: int) -> int:
        started = min(simulators, processes)
        return started * self.first + (simulators - started) * self.further
