"""What every world model must do."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import pfp
from pfp.control.choice import controller_for
from pfp.data.sampling.windows import frames_of
from pfp.models.world_model import Latents
from pfp.testing.model import ModelContract, act, frame_at, synthetic_episodes
from pfp.testing.runs import metrics, prepared


class WorldModelContract(ModelContract):
    """Subclass it as `Test...` in a test file, with the `overrides` of `pfp train` that choose a small world model.

    The data is `PolicyContract`'s, with the gripper's moves as the actions.
    """

    @classmethod
    def episodes(cls) -> list[dict[str, NDArray]]:
        episodes = synthetic_episodes()
        for episode in episodes:
            episode["action"] = np.gradient(episode["robot_state"][:, :3], axis=0)
        return episodes

    def evaluate(self, model: Any, options: list[str], folder: Path) -> None:
        episode = self.episodes()[0]
        controller = controller_for(model)
        controller.reset(0, seed=0, goal=frame_at(episode, -1))
        controller.act({0: frame_at(episode, 0)})
        pictures = controller.companions(0)
        assert bool(pictures) == bool(model.spec.of_kind("image"))
        assert all(picture.dtype == np.uint8 for picture in pictures)

    def test_it_trains_validates_loads_and_plans_within_bounds(self, run: Path) -> None:
        names = ["valid/loss", "open_loop/valid/from_history", "open_loop/train/from_one_frame"]
        assert np.isfinite([metrics(run)[-1][f"metrics/{name}"] for name in names]).all()
        model = pfp.load(run)
        actions = np.array(act(model, 3, self.episodes()[0]))
        recorded = model.preprocessor.action_range
        assert (recorded.low.numpy() <= actions).all() and (actions <= recorded.high.numpy()).all()

    def test_imagining_is_pure_and_each_step_follows_from_the_actions_so_far(
        self, run: Path, options: list[str]
    ) -> None:
        model = pfp.load(run)
        start = _first_latents(model, options)
        actions = torch.randn(4, 3 * model.step_size, 3)
        other_last_step = torch.cat([actions[:, : -model.step_size], -actions[:, -model.step_size :]], dim=1)
        generator_state = torch.get_rng_state()

        first = model.imagine(start, actions)
        second = model.imagine(start, other_last_step)
        assert torch.equal(torch.get_rng_state(), generator_state)
        assert list(first) == list(start)
        for name in start:
            assert first[name].shape == (4, 3, *start[name].shape[2:])
            assert torch.equal(first[name][:, :2], second[name][:, :2])
        assert any(not torch.equal(first[name][:, 2], second[name][:, 2]) for name in start)

    def test_a_goal_costs_least_at_itself(self, run: Path, options: list[str]) -> None:
        model = pfp.load(run)
        goals = _first_latents(model, options)
        at_goal_then_elsewhere = {name: torch.cat([goal, goal.roll(1, 0)], dim=1) for name, goal in goals.items()}
        costs = model.goal_cost(at_goal_then_elsewhere, goals)
        assert costs.shape == (4, 2)
        assert (costs[:, 0] < costs[:, 1]).all()


def _first_latents(model: Any, options: list[str]) -> Latents:
    """Encode the first frame of each of four windows."""
    _, batch = prepared(options)
    return model.encode({key: frames[:, :1] for key, frames in frames_of(batch).items()})
