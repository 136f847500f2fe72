import math

import numpy as np
import pytest
import torch

from pfp.nets.encoders import PointNet
from pfp.nets.flow import integrate, step_sizes
from pfp.nets.normalizer import Normalizer
from pfp.nets.unet import ConditionalUNet


@pytest.mark.parametrize(
    ("schedule", "relative"),
    [("linear", [1, 1, 1]), ("cosine", [2, 1.5, 0.5]), ("exp", [1, math.exp(-4 / 3), math.exp(-8 / 3)])],
)
def test_step_sizes_and_an_oracle_field(schedule, relative):
    sizes = step_sizes(schedule, 3)
    np.testing.assert_allclose(sizes, np.array(relative) / sum(relative))
    target = torch.tensor([[2.0, -3.0]])
    end = integrate(lambda point, time: (target - point) / (1 - time[:, None]), torch.ones(1, 2), sizes)
    torch.testing.assert_close(end, target)


def test_the_normalizer_matches_numpy_over_batches():
    values = torch.from_numpy(np.random.default_rng(0).normal([1000, 0], [0.1, 5], (500, 2))).float()
    normalizer = Normalizer((2,), 1e-4)
    normalizer.fit(values.split(77))
    np.testing.assert_allclose(normalizer.mean, values.double().numpy().mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(normalizer.spread, values.double().numpy().std(axis=0), rtol=1e-6)
    torch.testing.assert_close(normalizer.restore(normalizer(values)), values)


def test_a_constant_column_round_trips_and_stays_bounded():
    values = torch.full((100, 1), 0.7231)
    normalizer = Normalizer((1,), 1e-4)
    normalizer.fit([values])
    assert torch.equal(normalizer.restore(normalizer(values)), values)
    assert normalizer(values + 1e-3).abs().max() < 2e-3


def test_a_pointnet_ignores_order_and_repeats():
    net, cloud = PointNet(3, [8, 16], [4], "layer"), torch.randn(2, 10, 3)
    torch.testing.assert_close(net(torch.cat([cloud.flip(1), cloud[:, :3]], dim=1)), net(cloud))
    assert not torch.allclose(net(cloud + 1), net(cloud))


@pytest.mark.parametrize("horizon", [1, 2, 5, 7, 16])
def test_the_unet_takes_any_horizon(horizon):
    net = ConditionalUNet((horizon, 3), (2, 4), [16, 16, 32], kernel=5, groups=8, time_size=8)
    assert net(torch.randn(2, horizon, 3), torch.rand(2), torch.randn(2, 2, 4)).shape == (2, horizon, 3)
