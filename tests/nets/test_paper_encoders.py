"""The encoders of PointFlowMatch's baselines."""

from functools import partial

import torch
from torchvision.models import resnet18
from torchvision.transforms.functional import normalize

from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.images import ResNetEncoder
from pfp.nets.backbones.pointnet import DP3Encoder
from pfp.nets.backbones.resnet import norm_layer


def spec_of(kind, shape):
    return Spec((Observation("sensor", kind, shape),), "action", 1, (0,), (0,))


def test_without_keypoints_and_size_the_features_are_those_of_torchvisions_resnet():
    encoder = ResNetEncoder(spec_of("image", (1, 3, 40, 40)), 0, None, None, False, "group", None)
    original = resnet18(norm_layer=partial(norm_layer, "group"))
    original.fc = torch.nn.Identity()
    original.load_state_dict(dict(zip(original.state_dict(), encoder.state_dict().values(), strict=True)))
    images = torch.rand(2, 3, 40, 40)
    expected = original(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert encoder.feature_size == 512
    torch.testing.assert_close(encoder.encode_sensor("sensor", images[:, None, None])[:, 0], expected)


def test_without_a_state_size_dp3_passes_the_vectors_on():
    encoder = DP3Encoder(spec_of("cloud", (16, 3)), 10, [8], size=4, state_size=None)
    vectors = torch.randn(2, 1, 10)
    features = encoder(vectors, {"sensor": torch.randn(2, 1, 16, 3)})
    assert features.shape[2] == encoder.feature_size == 14
    assert torch.equal(features[..., :10], vectors)
