import pytest
import torch

from pfp.core.errors import PfpError
from pfp.core.spec import Observation, Spec
from pfp.data.sampling.windows import ENCODED_PREFIX
from pfp.nets.backbones.token_keypoints import FrozenKeypointEncoder
from pfp.nets.frozen_network import identify
from tests import pretrained

SPEC = Spec((Observation("cameras", "image", (2, 3, 32, 32)),), "action", 1, (0,), (0,))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    source = tmp_path_factory.mktemp("backbone")
    pretrained.save("dinov2", source)
    frozen = {"source": str(source), "revision": None, "identity": identify(str(source), None), "cache": True}
    settings = {**frozen, "tokens": "patch", "resolution": 32, "keypoints": 1, "width": 2, "dropout": 0.5, "noise": 0.1}
    return lambda **changes: FrozenKeypointEncoder(SPEC, 1, **{**settings, **changes})


def test_each_camera_gives_the_centre_of_its_marked_patch_plus_that_patchs_offset(encoder):
    backbone = encoder().eval()
    patches, token_size = backbone.network.shape
    assert patches == 16
    for read_out in backbone.read_outs:  # A token's first number is its logit, and its second the offset along x.
        read_out.read = torch.nn.Linear(token_size, 3, bias=False)
        read_out.read.weight.data = torch.eye(3, token_size)
    tokens = torch.zeros(2, 4, 4, token_size)
    tokens[0, 0, 3, :2] = torch.tensor([50, 0.25])
    tokens[1, 2, 1, 0] = 50
    features = backbone(torch.full((1, 1, 1), 7.0), {ENCODED_PREFIX + "cameras": tokens.reshape(1, 1, 32, token_size)})
    assert features.shape[-1] == backbone.feature_size
    torch.testing.assert_close(features[0, 0], torch.tensor([7, 1.75, -1.5, -0.5, 0.5]))


def test_training_moves_the_keypoints_by_that_share_of_the_image(encoder):
    backbone = encoder(dropout=0.0)
    inputs = torch.zeros(500, 1, 1), {ENCODED_PREFIX + "cameras": torch.zeros(500, 1, 32, backbone.network.shape[1])}
    torch.manual_seed(0)
    moves = backbone.train()(*inputs) - backbone.eval()(*inputs)
    assert not moves[..., 0].any() and moves[..., 1:].std().item() == pytest.approx(0.4, rel=0.1)


@pytest.mark.parametrize("changes", [{"tokens": "cls"}, {"tokens": "mean"}, {"grid": 1}])
def test_one_token_has_no_places(encoder, changes):
    with pytest.raises(PfpError, match="several patches"):
        encoder(**changes)


@pytest.mark.parametrize(("key", "value"), [("dropout", None), ("noise", "1px"), ("noise", 1)])
def test_a_wrong_share_is_refused_by_name(encoder, key, value):
    with pytest.raises(PfpError, match=f"backbone.{key} must be from 0 to below 1"):
        encoder(**{key: value})
