"""Logging each joint's validation error in its own unit, beside that of repeating the last action."""

import logging
import re
from itertools import chain

from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist

from pfp.core.tables import format_table
from pfp.data.sampling.windows import Mixture
from pfp.evaluation.offline.metrics import parts_of
from pfp.evaluation.offline.names import (
    CONSTANT_PART_ERROR,
    POLICY,
    POLICY_RMSE,
    PREDICTORS,
    REPEAT,
    REPEAT_RMSE,
    PartName,
)
from pfp.evaluation.offline.validation import validation_errors
from pfp.models.policy import Policy
from pfp.training.loggers.metrics_log import MetricsLog

log = logging.getLogger(__name__)

_MAX_SHOWN_PARTS = 14  # Two arms and their grippers.
_UNPORTABLE = re.compile(r"[^\w\-./ ]")  # MLflow raises on a metric whose name has one of these.


class ActionErrors(Callback):
    """It runs inside Composer's evaluation, and so sees the averaged weights. It keeps no state, and draws no noise
    but from the windows' keys.
    """

    def __init__(self, model: Policy, valid: Mixture, max_windows: int | None) -> None:
        self._model = model
        self._valid = valid
        self._max_windows = max_windows

    def eval_end(self, state: State, logger: Logger) -> None:
        model = self._model
        share = validation_errors(model, self._valid, self._max_windows, dist.get_global_rank(), dist.get_world_size())
        pieces = list(chain(*dist.all_gather_object(share)))
        if dist.get_global_rank() != 0 or not pieces:
            return
        total = sum(pieces[1:], pieces[0])
        parts = list(parts_of(model))
        of_policy, of_repeating = (
            dict(zip(parts, total.rms(predictor, model.n_action_steps), strict=True)) for predictor in (POLICY, REPEAT)
        )

        metrics = {part.metric(POLICY_RMSE): error for part, error in of_policy.items()}
        metrics |= {part.metric(REPEAT_RMSE): error for part, error in of_repeating.items()}
        portable = {_UNPORTABLE.sub("_", name): error for name, error in metrics.items()}
        for destination in logger.destinations:
            named = metrics if isinstance(destination, MetricsLog) else portable
            destination.log_metrics(named, int(state.timestamp.batch))
        log.info(
            "Step %d: validation RMS errors of the %d executed actions of each chunk\n%s",
            int(state.timestamp.batch),
            model.n_action_steps,
            _table(of_policy, of_repeating),
        )


def _table(of_policy: dict[PartName, float], of_repeating: dict[PartName, float]) -> str:
    """Of many parts, show those in which the policy does worst beside the baseline."""

    def ratio(part: PartName) -> float:
        return of_policy[part] / of_repeating[part] if of_repeating[part] > CONSTANT_PART_ERROR else 0

    worst = sorted(of_policy, key=ratio, reverse=True)[:_MAX_SHOWN_PARTS]
    rows = [[str(part), f"{of_policy[part]:.3g}", f"{of_repeating[part]:.3g}"] for part in of_policy if part in worst]
    table = format_table(["", PREDICTORS[POLICY], PREDICTORS[REPEAT]], rows)
    if len(worst) == len(of_policy):
        return table
    return f"{table}\nThese are the {len(worst)} worst of {len(of_policy)}. metrics.jsonl and curves.png have all."
