"""The controller that a model declares."""

from typing import cast

from pfp.control.arrivals import BACKGROUND_TAKES_NO_LATENCY, AfterSteps, Arrival, FromThread
from pfp.control.batched import BatchedController
from pfp.control.joining import chunking_for
from pfp.control.planning import PlanningController
from pfp.control.ranking import Ranking, RankingController
from pfp.control.summary import ModelSummary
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
    background: bool = False,
) -> BatchedController:
    """Build it, with the arguments that `BatchedController` explains.

    With `delay_steps` or `chunking`, chunks arrive after a simulated delay. With `background`, they come from a thread.
    """
    if background or delay_steps or chunking:
        if model.why_not_delayed:
            raise PfpError(f"{model.why_not_delayed} So its chunks must arrive at once.")
        arrival: Arrival
        if background:
            if latency_steps or ranking:
                raise PfpError(BACKGROUND_TAKES_NO_LATENCY)
            if reason := why_no_background(model, ensemble):
                raise PfpError(reason)
            arrival = FromThread()
        else:
            if ranking or (model.description["ensemble"] if ensemble is None else ensemble):
                raise PfpError("rollout.delay_steps and rollout.chunking need rollout.ensemble=false, and no ranker.")
            arrival = AfterSteps(delay_steps)
        return BatchedController(model, 0, False, margin, chunking_for(model, chunking), arrival)
    if ranking is not None:
        return RankingController(cast(Policy, model), ranking, latency_steps, ensemble, margin)
    if not model.declaration.plans:
        return BatchedController(model, latency_steps, ensemble, margin)
    if ensemble:
        raise PfpError("A world model's plans are not ensembled. To plan more often, lower planner.execute.")
    return PlanningController(model.as_world_model(), latency_steps)  # Its plans never leave the recorded range.


def why_no_background(model: Model, ensemble: bool | None = None) -> str | None:
    """Say why a model's chunks cannot be computed while it acts, or return None if they can."""
    if model.declaration.plans:
        return "A world model's plan cannot be computed in the background. That needs a policy."
    return ModelSummary.of(model).why_no_background(ensemble)
