"""What a user adds to the Trainer. This module needs no Composer, so that a run without any need not wait for it."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pfp.core.errors import PfpError


@dataclass(frozen=True)
class Extras:
    """Composer objects that were built from what the user typed or passed, and never from a stored run.

    Attributes:
        trainer_objects: Those of the `trainer.*` arguments that are objects, such as a profiler.
        dropped_callbacks: The names of callbacks whose stored state the user means to give up.
        checks: Functions that may raise to stop the run. They are called after each step.
    """

    callbacks: Sequence[Any] = ()
    algorithms: Sequence[Any] = ()
    loggers: Sequence[Any] = ()
    trainer_objects: Mapping[str, Any] = field(default_factory=dict)
    dropped_callbacks: Collection[str] = ()
    checks: Sequence[Callable[[], None]] = ()

    @property
    def objects(self) -> list[Any]:
        return [*self.algorithms, *self.callbacks, *self.loggers]

    def require_callbacks(self, stateful_names: Sequence[str]) -> None:
        """Refuse to resume without the callbacks of these classes, since the state that they saved would be lost."""
        missing = Counter(stateful_names) - Counter(type(callback).__name__ for callback in self.callbacks)
        for name in missing:
            if name not in self.dropped_callbacks:
                raise PfpError(
                    f"The run has saved the state of the callback {name!r}, and pfp builds nothing because a stored "
                    f"run names it. Pass that callback again, or give its state up with +callbacks.{name}=null."
                )
