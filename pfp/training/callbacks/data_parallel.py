"""What the model needs, and does not need, from DDP on several ranks."""

from composer.core import Callback, State
from composer.loggers import Logger

from pfp.models.model import Model
from pfp.nets.batch_norm import BatchNorm


class DataParallel(Callback):
    """Has BatchNorm take the statistics of all ranks. Their buffers then stay equal without DDP's broadcast."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def fit_start(self, state: State, logger: Logger) -> None:
        if state.auto_microbatching:  # A rank that runs out of memory would leave the others waiting in a layer.
            return
        for layer in self._model.modules():
            if isinstance(layer, BatchNorm):
                layer.joins_ranks = True
        if not self._model.plugins:  # A plug-in's buffers may follow each rank's own samples.
            state.model.broadcast_buffers = False  # type: ignore[assignment]
