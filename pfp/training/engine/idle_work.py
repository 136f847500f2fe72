"""Sparing each step the work of Composer's that changes nothing. A small model feels it."""

import os
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from composer import Trainer
from composer.core import Callback, Event
from composer.loggers import LoggerDestination
from composer.utils import dist


def skip_idle_work(trainer: Trainer, is_watched: bool) -> None:
    """`is_watched` leaves the events to Composer, for a user who logs their traces, or whose objects may change."""
    if dist.get_world_size() == 1:  # Composer would copy the three to the device and back, and wait for that.
        trainer._accumulate_time_across_ranks = _as_they_are  # type: ignore[method-assign]
    if os.environ.get("ENGINE_DEBUG"):
        return
    # Composer formats 150 messages a step, and only then looks at that variable.
    trainer.engine._debug_log = lambda event, msg: None  # type: ignore[method-assign]
    if not is_watched and trainer.state.profiler is None:
        _tell_only_listeners(trainer)
        trainer._train_data_spec.microbatch_transforms = _UncopiedBatch  # type: ignore[union-attr]


class _UncopiedBatch(dict):
    """Composer copies each batch, in case an algorithm changes it before the training metrics see it."""

    def __deepcopy__(self, copies: dict) -> "_UncopiedBatch":
        return self


def _as_they_are(num_samples: Any, num_tokens: int, batch_time: timedelta) -> tuple[int, int, timedelta]:
    return num_samples, num_tokens, batch_time


def _tell_only_listeners(trainer: Trainer) -> None:
    """Work out once which algorithms and callbacks each event calls, in Composer's order, and call only those."""
    engine = trainer.engine
    state = trainer.state
    loggers_last = sorted(state.callbacks, key=lambda callback: isinstance(callback, LoggerDestination))
    calls = {}  # By name, since Composer's events compare slowly.
    for event in Event:
        algorithms = engine._compile([each for each in state.algorithms if each.match(event, state)], event)
        methods = [algorithm.apply for algorithm in algorithms]
        methods += [callback.run_event for callback in _listeners(loggers_last, event)]
        calls[event.value] = [partial(method, event, state) for method in methods]

    def run_event(event: Event) -> dict:
        for call in calls[event.value]:
            call(engine.logger)
        return {}

    engine.run_event = run_event  # type: ignore[method-assign,assignment]


def _listeners(callbacks: Sequence[Callback], event: Event) -> list[Callback]:
    methods = ("run_event", event.value)
    return [
        callback
        for callback in callbacks
        if any(getattr(type(callback), name) is not getattr(Callback, name) for name in methods)
    ]
