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

    With a `half_life` in steps, it gives the averages of Composer's EMA: the decay is 2 ** (-1 / half_life) from the
    start, and BatchNorm's running statistics are averaged too.
    """

    def __init__(self, model: nn.Module, power: float, max_decay: float, half_life: int | None = None) -> None:
        self._power = power
        self._max_decay = max_decay
        self._half_life = half_life
        self._parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self._batch_norms = {
            name: layer
            for name, layer in model.named_modules()
            if half_life and getattr(layer, "track_running_stats", False)
        }
        self._averages: dict[str, Tensor] = {}
        self._evaluation = ExitStack()

    @property
    def _live(self) -> dict[str, Tensor]:
        """The model's tensors that are averaged. Buffers are looked up anew, since a change of device replaces them."""
        statistics = {
            f"{name}.{statistic}": layer.get_buffer(statistic)
            for name, layer in self._batch_norms.items()
            for statistic in ("running_mean", "running_var")
        }
        return {**self._parameters, **statistics}

    def _decay(self, step: int) -> float:
        return 2 ** (-1 / self._half_life) if self._half_life else min(self._max_decay, 1 - step**-self._power)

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
            decay = self._decay(int(state.timestamp.batch))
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
        live = self._live
        for name, average in self._averages.items():
            raw = live[name].clone()
            live[name].copy_(average)
            average.copy_(raw)

    def state_dict(self) -> dict[str, Any]:
        return {"parameters": self._averages}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._averages = {name: state["parameters"][name].to(live.device) for name, live in self._live.items()}
