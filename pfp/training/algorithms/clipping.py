"""Clipping the gradients' norm."""

import composer.algorithms
import torch
from composer.core import Event, State
from composer.loggers import Logger

from pfp.tensors.cuda_graphs import CudaGraphs


class GradientClipping(composer.algorithms.GradientClipping):
    """Composer's, whose name checkpoints hold. That one searches the model for its parameters at every step."""

    def __init__(self, model: torch.nn.Module, max_norm: float, graphs: CudaGraphs | None = None) -> None:
        super().__init__("norm", max_norm)
        self._parameters = list(model.parameters())
        self._graphs = graphs

    def apply(self, event: Event, state: State, logger: Logger) -> None:
        if event != Event.AFTER_TRAIN_BATCH:
            return
        if self._graphs:
            self._graphs.run(self._clip)
        else:
            self._clip()

    def _clip(self) -> None:
        torch.nn.utils.clip_grad_norm_(self._parameters, self.clipping_threshold)
