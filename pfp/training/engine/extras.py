"""What a user adds to the Trainer. This module needs no Composer, so that a run without any need not wait for it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pfp.core.errors import PfpError
from pfp.training.cluster.stopping import StopRequest


class RemoteCopy(Protocol):
    """What keeps a copy of the run's folder elsewhere."""

    def start(self, keep: int) -> None:
        """Begin to upload, once the command has been accepted. The copy keeps `keep` checkpoints."""

    def require_lease(self) -> None:
        """Raise if another machine has taken the run over."""

    def finish_after_a_stop(self) -> None:
        """Upload what is left, without raising."""


@dataclass(frozen=True)
class Extras:
    """Composer objects that were built from what the user typed or passed, and never from a stored run.

    Attributes:
        callbacks, algorithms, loggers: Each object by the name under which its state is saved.
        trainer_objects: Those of the `trainer.*` arguments that are objects, such as a profiler.
        dropped_callbacks: The names of callbacks whose stored state the user means to give up.
        stop: Shared by the training and by the upload that follows it.
    """

    callbacks: Mapping[str, Any] = field(default_factory=dict)
    algorithms: Mapping[str, Any] = field(default_factory=dict)
    loggers: Mapping[str, Any] = field(default_factory=dict)
    trainer_objects: Mapping[str, Any] = field(default_factory=dict)
    dropped_callbacks: Collection[str] = ()
    remote_copy: RemoteCopy | None = None
    stop: StopRequest = field(default_factory=StopRequest)

    @property
    def by_key(self) -> dict[str, Any]:
        """Every object, by a key such as `callbacks.speed`."""
        sections = {"algorithms": self.algorithms, "callbacks": self.callbacks, "loggers": self.loggers}
        return {f"{section}.{name}": added for section, named in sections.items() for name, added in named.items()}

    @property
    def stateful_callbacks(self) -> dict[str, str]:
        """The class of each callback that has state, by the callback's name."""
        return {name: type(callback).__name__ for name, callback in self.callbacks.items() if callback.state_dict()}

    def require_callbacks(self, saved: Mapping[str, str]) -> None:
        """Refuse to resume without the `stateful_callbacks` that were `saved`, since their state would be lost."""
        for name, class_name in saved.items():
            if name not in self.dropped_callbacks and type(self.callbacks.get(name)).__name__ != class_name:
                raise PfpError(
                    f"The run has saved the state of the callback {name!r}, a {class_name}, and pfp builds nothing "
                    "because a stored run names it. Pass that callback again in the same way, or give its state up "
                    f"with +callbacks.{name}=null."
                )


def named_by_class(objects: Sequence[Any]) -> dict[str, Any]:
    """Name objects that were passed in Python: `Counter`, `Counter_2` and so on."""
    uses: Counter[str] = Counter()
    named = {}
    for added in objects:
        name = type(added).__name__
        uses[name] += 1
        named[name if uses[name] == 1 else f"{name}_{uses[name]}"] = added
    return named
