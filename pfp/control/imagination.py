"""What a world model makes of actions, for the controllers that search among them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pfp.core.errors import PfpError, require_choice
from pfp.models.declaration import require_weight
from pfp.models.world_model import Latents, WorldModel

Frame = Mapping[str, NDArray]


@dataclass(frozen=True)
class Situations:
    """Where each of B episodes is and where it should get to, as (B, 1, ...) latents."""

    starts: Latents
    goals: Latents

    def of(self, rows: slice | list[int]) -> "Situations":
        return Situations(_rows(self.starts, rows), _rows(self.goals, rows))


class Imagination:
    """Encodes frames and goals, and says how far from its goal a sequence of actions would lead."""

    def __init__(self, model: WorldModel) -> None:
        if model.cannot_plan:
            raise PfpError(model.cannot_plan)
        model.check_planning()
        require_choice("planner.cost", model.planning["cost"], ("last", "all"))
        require_weight("planner.proprio_weight", model.planning["proprio_weight"])
        self._model = model
        self._goal_of_slot: dict[int, Latents] = {}

    def forget_goal(self, slot: int) -> None:
        self._goal_of_slot.pop(slot, None)

    def situations(self, frames: Sequence[Frame], goals: Mapping[int, Frame]) -> Situations:
        """Encode B prepared frames, and by slot their goals, which have an axis of frames. A goal is encoded once."""
        keys = self._model.spec.keys
        new_goals = {slot: goal for slot, goal in goals.items() if slot not in self._goal_of_slot}
        goal_frames = [{key: goal[key][-1] for key in keys} for goal in new_goals.values()]
        latents = self._encode([*frames, *goal_frames])
        for row, slot in enumerate(new_goals, start=len(frames)):
            self._goal_of_slot[slot] = _rows(latents, slice(row, row + 1))

        goal_latents = {name: torch.cat([self._goal_of_slot[slot][name] for slot in goals]) for name in latents}
        return Situations(_rows(latents, slice(len(frames))), goal_latents)

    def _encode(self, frames: Sequence[Frame]) -> Latents:
        device = self._model.preprocessor.action_range.low.device
        stacked = {key: np.stack([frame[key] for frame in frames])[:, None] for key in self._model.spec.keys}
        return self._model.encode({key: torch.from_numpy(values).to(device) for key, values in stacked.items()})

    def costs(self, situations: Situations, actions: Tensor, episodes: Tensor) -> Tensor:
        """Return the (N,) costs of raw (N, steps, A) actions, each in one of the (N,) `episodes`.

        With `planner.cost=all`, each imagined frame counts twice as much as the one before.
        """
        imagined = self._model.imagine(_rows(situations.starts, episodes), actions)
        if self._model.planning["cost"] == "last":
            imagined = {name: values[:, -1:] for name, values in imagined.items()}
        frame_costs = self._model.goal_cost(imagined, _rows(situations.goals, episodes))
        frame_numbers = torch.arange(frame_costs.shape[1], device=frame_costs.device)
        return frame_costs @ (frame_numbers * math.log(2)).softmax(dim=0)


def _rows(latents: Latents, rows: Tensor | slice | list[int]) -> Latents:
    return {name: values[rows] for name, values in latents.items()}
