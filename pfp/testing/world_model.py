"""What every world model must do."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import pfp
from pfp.control.planning import controller_for
from pfp.data.sampling.windows import frames_of
from pfp.testing.model import ModelContract, act, synthetic_episodes
from pfp.testing.runs import metrics, prepared


class WorldModelContract(ModelContract):
    """As `PolicyContract`, with the gripper's moves as the actions."""

    @classmethod
    def episodes(cls) -> list[dict[str, NDArray]]:
        return [{**own, "action": np.gradient(own["robot_state"][:, :3], axis=0)} for own in synthetic_episodes()]

    def evaluate(self, model: Any, options: list[str], folder: Path) -> None:
        controller = controller_for(model)
        first, last = ({key: values[step] for key, values in self.episodes()[0].items()} for step in (0, -1))
        controller.reset(0, seed=0, goal=last)
        controller.act({0: first})
        assert {picture.dtype for picture in controller.companions(0)} == {np.dtype(np.uint8)}

    def test_it_trains_validates_loads_and_plans_within_bounds(self, run: Path) -> None:
        names = (
            "valid/loss",
            "valid/visual_error_next",
            "open_loop/valid/from_history",
            "open_loop/train/from_one_frame",
        )
        assert np.isfinite([metrics(run)[-1][f"metrics/{name}"] for name in names]).all()
        model = pfp.load(run)
        actions, recorded = np.array(act(model, steps=3)), model.preprocessor.action_range
        assert (recorded.low.numpy() <= actions).all() and (actions <= recorded.high.numpy()).all()

    def test_imagining_is_pure_and_each_step_follows_from_the_actions_so_far(
        self, run: Path, options: list[str]
    ) -> None:
        model, batch = pfp.load(run), prepared(options)[1]
        latents = model.encode({key: own[:, :1] for key, own in frames_of(batch).items()})
        actions, generator_state = torch.randn(4, 3 * model.step_size, 3), torch.get_rng_state()
        changed = torch.cat([actions[:, : -model.step_size], -actions[:, -model.step_size :]], dim=1)
        first, second = (model.imagine(latents, own)["visual"] for own in (actions, changed))
        assert first.shape[:2] == (4, 3) and torch.equal(torch.get_rng_state(), generator_state)
        assert torch.equal(first[:, :2], second[:, :2]) and not torch.equal(first[:, 2], second[:, 2])
