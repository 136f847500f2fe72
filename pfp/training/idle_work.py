"""Sparing each step the work of Composer's that changes nothing. A small model feels it."""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from composer import Trainer
from composer.core import Callback, Event
from composer.utils import dist


def skip_idle_work(trainer: Trainer, has_users_objects: bool) -> None:
    """`has_users_objects` leaves the events alone, since a user's callback or algorithm may change as it runs."""
    if dist.get_world_size() == 1:  # Composer would copy the three to the device and back, and wait for that.
        trainer._accumulate_time_across_ranks = _as_they_are  # type: ignore[method-assign]
    if os.environ.get("ENGINE_DEBUG"):
        return
    # Composer formats 150 messages a step, and only then looks at that variable.
    trainer.engine._debug_log = lambda event, msg: None  # type: ignore[method-assign]
    if not has_users_objects and trainer.state.profiler is None:
        _tell_only_listeners(trainer)
        trainer._train_data_spec.microbatch_transforms = _UncopiedBatch  # type: ignore[union-attr]


class _UncopiedBatch(dict):
    """Composer copies each batch, in case an algorithm changes it before the training metrics see it."""

    def __deepcopy__(self, copies: dict) -> "_UncopiedBatch":
        return self


def _as_they_are(num_samples: Any, num_tokens: int, batch_time: timedelta) -> tuple[int, int, timedelta]:
    return num_samples, num_tokens, batch_time


def _tell_only_listeners(trainer: Trainer) -> None:
    """Make each event call only the callbacks that have a method for it, and do nothing if nothing awaits it."""
    engine = trainer.engine
    state = trainer.state
    run_event = engine.run_event
    run_callbacks = engine._run_callbacks
    # By name, since Composer's events compare slowly.
    listeners = {event.value: set(_listeners(state.callbacks, event)) for event in Event}
    matched = {event.value for event in Event if any(each.match(event, state) for each in state.algorithms)}

    def run_if_awaited(event: Any) -> Any:
        name = Event(event).value
        return run_event(event) if listeners[name] or name in matched else {}

    def run_listeners(event: Any, callbacks: Sequence[Callback] | None = None) -> None:
        listening = listeners[Event(event).value]
        candidates = state.callbacks if callbacks is None else callbacks
        run_callbacks(event, [callback for callback in candidates if callback in listening])

    engine.run_event = run_if_awaited  # type: ignore[method-assign]
    engine._run_callbacks = run_listeners  # type: ignore[method-assign]


def _listeners(callbacks: Sequence[Callback], event: Event) -> list[Callback]:
    methods = ("run_event", event.value)
    return [
        callback
        for callback in callbacks
        if any(getattr(type(callback), name) is not getattr(Callback, name) for name in methods)
    ]
