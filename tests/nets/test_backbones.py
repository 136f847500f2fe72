from functools import partial

import pytest
import torch
from torchvision.ops import FrozenBatchNorm2d

from pfp.core.errors import PfpError
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.base import StateEncoder
from pfp.nets.backbones.frozen import FrozenEncoder
from pfp.nets.backbones.images import ResNetEncoder
from pfp.nets.backbones.mixed import MixedEncoder
from pfp.nets.backbones.pointnet import PointNet
from pfp.nets.backbones.resnet import norm_layer
from pfp.nets.backbones.vit import ViTEncoder
from pfp.nets.frozen_network import identify
from tests import pretrained

SPEC = Spec((Observation("camera", "image", (1, 3, 32, 32)),), "action", 1, (0,), (0,))


def test_by_default_a_backbone_neither_caches_nor_loads_weights():
    backbone = StateEncoder(SPEC, 0)
    assert not backbone.caches_features
    assert not backbone.has_pretrained_weights


@pytest.mark.parametrize("cache", [True, False])
def test_a_frozen_backbone_says_whether_it_caches_features(tmp_path, cache):
    pretrained.save("dinov2", tmp_path)
    source = str(tmp_path)
    network = {"source": source, "revision": None, "identity": identify(source, None)}
    backbone = FrozenEncoder(SPEC, 0, **network, tokens="patch", resolution=16, cache=cache)
    assert backbone.caches_features is cache


@pytest.mark.parametrize(("source", "expected"), [("some/folder", True), (None, False)])
def test_a_backbone_says_whether_prepare_loads_weights(source, expected):
    make_resnet = partial(ResNetEncoder, keypoints=4, size=8, shared=False, norm="group", pretrained=source)
    vit = ViTEncoder(SPEC, 0, "vit", patch=16, width=8, layers=1, heads=1, pretrained=source)
    mixed = MixedEncoder(SPEC, 0, cloud_backbone=StateEncoder, image_backbone=make_resnet)
    assert vit.has_pretrained_weights is expected
    assert mixed.images.has_pretrained_weights is expected
    assert mixed.has_pretrained_weights is expected


@pytest.mark.parametrize(("stages", "frozen_stages", "trained"), [(1, 1, ""), (3, 2, "6"), (2, 0, "045")])
def test_a_resnet_keeps_and_trains_the_stages_that_it_is_told_to(stages, frozen_stages, trained):
    spec = Spec((Observation("camera", "image", (1, 3, 37, 50)),), "action", 1, (0,), (0,))
    backbone = ResNetEncoder(spec, 0, 4, 8, False, "frozen", "some/folder", stages, frozen_stages)
    backbone.encode_sensor("camera", torch.rand(1, 1, 1, 3, 37, 50)).sum().backward()
    trunk = backbone.nets[0].get_submodule("0.nets")
    assert len(trunk) == 4 + stages
    assert {name[0] for name, weight in trunk.named_parameters() if weight.grad is not None} == set(trained)


@pytest.mark.parametrize(("norm", "stages", "frozen_stages"), [("frozen", 5, 0), ("frozen", 2, 3), ("group", 4, 1)])
def test_stages_that_cannot_be_are_refused(norm, stages, frozen_stages):
    with pytest.raises(PfpError, match="stages"):
        ResNetEncoder(SPEC, 0, 4, 8, False, norm, "some/folder", stages, frozen_stages)


@pytest.mark.parametrize(("widths", "octaves"), [([6], 0), ([8, 12], 2), ([8, 5, 7], 0)])
def test_a_pointnet_that_differentiates_only_its_winners_has_the_plain_gradients(widths, octaves):
    torch.manual_seed(0)
    net = PointNet(3, widths, "none", octaves)
    clouds = torch.randn(4, 20, 3).repeat(1, 2, 1)  # With ties, as when a small cloud is filled up.
    outcomes = []
    for training in (True, False):
        features = net.train(training)(clouds)
        outcomes.append([features, *torch.autograd.grad(features.sin().sum(), list(net.parameters()))])
    torch.testing.assert_close(*outcomes)


def test_a_frozen_norm_is_torchvisions_and_keeps_half_precision():
    reference = FrozenBatchNorm2d(4)
    for statistic in reference.buffers():
        statistic.uniform_(0.5, 2)
    norm = norm_layer("frozen", 4)
    norm.load_state_dict(reference.state_dict())
    maps = torch.randn(2, 4, 3, 3)
    torch.testing.assert_close(norm.train()(maps), reference(maps))
    assert norm(maps.bfloat16()).dtype == torch.bfloat16
