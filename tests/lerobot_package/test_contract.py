"""The contract suite, on one of LeRobot's policies."""

import numpy as np
import pytest

from pfp.testing import PolicyContract
from pfp.testing.model import act
from pfp.testing.runs import prepared
from tests.lerobot_package.small_policies import NO_DOWNLOAD, SMALL, as_keys

pytestmark = pytest.mark.lerobot


class TestDiffusion(PolicyContract):
    overrides = (
        *("model=lerobot", "model.policy=diffusion", "obs_keys=[robot_state,front]", "use_ema=true"),
        *as_keys({**SMALL["diffusion"], **NO_DOWNLOAD, "do_mask_loss_for_padding": True}),
    )

    @pytest.mark.skip("LeRobot gives one loss for a batch")
    def test_a_samples_loss_does_not_depend_on_its_batch(self):
        raise NotImplementedError

    @pytest.mark.skip("its actions are LeRobot's, which takes a rotation for plain numbers")
    def test_its_rotations_are_orthonormal(self):
        raise NotImplementedError

    @pytest.mark.parametrize("n_obs_steps", [1, 3])
    def test_other_histories_with_an_odd_horizon_and_one_sample(self, options, n_obs_steps):
        model, batch = prepared([*options, f"model.settings.n_obs_steps={n_obs_steps}"], batch_size=1)
        assert model.loss(model(batch), batch)["total"].isfinite()
        assert np.isfinite(act(model.eval(), 6)).all()
