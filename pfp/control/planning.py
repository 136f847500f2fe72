"""A world model and a planner as a controller."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pfp.control.batched import BatchedController, Frame
from pfp.control.planners import Problem
from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.registry import build
from pfp.core.spec import Goal, Spec
from pfp.models.latent_world.model import LatentWorldModel
from pfp.models.latent_world.tokens import VISUAL, Latents
from pfp.models.model import picture_of
from pfp.processing.action_limits import NEAR
from pfp.tensors.precision import exact_float32


@dataclass(frozen=True)
class PlanSettings:
    """The `planner.*` keys that all planners share. conf/train.yaml explains them."""

    horizon: int
    execute: int | None
    warm_start: bool
    cost: str
    proprio_weight: float
    batch_size: int
    smoothing: int

    def __post_init__(self) -> None:
        for name in ("horizon", "batch_size", "smoothing", *["execute"] * (self.execute is not None)):
            require_count(f"planner.{name}", getattr(self, name))
        require_choice("planner.cost", self.cost, ("last", "all"))
        if (self.execute or 0) > self.horizon:
            raise PfpError(f"planner.execute={self.execute} is more than planner.horizon={self.horizon}.")
        if not (isinstance(self.proprio_weight, int | float) and self.proprio_weight >= 0):
            raise PfpError(f"planner.proprio_weight must be at least 0, but is {self.proprio_weight!r}.")


SHARED_KEYS = tuple(field.name for field in fields(PlanSettings))


class PlanningController(BatchedController):
    """Plans from the newest frame alone. It is given frames and a goal, and never learns whether that is reached."""

    def __init__(self, model: LatentWorldModel, latency_steps: int = 0) -> None:
        if model.predictor is None:
            raise PfpError("This world model has no predictor, so it cannot plan. Train it with rollout.episodes=0.")
        options = dict(model.planning)
        self.settings = PlanSettings(**{name: options.pop(name, None) for name in SHARED_KEYS})
        self._world, self._planner = model, build("planner", options)
        self._goals: dict[int, Latents] = {}
        self._plans: dict[int, tuple[Latents, Tensor]] = {}  # The start, and the normalised actions.
        self._pictures: dict[int, Tensor] = {}
        super().__init__(model, latency_steps, ensemble=False)

    def _window(self, model: Any) -> tuple[Spec, int]:
        horizon, executed = (model.step_size * steps for steps in (self.settings.horizon, self._executed))
        goal = Goal("task", model.spec.keys)
        return replace(model.spec, obs_offsets=(0,), action_offsets=tuple(range(horizon)), goal=goal), executed

    @property
    def _executed(self) -> int:
        return self.settings.execute or self.settings.horizon

    def step_budget(self, most: int) -> int:
        """An open-loop plan is the whole episode."""
        return most if self.settings.execute else min(most, len(self.spec.action_offsets))

    def reset(self, slot: int, seed: int, goal: Any = None) -> None:
        self._plans.pop(slot, None)
        super().reset(slot, seed, goal)

    def progress(self, slot: int) -> Any:
        return super().progress(slot), dict(self._plans)

    def go_back(self, slot: int, progress: Any) -> None:
        episode, self._plans = progress
        super().go_back(slot, episode)

    def set_goal(self, slot: int, goal: Any) -> None:
        self._goals.pop(slot, None)
        super().set_goal(slot, goal)

    def _encode(self, frames: Sequence[Frame]) -> Latents:
        """Each is (1, ...) by key."""
        device = self._world.visual_mean.device
        stacked = {
            key: torch.from_numpy(np.stack([frame[key] for frame in frames])).to(device) for key in self.spec.keys
        }
        return self._world.encode(stacked)

    @torch.no_grad()
    @exact_float32()
    def predict(self, histories: Sequence[tuple[int, Sequence[Frame]]], keys: NDArray[np.int64]) -> NDArray:
        slots, scaler = [slot for slot, _ in histories], self._world.preprocessor.actions
        for slot, goal in zip(slots, self._goals_of(slots), strict=True):
            if slot not in self._goals:
                self._goals[slot] = self._encode([goal])
        goals = {name: torch.cat([self._goals[slot][name] for slot in slots]) for name in self._goals[slots[0]]}
        starts = self._encode([{key: values[None] for key, values in past[-1].items()} for _, past in histories])

        def cost(actions: Tensor, episodes: Tensor) -> Tensor:
            imagined = self._world.imagine(
                {name: own[episodes] for name, own in starts.items()}, scaler.restore(actions)
            )
            return self._cost(imagined, {name: own[episodes] for name, own in goals.items()})

        recorded, done = self._world.preprocessor.action_range, self._executed * self._world.step_size
        first = starts[VISUAL].new_zeros(len(slots), len(self.spec.action_offsets), self.spec.action_size)
        for index, slot in enumerate(slots):
            if self.settings.warm_start and slot in self._plans:
                first[index, :-done] = self._plans[slot][1][done:]
        limits = scaler(recorded.low)[0], scaler(recorded.high)[0]
        plans = self._planner(
            Problem(cost, *limits, torch.from_numpy(keys), self.settings.batch_size, self.settings.smoothing), first
        )
        for index, slot in enumerate(slots):
            self._plans[slot] = {name: own[index, None] for name, own in starts.items()}, plans[index]
            self._pictures.pop(slot, None)
        return scaler.restore(plans).clamp(recorded.low, recorded.high).cpu().numpy()

    def _cost(self, imagined: Latents, goal: Latents) -> Tensor:
        """(N,). Under `all`, each frame counts twice as much as the one before."""
        frames = slice(-1, None) if self.settings.cost == "last" else slice(None)
        errors = [
            (own[:, frames] - goal[name]).square().flatten(2).mean(dim=2)
            * (1 if name == VISUAL else self.settings.proprio_weight)
            for name, own in imagined.items()
        ]
        weights = (torch.arange(errors[0].shape[1], device=errors[0].device) * np.log(2)).softmax(dim=0)
        return torch.stack(errors).sum(dim=0) @ weights

    @torch.no_grad()
    def companions(self, slot: int) -> list[NDArray[np.uint8]]:
        """With a decoder, the frame that the plan imagines for about now; then the goal. Both of the first camera."""
        key = self.spec.of_kind("image")[0].key
        goal = self._goals_of([slot])[0][key]
        goal = goal.reshape(-1, *goal.shape[-3:])[0]
        if self._world.decoder is None:
            return [goal]
        if slot not in self._plans:
            return [np.zeros_like(goal), goal]
        if slot not in self._pictures:
            start, plan = self._plans[slot]
            imagined = self._world.imagine(start, self._world.preprocessor.actions.restore(plan[None]))
            self._pictures[slot] = self._world.decode(torch.cat([start[VISUAL], imagined[VISUAL]], dim=1))[0][0, :, 0]
        place = round(((self._episodes[slot].step - 1) % self.period + 1) / self._world.step_size)
        return [picture_of(self._pictures[slot][place][None, None]), goal]


def controller_for(
    model: Any, latency_steps: int = 0, ensemble: bool | None = None, margin: float | None = NEAR
) -> BatchedController:
    if not isinstance(model, LatentWorldModel):
        return BatchedController(model, latency_steps, ensemble, margin)
    if ensemble:
        raise PfpError("A world model's plans are not ensembled. To plan more often, lower planner.execute.")
    return PlanningController(model, latency_steps)  # Its plans never leave the recorded range.
