"""A policy proposes chunks, and a world model picks the one that leads nearest to the goal (after Qi et al., 2025)."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from einops import rearrange, repeat
from numpy.typing import NDArray
from torch import Tensor

from pfp.control.batch_sizes import batch_size_for, in_batches
from pfp.control.batched import BatchedController, predict_chunks
from pfp.control.executor import History
from pfp.control.imagination import Imagination
from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Goal, Spec
from pfp.data.episodes import are_one_rate
from pfp.models.model import Model
from pfp.models.policy import Policy
from pfp.models.world_model import WorldModel
from pfp.runs.bundle import model_hash
from pfp.tensors.precision import exact_float32
from pfp.tensors.threads import Workers

USUAL_PROPOSALS = 16


@dataclass(frozen=True)
class Ranking:
    """The world model that ranks, and how many chunks it chooses among."""

    ranker: Model
    proposals: int = USUAL_PROPOSALS

    def provenance(self) -> dict[str, Any]:
        """Return what a result says of it."""
        cost = {
            key: self.ranker.as_world_model().planning.get(key) for key in ("cost", "proprio_weight", "proprio_entries")
        }
        return {"bundle_hash": model_hash(self.ranker), "proposals": self.proposals, **cost}


class RankingController(BatchedController):
    """It observes what either model does, and needs a goal. The first proposal is what the policy would do alone."""

    def __init__(self, policy: Policy, ranking: Ranking, *arguments: Any) -> None:
        require_count("The number of proposals", ranking.proposals)
        if not isinstance(ranking.ranker, Model):
            raise PfpError(f"A ranker is a model from pfp.load, not a {type(ranking.ranker).__name__}.")
        self._ranker: WorldModel = ranking.ranker.as_world_model()
        _require_a_pair(policy, self._ranker)
        self._proposals = ranking.proposals
        self._imagination = Imagination(self._ranker)
        self._batch_size = batch_size_for(self._ranker.planning.get("batch_size"))
        super().__init__(policy, *arguments)

    def _acting_spec(self) -> Spec:
        spec = self._model.spec
        further_columns = [column for column in self._ranker.spec.observations if column.key not in spec.keys]
        goal = spec.goal or Goal("task", keys=())
        goal_keys = tuple(dict.fromkeys([*goal.keys, *self._ranker.spec.keys]))
        return replace(spec, observations=(*spec.observations, *further_columns), goal=replace(goal, keys=goal_keys))

    @property
    def trained_on(self) -> Collection[str]:
        return [*super().trained_on, *self._ranker.description["trained_on"]]

    def set_goal(self, slot: int, goal: Any) -> None:
        self._imagination.forget_goal(slot)
        super().set_goal(slot, goal)

    @torch.no_grad()
    @exact_float32()
    def predict(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> NDArray:
        # First, because the policy replaces the frames' images by its own features.
        goals = {history.slot: self._goal_of(history.slot) for history in histories}
        situations = self._imagination.situations([history.frames[-1] for history in histories], goals)

        chunks = self._propose(histories, rng_keys)
        device = self._ranker.preprocessor.action_range.low.device
        episodes = repeat(torch.arange(len(histories), device=device), "b -> (b proposal)", proposal=self._proposals)

        def cost(actions: Tensor, episodes: Tensor) -> Tensor:
            return self._imagination.costs(situations, actions, episodes)

        return self._cheapest(chunks, in_batches(cost, chunks.to(device), episodes, self._batch_size, Workers()).cpu())

    def _propose(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> Tensor:
        """Return raw (B * proposals, H, A) chunks, as they would be executed."""
        chunks = predict_chunks(self._model, self._batch_of(histories, rng_keys), self._proposals)
        return self._limits(torch.from_numpy(chunks))

    def _cheapest(self, chunks: Tensor, costs: Tensor) -> NDArray:
        """Choose each episode's chunk by the (B * proposals,) costs."""
        best = rearrange(costs, "(b proposal) -> b proposal", proposal=self._proposals).argmin(dim=1)
        return chunks[torch.arange(len(best)) * self._proposals + best].numpy()


def _require_a_pair(policy: Policy, ranker: WorldModel) -> None:
    if policy.declaration.plans:
        raise PfpError("A ranker chooses among the chunks of a policy, and this model plans.")
    if math.prod(policy.noise_shape) == 0:
        raise PfpError("This policy draws no noise, so all its proposals would be the same.")
    disagreement = _disagreement(policy.spec, ranker.spec) or _other_order(policy, ranker)
    if disagreement:
        raise PfpError(f"The policy and the world model do not fit each other: {disagreement}.")
    if len(policy.spec.action_offsets) < ranker.step_size:
        raise PfpError(
            f"The policy's chunk of {len(policy.spec.action_offsets)} actions is shorter than the world model's step "
            f"of {ranker.step_size}."
        )


def _other_order(policy: Policy, ranker: WorldModel) -> str | None:
    """Name a vector whose joints the two were trained with in different orders."""
    for key, names in policy.description["names"].items():
        others = ranker.description["names"].get(key, names)
        if others != names and sorted(others) == sorted(names):
            return f"{key!r} is [{', '.join(names)}] in one and [{', '.join(others)}] in the other"
    return None


def _disagreement(policy: Spec, ranker: Spec) -> str | None:
    """Say what differs, with the policy's value first."""
    pairs: dict[str, tuple[object, object]] = {
        "the actions' column": (policy.action_key, ranker.action_key),
        "the actions' size": (policy.action_size, ranker.action_size),
        "the steps between actions": (policy.stride, ranker.stride),
        "dataset.action_offset": (policy.action_offsets[0], ranker.action_offsets[0] - ranker.obs_offsets[0]),
    }
    if policy.action_layout and ranker.action_layout:
        pairs["the actions' layout"] = (policy.action_layout.words(), ranker.action_layout.words())
    if policy.control_hz and ranker.control_hz and not are_one_rate([policy.control_hz, ranker.control_hz]):
        pairs["the rate in Hz"] = (policy.control_hz, ranker.control_hz)
    for column in policy.observations:
        for other in ranker.observations:
            if column.key == other.key:
                pairs[f"the shape of {column.key!r}"] = (column.shape, other.shape)
                pairs[f"the cropping of {column.key!r}"] = (column.crop_box, other.crop_box)

    for name, (of_policy, of_ranker) in pairs.items():
        if of_policy != of_ranker:
            return f"{name} is {of_policy} in one and {of_ranker} in the other"
    return None
