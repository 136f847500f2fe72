"""The controller that a model declares."""

from typing import cast

from pfp.control.batched import BatchedController
from pfp.control.delayed import DelayedController
from pfp.control.planning import PlanningController
from pfp.control.ranking import Ranking, RankingController
from pfp.core.errors import PfpError
from pfp.models.model import Model
from pfp.models.policy import Policy
from pfp.processing.action_limits import DEFAULT_MARGIN


def controller_for(
    model: Model,
    latency_steps: int = 0,
    ensemble: bool | None = None,
    margin: float | None = DEFAULT_MARGIN,
    ranking: Ranking | None = None,
    delay_steps: int = 0,
    chunking: str | None = None,
) -> BatchedController:
    """Build it, with the arguments that `BatchedController` and `DelayedController` explain.

    The controllers that need a policy refuse any other model.
    """
    if delay_steps or chunking:
        if ranking or (model.description["ensemble"] if ensemble is None else ensemble):
            raise PfpError("rollout.delay_steps and rollout.chunking need rollout.ensemble=false, and no ranker.")
        return DelayedController(cast(Policy, model), delay_steps, chunking, margin)
    if ranking is not None:
        return RankingController(cast(Policy, model), ranking, latency_steps, ensemble, margin)
    if not model.declaration.plans:
        return BatchedController(model, latency_steps, ensemble, margin)
    if ensemble:
        raise PfpError("A world model's plans are not ensembled. To plan more often, lower planner.execute.")
    return PlanningController(model.as_world_model(), latency_steps)  # Its plans never leave the recorded range.
