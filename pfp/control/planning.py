"""A world model and a planner, as a controller. It knows nothing of what the model's latents hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from pfp.control.batched import BatchedController, Frame, History
from pfp.control.planners import PlanningProblem
from pfp.core import registry
from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Goal, Spec
from pfp.models.model import picture_of
from pfp.models.world_model import Latents, WorldModel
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
        require_count("planner.horizon", self.horizon)
        require_count("planner.batch_size", self.batch_size)
        require_count("planner.smoothing", self.smoothing)
        require_choice("planner.cost", self.cost, ("last", "all"))
        if self.execute is not None:
            require_count("planner.execute", self.execute)
            if self.execute > self.horizon:
                raise PfpError(f"planner.execute={self.execute} is more than planner.horizon={self.horizon}.")
        if not (isinstance(self.proprio_weight, int | float) and self.proprio_weight >= 0):
            raise PfpError(f"planner.proprio_weight must be at least 0, but is {self.proprio_weight!r}.")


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
    images: Tensor | None = None  # (frames, 3, height, width): the start and what is imagined, once they are drawn.


class PlanningController(BatchedController):
    """Plans from the newest frame alone. It is given frames and a goal, and never learns whether that is reached."""

    _model: WorldModel

    def __init__(self, model: WorldModel, latency_steps: int = 0) -> None:
        if model.cannot_plan:
            raise PfpError(model.cannot_plan)
        search_options = dict(model.planning)
        self.settings = PlanSettings(**{name: search_options.pop(name, None) for name in _SHARED_KEYS})
        self._planner = registry.build("planner", search_options, plugins=model.description["plugins"])
        self._encoded_goals: dict[int, Latents] = {}
        super().__init__(model, latency_steps, ensemble=False)

    def _acting_spec(self) -> Spec:
        spec = self._model.spec
        planned_actions = self._model.step_size * self.settings.horizon
        goal = Goal("task", spec.keys)
        return replace(spec, obs_offsets=(0,), action_offsets=tuple(range(planned_actions)), goal=goal)

    def _executed_actions(self) -> int:
        return self._model.step_size * (self.settings.execute or self.settings.horizon)

    def step_budget(self, most: int) -> int:
        """An open-loop plan is the whole episode."""
        return most if self.settings.execute else min(most, len(self.spec.action_offsets))

    def set_goal(self, slot: int, goal: Any) -> None:
        self._encoded_goals.pop(slot, None)
        super().set_goal(slot, goal)

    @torch.no_grad()
    @exact_float32()
    def predict(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> NDArray:
        slots = [history.slot for history in histories]
        goals = self._goal_latents(slots)
        newest_frames = [{key: values[None] for key, values in history.frames[-1].items()} for history in histories]
        starts = self._encode(newest_frames)
        normalizer = self._model.preprocessor.actions
        recorded_range = self._model.preprocessor.action_range

        def cost(actions: Tensor, episodes: Tensor) -> Tensor:
            imagined = self._model.imagine(_rows(starts, episodes), normalizer.restore(actions))
            return self._cost(imagined, _rows(goals, episodes))

        problem = PlanningProblem(
            cost,
            normalizer(recorded_range.low)[0],
            normalizer(recorded_range.high)[0],
            torch.from_numpy(rng_keys),
            self.settings.batch_size,
            self.settings.smoothing,
        )
        plans = self._planner(problem, self._first_guesses(slots))

        for index, slot in enumerate(slots):
            self._episodes[slot].plan = Plan(_rows(starts, slice(index, index + 1)), plans[index])
        return normalizer.restore(plans).clamp(recorded_range.low, recorded_range.high).cpu().numpy()

    def _goal_latents(self, slots: Sequence[int]) -> Latents:
        """Return the slots' goals as (B, 1, ...) latents. Each goal is encoded only once."""
        for slot in slots:
            goal = self._goal_of(slot)
            if slot not in self._encoded_goals:
                self._encoded_goals[slot] = self._encode([goal])
        goals = [self._encoded_goals[slot] for slot in slots]
        return {name: torch.cat([goal[name] for goal in goals]) for name in goals[0]}

    def _encode(self, frames: Sequence[Frame]) -> Latents:
        """Encode B lone frames, each (1, ...) by column."""
        device = self._model.preprocessor.action_range.low.device
        stacked = {key: np.stack([frame[key] for frame in frames]) for key in self.spec.keys}
        return self._model.encode({key: torch.from_numpy(values).to(device) for key, values in stacked.items()})

    def _first_guesses(self, slots: Sequence[int]) -> Tensor:
        """Return normalised (B, steps, A) actions to search from: the mean action, after any rest of the last plan."""
        shape = (len(slots), len(self.spec.action_offsets), self.spec.action_size)
        guesses = self._model.preprocessor.action_range.low.new_zeros(shape)
        executed = self._executed_actions()
        for index, slot in enumerate(slots):
            last_plan = self._episodes[slot].plan
            if self.settings.warm_start and last_plan is not None:
                guesses[index, :-executed] = last_plan.actions[executed:]
        return guesses

    def _cost(self, imagined: Latents, goal: Latents) -> Tensor:
        """Return (N,) costs. With `planner.cost=all`, each frame counts twice as much as the one before."""
        if self.settings.cost == "last":
            imagined = {name: values[:, -1:] for name, values in imagined.items()}
        frame_costs = self._model.goal_cost(imagined, goal)
        frame_numbers = torch.arange(frame_costs.shape[1], device=frame_costs.device)
        return frame_costs @ (frame_numbers * math.log(2)).softmax(dim=0)

    @torch.no_grad()
    def companions(self, slot: int) -> list[NDArray[np.uint8]]:
        """Return the frame that the plan imagines for about now, if the model can draw it, and the goal.

        Both are of the first camera.
        """
        images = self.spec.of_kind("image")
        if not images:
            return []
        goal = rearrange(self._goal_of(slot)[images[0].key], "... h w c -> (...) h w c")[0]
        episode = self._episodes[slot]
        if episode.plan is None:
            can_draw = self._model.draw(self._goal_latents([slot])) is not None
            return [np.zeros_like(goal), goal] if can_draw else [goal]

        imagined = self._imagined_images(episode.plan)
        if imagined is None:
            return [goal]
        steps_into_plan = (episode.step - 1) % self.period + 1
        now = imagined[round(steps_into_plan / self._model.step_size)]
        return [picture_of(rearrange(now, "c h w -> 1 1 c h w")), goal]

    def _imagined_images(self, plan: Plan) -> Tensor | None:
        if plan.images is None and self._model.draw(plan.start) is not None:
            imagined = self._model.imagine(plan.start, self._model.preprocessor.actions.restore(plan.actions[None]))
            images = self._model.draw({name: torch.cat([plan.start[name], imagined[name]], dim=1) for name in imagined})
            assert images is not None
            plan.images = images[0, :, 0]
        return plan.images


def _rows(latents: Latents, rows: Tensor | slice) -> Latents:
    return {name: values[rows] for name, values in latents.items()}
