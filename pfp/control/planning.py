"""A world model and a planner, as a controller. It knows nothing of what the model's latents hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from pfp.control.batch_sizes import Compute, batch_size_for
from pfp.control.batched import BatchedController
from pfp.control.executor import History
from pfp.control.imagination import Imagination, Situations
from pfp.control.planners import PlanningProblem, RandomActions
from pfp.core import registry
from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Goal, Spec
from pfp.models.world_model import Latents, WorldModel
from pfp.nets.cpu_layers import faster_on_cpu
from pfp.tensors.precision import exact_float32
from pfp.tensors.threads import Workers, workers_for


@dataclass(frozen=True)
class PlanSettings:
    """The `planner.*` keys that all planners share. conf/train.yaml explains them."""

    horizon: int
    execute: int | None
    warm_start: bool
    keep_deadline: bool
    cost: str
    proprio_weight: float
    proprio_entries: list[int] | None
    batch_size: int | None
    smoothing: int

    def __post_init__(self) -> None:
        require_count("planner.horizon", self.horizon)
        require_count("planner.smoothing", self.smoothing)
        if self.execute is not None:
            require_count("planner.execute", self.execute)
            if self.execute > self.horizon:
                raise PfpError(f"planner.execute={self.execute} is more than planner.horizon={self.horizon}.")
        if self.keep_deadline and self.horizon % (self.execute or self.horizon):
            raise PfpError(
                f"With planner.keep_deadline, planner.execute={self.execute} must divide the horizon of {self.horizon}."
            )


_SHARED_KEYS = tuple(field.name for field in fields(PlanSettings))


def change_planner(model: WorldModel, changes: Mapping[str, Any]) -> None:
    """Apply `planner.*` keys to a trained model. Naming another planner replaces the search, and keeps the rest."""
    planning = dict(model.planning)
    if changes.get("name", planning["name"]) != planning["name"]:
        planning = {key: value for key, value in planning.items() if key in _SHARED_KEYS}
        model.description["plugins"] = [*model.description["plugins"], *registry.plugins_in("planner", changes)]
    model.planning = {**planning, **changes}
    model.description["model"]["planning"] = model.planning


@dataclass
class Plan:
    """An episode's latest plan."""

    start: Latents  # Each (1, 1, ...).
    actions: Tensor  # Normalised, (steps, A).
    pictures: NDArray[np.uint8] | None = None  # What `imagined_pictures` returns, once it is drawn.


class PlanningController(BatchedController):
    """Plans from the newest frame alone. It is given frames and a goal, and never learns whether that is reached."""

    _model: WorldModel

    def __init__(self, model: WorldModel, latency_steps: int = 0) -> None:
        self._imagination = Imagination(model)
        search_options = dict(model.planning)
        self.settings = PlanSettings(**{name: search_options.pop(name, None) for name in _SHARED_KEYS})
        self._batch_size = batch_size_for(self.settings.batch_size)
        if latency_steps and self.settings.keep_deadline:
            raise PfpError("latency_steps needs planner.keep_deadline=false: a last plan has no steps to spare.")
        self._planner = registry.build("planner", search_options, plugins=model.description["plugins"])
        super().__init__(model, latency_steps, ensemble=False)

    def _acting_spec(self) -> Spec:
        spec = self._model.spec
        planned_actions = self._model.step_size * self.settings.horizon
        goal = Goal("task", spec.keys)
        return replace(spec, obs_offsets=(0,), action_offsets=tuple(range(planned_actions)), goal=goal)

    def executed_actions(self) -> int:
        return self._model.step_size * (self.settings.execute or self.settings.horizon)

    def step_budget(self, most: int) -> int:
        """An open-loop plan is the whole episode."""
        return most if self.settings.execute else min(most, len(self.spec.action_offsets))

    def baseline(self) -> BatchedController | None:
        return None if isinstance(self._planner, RandomActions) else _RandomController(self._model)

    def set_goal(self, slot: int, goal: Any) -> None:
        self._imagination.forget_goal(slot)
        super().set_goal(slot, goal)

    @torch.no_grad()
    @exact_float32()
    def predict(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> NDArray:
        with workers_for(self._model.preprocessor.action_range.low.device) as workers, self._model.with_fixed_weights():
            return self._raw(self._plan(histories, rng_keys, workers))

    def _plan(self, histories: Sequence[History], rng_keys: NDArray[np.int64], workers: Workers) -> Tensor:
        """Return normalised (B, steps, A) plans. Any that end sooner than the longest are padded."""
        slots = [history.slot for history in histories]
        goals = {slot: self._goal_of(slot) for slot in slots}
        situations = self._imagination.situations([history.frames[-1] for history in histories], goals)

        plans = self._blank_plans(len(slots))
        lengths = torch.tensor([self._next_length(slot) for slot in slots])
        for length in lengths.unique().tolist():
            rows = (lengths == length).nonzero()[:, 0].tolist()
            guesses = torch.stack([self._first_guess(slots[row], length) for row in rows])
            plans[rows, :length] = self._search(situations.of(rows), guesses, rng_keys[rows], workers)
            for row in rows:
                self._episodes[slots[row]].plan = Plan(situations.of(slice(row, row + 1)).starts, plans[row, :length])
        return plans[:, : int(lengths.max())]

    def _search(self, situations: Situations, guesses: Tensor, rng_keys: NDArray[np.int64], workers: Workers) -> Tensor:
        def cost(actions: Tensor, episodes: Tensor) -> Tensor:
            return self._imagination.costs(situations, self._model.preprocessor.actions.restore(actions), episodes)

        with faster_on_cpu(self._model.modules()):
            return self._planner(replace(self._problem(cost, rng_keys), workers=workers), guesses)

    def _problem(self, cost: Compute, rng_keys: NDArray[np.int64]) -> PlanningProblem:
        normalizer = self._model.preprocessor.actions
        recorded_range = self._model.preprocessor.action_range
        return PlanningProblem(
            cost,
            normalizer(recorded_range.low)[0],
            normalizer(recorded_range.high)[0],
            torch.from_numpy(rng_keys).to(recorded_range.low.device),
            self._batch_size,
            self.settings.smoothing,
        )

    def _raw(self, plans: Tensor) -> NDArray:
        recorded_range = self._model.preprocessor.action_range
        actions = self._model.preprocessor.actions.restore(plans)
        return actions.clamp(recorded_range.low, recorded_range.high).cpu().numpy()

    def _blank_plans(self, count: int) -> Tensor:
        """Return (count, steps, A) normalised actions that are all the mean action."""
        shape = (count, len(self.spec.action_offsets), self.spec.action_size)
        return self._model.preprocessor.action_range.low.new_zeros(shape)

    def _rest_of_last_plan(self, slot: int) -> Tensor:
        last_plan = self._episodes[slot].plan
        return self._blank_plans(1)[0, :0] if last_plan is None else last_plan.actions[self.executed_actions() :]

    def _next_length(self, slot: int) -> int:
        """With a fixed horizon, each new plan could put off the arrival again. A deadline prevents that."""
        steps_to_deadline = len(self._rest_of_last_plan(slot)) if self.settings.keep_deadline else 0
        return steps_to_deadline or len(self.spec.action_offsets)

    def _first_guess(self, slot: int, length: int) -> Tensor:
        """Return the normalised (length, A) actions to search from."""
        guess = self._blank_plans(1)[0, :length]
        if self.settings.warm_start:
            rest = self._rest_of_last_plan(slot)
            guess[: len(rest)] = rest
        return guess

    @property
    def world_model(self) -> WorldModel:
        return self._model

    def companions(self, slot: int) -> list[NDArray[np.uint8]]:
        """Return the frame that the plan imagines for about now, if the model can draw it, and the goal."""
        if not self.spec.of_kind("image"):
            return []
        goal = self.goal_picture(slot)
        if not self._model.can_draw:
            return [goal]
        if self._episodes[slot].plan is None:
            return [np.zeros_like(goal), goal]
        steps_into_plan = (self.step(slot) - 1) % self.period + 1
        return [self.imagined_pictures(slot)[round(steps_into_plan / self._model.step_size)], goal]

    def goal_picture(self, slot: int) -> NDArray[np.uint8]:
        """Return the goal's (h, w, 3) image in the first camera."""
        camera = self.spec.of_kind("image")[0]
        return rearrange(self._goal_of(slot)[camera.key], "... h w c -> (...) h w c")[0]

    @torch.no_grad()
    def imagined_pictures(self, slot: int) -> NDArray[np.uint8]:
        """Draw the latest plan's start and each frame that it imagines, as (frames, h, w, 3) of the first camera."""
        plan = self._episodes[slot].plan
        if plan.pictures is None:
            imagined = self._model.imagine(plan.start, self._model.preprocessor.actions.restore(plan.actions[None]))
            images = self._model.draw({name: torch.cat([plan.start[name], imagined[name]], dim=1) for name in imagined})
            assert images is not None
            pictures = rearrange(255 * images[0, :, 0].clamp(0, 1), "frame c h w -> frame h w c")
            plan.pictures = pictures.round().byte().cpu().numpy()
        return plan.pictures


class _RandomController(PlanningController):
    """Acts as `planner=random` does, without running the model."""

    def predict(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> NDArray:
        problem = self._problem(lambda actions, episodes: actions.new_zeros(len(actions)), rng_keys)
        return self._raw(RandomActions(spread=1.0)(problem, self._blank_plans(len(histories))))
