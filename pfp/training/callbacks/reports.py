"""Logging a model's `validation_report`."""

from pathlib import Path

import torch
from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist
from matplotlib.image import imsave

from pfp.core.storage import staged
from pfp.data.sampling.split import Split
from pfp.models.model import Model


class ValidationReporter(Callback):
    """It runs inside Composer's evaluation, and so sees the averaged weights in evaluation mode."""

    def __init__(self, model: Model, data: Split, folder: Path) -> None:
        self._model = model
        self._data = data
        self._folder = folder

    def eval_end(self, state: State, logger: Logger) -> None:
        if dist.get_global_rank() != 0 or self._data.valid is None:
            return
        with torch.no_grad():
            report = self._model.validation_report(self._data.train, self._data.valid)
        logger.log_metrics({f"metrics/{name}": value for name, value in report.metrics.items()})
        if report.picture is not None:
            path = self._folder / "predictions" / f"step-{int(state.timestamp.batch)}.png"
            with staged(path) as partial:
                imsave(partial, report.picture, format="png")
            logger.upload_file("predictions", path)
