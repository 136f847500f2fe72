import numpy as np
import pytest
import torch

from pfp.core.errors import PfpError
from pfp.nets.backbones.plan_view import PlanView
from tests.commands import prepared


def test_a_point_is_shared_among_its_four_cells_by_nearness():
    net = PlanView(channels=3, cells=5, reach=2, keypoints=1)  # The cells' centres are -2, -1, 0, 1 and 2.
    occupancy, height = net.draw(torch.tensor([[[0.25, -1.5, 3.0], [9.0, 0.0, 1.0]]]))[0]
    shares = np.zeros((5, 5), np.float32)
    shares[2:4, 0:2] = np.outer([0.75, 0.25], [0.5, 0.5])
    np.testing.assert_allclose(occupancy, shares / (shares + 0.5), atol=1e-6)
    np.testing.assert_allclose(height, 3 * occupancy, atol=1e-6)


@pytest.mark.parametrize(
    "setting", ["backbone.reach=0", "backbone.reach=nan", "backbone.cells=3", "backbone.cells=999"]
)
def test_a_picture_that_cannot_be_is_refused(arm_data, setting):
    with pytest.raises(PfpError, match=setting.partition("=")[0]):
        prepared(["task=real", f"data_path={arm_data}", "backbone=plan_view", setting])
