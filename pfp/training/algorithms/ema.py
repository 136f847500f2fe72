"""The moving average of the weights, which is what a run publishes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from composer.core import Algorithm, Event, State
from composer.loggers import Logger
from torch import Tensor, nn


class WarmupEMA(Algorithm):
    """An exponential moving average of the trained parameters, which validation sees in place of the raw ones.

    Update n, from 1, has the decay min(max_decay, 1 - n ** -power). Buffers are the live model's, never averaged.
    Composer's EMA has no warm-up, and leaves either set of weights in the model depending on the event. Here the
    model holds the raw ones except inside `applied`.
    """

    def __init__(self, model: nn.Module, power: float, max_decay: float) -> None:
        self._power = power
        self._max_decay = max_decay
        self._live = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self._averages: dict[str, Tensor] = {}
        self._evaluation = ExitStack()

    def match(self, event: Event, state: State) -> bool:
        return event in (Event.BATCH_END, Event.EVAL_BEFORE_ALL, Event.EVAL_AFTER_ALL)

    @torch.no_grad()
    def apply(self, event: Event, state: State, logger: Logger) -> None:
        if event == Event.EVAL_BEFORE_ALL:
            self._evaluation.enter_context(self.applied())
        elif event == Event.EVAL_AFTER_ALL:
            self._evaluation.close()
        elif not self._averages:
            self._averages = {name: parameter.detach().clone() for name, parameter in self._live.items()}
        else:
            decay = min(self._max_decay, 1 - int(state.timestamp.batch) ** -self._power)
            torch._foreach_lerp_(list(self._averages.values()), list(self._live.values()), 1 - decay)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The model holds the averages inside this block. It may not be nested."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for name, average in self._averages.items():
            raw = self._live[name].clone()
            self._live[name].copy_(average)
            average.copy_(raw)

    def state_dict(self) -> dict[str, Any]:
        return {"parameters": self._averages}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._averages = {name: state["parameters"][name].to(live.device) for name, live in self._live.items()}
