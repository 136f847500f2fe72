"""The progress bar of a run."""

from typing import Any

from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist
from tqdm import tqdm

# For a terminal tqdm could redraw faster, but a cluster's log file keeps every drawing.
_SECONDS_BETWEEN_DRAWINGS = 2.0


class Progress(Callback):
    """One bar for the whole run, with the time left. Composer's own starts afresh at each epoch."""

    def __init__(self, total_steps: int) -> None:
        self._total_steps = total_steps
        self._bar: Any = None

    def fit_start(self, state: State, logger: Logger) -> None:
        self._bar = tqdm(
            desc="Training",
            total=self._total_steps,
            initial=int(state.timestamp.batch),
            unit="step",
            smoothing=0.02,
            mininterval=_SECONDS_BETWEEN_DRAWINGS,
            maxinterval=60,
            disable=dist.get_global_rank() != 0,
        )

    def batch_end(self, state: State, logger: Logger) -> None:
        self._bar.set_postfix_str(f"loss {state.total_loss_dict['loss/train/total']:.4f}", refresh=False)
        self._bar.update()

    def fit_end(self, state: State, logger: Logger) -> None:
        self._bar.close()

    def close(self, state: State, logger: Logger) -> None:
        if self._bar is not None:
            self._bar.close()
