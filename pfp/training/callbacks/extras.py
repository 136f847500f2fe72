"""The callbacks that keep pfp's promises around a user's own callbacks and algorithms."""

import random
import weakref
from typing import Any

import numpy as np
from composer.core import Callback, State
from composer.loggers import Logger

from pfp.training.callbacks.step import seed_torch, step_seed
from pfp.training.config.timetable import last_step
from pfp.training.engine.extras import RemoteCopy


class NoStoredCode(Callback):
    """Stops Composer from evaluating the text that a checkpoint stores about its algorithms.

    It would do so to build those that the run was not given. Its `load_exclude_algorithms` is ignored by autoresume.
    """

    def init(self, state: State, logger: Logger) -> None:
        assert hasattr(state, "_apply_required_algorithms")
        state._apply_required_algorithms = lambda *arguments, **keywords: None  # type: ignore[method-assign]


class ReseedEverything(Callback):
    """Makes what the user's objects draw from Python's, NumPy's and torch's global generators follow from the step."""

    def __init__(self, seed: int, device_type: str) -> None:
        self._seed = seed
        self._device_type = device_type

    def before_dataloader(self, state: State, logger: Logger) -> None:
        seed = step_seed(self._seed, state) + 1  # Not the seed that dropout gets for this step.
        random.seed(seed)
        np.random.seed(seed % 2**32)
        seed_torch(seed, self._device_type)


class LeaseCheck(Callback):
    """Stops the run once another machine has taken its remote copy over."""

    def __init__(self, remote_copy: RemoteCopy) -> None:
        self._remote_copy = remote_copy

    def batch_end(self, state: State, logger: Logger) -> None:
        self._remote_copy.require_lease()


class EarlyEnd(Callback):
    """Remembers that a callback ended training before its duration, so that a resumed run does not train on."""

    def __init__(self, total_steps: int) -> None:
        self._total_steps = total_steps

    def init(self, state: State, logger: Logger) -> None:
        self._state = weakref.proxy(state)

    def state_dict(self) -> dict[str, Any]:
        return {"total_steps": self._total_steps, "last_step": last_step(self._state)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["total_steps"] == self._total_steps:  # A run that is given a longer duration does train on.
            self._state.max_duration = f"{state['last_step']}ba"
