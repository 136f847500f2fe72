"""Driving one robot with a model in torch."""

import os
from functools import partial

import torch
from numpy.typing import NDArray

from pfp.control.choice import controller_for
from pfp.control.guard import Guard
from pfp.control.guarded import GuardedController
from pfp.control.joining import chunking_for
from pfp.control.ranking import USUAL_PROPOSALS, Ranking
from pfp.control.summary import ModelSummary
from pfp.core.errors import PfpError
from pfp.models.model import Model
from pfp.processing.action_limits import clamp_margin


class Controller(GuardedController):
    """Runs a model on one robot. Call `act` once a dataset step, and `reset` between episodes.

    The actions follow from the seed and the observations alone, unless they are computed in the background, where
    they also depend on how long that takes. A call that raises leaves no trace.

    Args:
        latency_steps: Skip this many dataset steps of each chunk.
        clamp: None holds actions near their recorded range, True holds them inside it, and False frees them.
        guard: Raise `PfpError` for an input far outside the training range, or for a dead camera.
        warn: Give a `RangeWarning` for an input that is only unusual.
        ensemble: Predict for every action, and average the chunks. None is as in training.
        ranker: A world model. It picks, of the policy's `proposals` chunks, the one that leads nearest to the goal.
        background: Compute the next chunk in a thread while the last one runs. Only an episode's first `act` waits.
        chunking: How the two are joined: `realtime`, `blend` or `switch`. None is the first that the policy can do.

    Attributes:
        spec: What it observes and predicts, with any planner's or ranker's needs.
    """

    def __init__(
        self,
        model: Model,
        seed: int = 0,
        *,
        latency_steps: int = 0,
        clamp: bool | None = None,
        guard: bool = True,
        warn: bool = True,
        ensemble: bool | None = None,
        ranker: Model | None = None,
        proposals: int = USUAL_PROPOSALS,
        background: bool = False,
        chunking: str | None = None,
    ) -> None:
        if isinstance(model, str | os.PathLike):
            raise PfpError(f"A Controller takes a model, not a path. Pass pfp.load({str(model)!r}).")
        if ranker is None and proposals != USUAL_PROPOSALS:
            raise PfpError("proposals has no effect without a ranker.")
        ranking = None if ranker is None else Ranking(ranker, proposals)
        batched = controller_for(model, latency_steps, ensemble, clamp_margin(clamp), ranking, background=background)
        batched.chunking = chunking and chunking_for(model, chunking)
        super().__init__(
            batched,
            _guard_of(model, stops=guard) if guard or warn else None,
            model.spec.vectors,
            seed,
            warn=warn,
            background=background,
            joins_chunks=ranker is None and not model.declaration.plans,
        )


def _guard_of(model: Model, stops: bool) -> Guard:
    language = model.preprocessor.language
    why_unfamiliar = None if language is None else language.why_unfamiliar
    return Guard(ModelSummary.of(model), stops, partial(_encoded_state, model), why_unfamiliar)


def _encoded_state(model: Model, state: NDArray) -> NDArray:
    """A world model reads the state as it was recorded."""
    form = model.preprocessor.state_form
    return state if form is None else form.encode(torch.from_numpy(state)).numpy()
