"""Keeping the sum of the ranks' gradients in one order."""

from composer.core import Algorithm, Event, State
from composer.loggers import Logger


class SteadyReduction(Algorithm):
    """Keeps DDP from regrouping its gradient buckets after the first step, which it does unless it is looking for
    unused parameters. From three ranks on, the grouping sets the order of each sum, so a resumed run would differ."""

    @property
    def find_unused_parameters(self) -> bool:
        return True

    def match(self, event: Event, state: State) -> bool:
        return False

    def apply(self, event: Event, state: State, logger: Logger) -> None:
        """Composer reads only the property."""
