"""The callback that has a model show more of itself after each validation."""

from pathlib import Path

import torch
from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist
from matplotlib.image import imsave

from pfp.core.storage import staged
from pfp.data.sampling.split import Split
from pfp.models.model import Model


class ReviewCallback(Callback):
    """It runs inside Composer's evaluation, and so sees the averaged weights in evaluation mode."""

    def __init__(self, model: Model, data: Split, folder: Path) -> None:
        self._model, self._data, self._folder = model, data, folder

    def eval_end(self, state: State, logger: Logger) -> None:
        if dist.get_global_rank() != 0 or self._data.valid is None:
            return
        with torch.no_grad():
            review = self._model.review_validation(self._data.train, self._data.valid)
        logger.log_metrics({f"metrics/{name}": value for name, value in review.metrics.items()})
        if review.picture is not None:
            path = self._folder / "predictions" / f"step-{int(state.timestamp.batch)}.png"
            with staged(path) as partial:
                imsave(partial, review.picture, format="png")
            logger.upload_file("predictions", path)
