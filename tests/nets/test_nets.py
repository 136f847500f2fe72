import math

import numpy as np
import pytest
import torch

from pfp.core import registry
from pfp.core.spec import Observation
from pfp.geometry.clouds import farthest_point_sample
from pfp.models.flow.paths import step_sizes
from pfp.nets.backbones.pointmlp import PointMLP, farthest_order
from pfp.nets.backbones.pointnet import PointNet
from pfp.nets.denoisers.transformer import TransformerDenoiser
from pfp.nets.denoisers.unet import ConditionalUNet
from pfp.processing.normalizer import Normalizer
from tests.commands import settings


@pytest.mark.parametrize(
    ("schedule", "relative"),
    [("linear", [1, 1, 1]), ("cosine", [2, 1.5, 0.5]), ("exp", [1, math.exp(-4 / 3), math.exp(-8 / 3)])],
)
def test_step_sizes(schedule, relative):
    sizes = step_sizes(schedule, 3)
    np.testing.assert_allclose(sizes, np.array(relative) / sum(relative))


def test_the_normalizer_matches_numpy_over_batches():
    samples = torch.from_numpy(np.random.default_rng(0).normal([1000, 0], [0.1, 5], (500, 2))).float()
    normalizer = Normalizer((2,), 1e-4)
    normalizer.fit(samples.split(77))
    np.testing.assert_allclose(normalizer.mean, samples.double().numpy().mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(normalizer.spread, samples.double().numpy().std(axis=0), rtol=1e-6)
    torch.testing.assert_close(normalizer.restore(normalizer(samples)), samples)


def test_a_constant_column_round_trips_and_stays_bounded():
    samples = torch.full((100, 1), 0.7231)
    normalizer = Normalizer((1,), 1e-4)
    normalizer.fit([samples])
    assert torch.equal(normalizer.restore(normalizer(samples)), samples)
    assert normalizer(samples + 1e-3).abs().max() < 2e-3


def test_a_pointnet_ignores_order_and_repeats():
    net = PointNet(3, [8, 16], "layer", octaves=2)
    cloud = torch.randn(2, 10, 3)
    torch.testing.assert_close(net(torch.cat([cloud.flip(1), cloud[:, :3]], dim=1)), net(cloud))
    assert not torch.allclose(net(cloud + 1), net(cloud))


@pytest.mark.parametrize("horizon", [1, 2, 5, 7, 16])
def test_the_unet_takes_any_horizon(horizon):
    net = ConditionalUNet((horizon, 3), (2, 4), 3, [16, 16, 32], kernel=5, groups=8, time_size=8)
    assert net(torch.randn(2, horizon, 3), torch.rand(2), torch.randn(2, 2, 4)).shape == (2, horizon, 3)


def test_min_max_and_centre_scaling():
    samples = torch.tensor([[1.0, 5], [2, 5], [9, 5]])
    for scaling, expected in {"min_max": [-1, -0.75, 1], "centre": [-3, -2, 5]}.items():
        normalizer = Normalizer((2,), 1e-4, scaling)
        normalizer.fit(samples.split(2))
        assert normalizer(samples).T.tolist() == [expected, [0, 0, 0]]
        assert normalizer.restore(torch.ones(2))[1] == 5


def test_pointmlp_samples_the_farthest_points_and_ignores_their_order():
    torch.manual_seed(0)
    observation = Observation("cloud", "cloud", (32, 3))
    net = PointMLP(observation, widths=[8, 8, 16], neighbours=4, blocks=1, bottleneck=2, size=5, norm="layer")
    cloud = torch.randn(2, 32, 3)
    np.testing.assert_array_equal(cloud[0, farthest_order(cloud, 9)[0]], farthest_point_sample(cloud[0].numpy(), 9))
    torch.testing.assert_close(net(cloud[:, torch.randperm(32)]), net(cloud))
    assert not torch.allclose(net(2 * cloud), net(cloud))


@pytest.mark.parametrize("causal", [True, False])
def test_a_causal_transformer_hides_later_actions(causal):
    net = TransformerDenoiser((4, 3), (2, 5), 3, width=16, layers=2, heads=2, dropout=0.0, causal=causal)
    chunk = torch.randn(1, 4, 3)
    time = torch.rand(1)
    condition = torch.randn(1, 2, 5)
    changed = torch.cat([chunk[:, :3], chunk[:, 3:] + 9], dim=1)
    assert torch.equal(net(chunk, time, condition)[:, :3], net(changed, time, condition)[:, :3]) == causal


def test_the_papers_denoiser_has_its_sources_size_and_first_weights():
    options = settings("denoiser=transformer_patch_paper").denoiser
    net = registry.build("denoiser", options, (6, 2), (2, 256, 384), 2)
    assert sum(weight.numel() for weight in net.parameters()) == 9_186_306
    for name, weight in net.named_parameters():
        if weight.ndim > 1:
            assert weight.std().item() == pytest.approx(0.02, rel=0.15), name
        elif name.endswith("bias"):
            assert not weight.any(), name
