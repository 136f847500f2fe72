import colorsys

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torchvision.transforms.v2 import functional as reference

import pfp
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.images import ResNetEncoder
from pfp.nets.pretrained import read_weights
from pfp.processing.color_jitter import jitter
from pfp.processing.image_settings import ImageSettings
from pfp.processing.images import ImagePipeline
from pfp.testing.model import synthetic_episodes
from tests import datasets
from tests.commands import prepared


def pipeline(shape, **settings):
    return ImagePipeline(Observation("camera", "image", shape), ImageSettings(**settings))


def test_the_default_crop_keeps_most_of_a_large_view_and_a_tiny_one_is_warned_of(caplog):
    assert np.prod(pipeline((480, 640, 3)).shape[2:]) >= 0.75 * 480 * 640
    assert not caplog.text
    assert pipeline((480, 640, 3), size=96).shape == (1, 3, 84, 112)
    assert pipeline((480, 640, 3), crop=84).shape == (1, 3, 84, 84)
    assert "keeps only 2% of the view" in caplog.text
    with pytest.raises(pfp.PfpError, match="larger than 'camera'"):
        pipeline((64, 64, 3), crop=84)


def test_crops_differ_by_sample_and_camera_but_not_by_frame():
    rows, columns = torch.meshgrid(torch.arange(12), torch.arange(14), indexing="ij")
    frames = torch.stack([rows, columns, rows], dim=-1).to(torch.uint8).expand(300, 2, 2, 12, 14, 3)
    crop = pipeline((2, 12, 14, 3), crop=10)
    rng_keys = torch.arange(300)
    crops = (255 * crop(frames, rng_keys)).round()
    corners = crops[..., :2, 0, 0]
    assert torch.equal(crops[:, 0], crops[:, 1])
    assert not torch.equal(corners[:, 0, 0], corners[:, 0, 1])
    assert len(corners.reshape(-1, 2).unique(dim=0)) == 3 * 5
    top, left = corners[7, 0, 1].int()
    assert torch.equal(crops[7, 0, 1], frames[7, 0, 1, top : top + 10, left : left + 10].permute(2, 0, 1).float())
    assert torch.equal(crop(frames[7:8], rng_keys[7:8]), crop(frames, rng_keys)[7:8])
    torch.testing.assert_close(255 * crop(frames), reference.center_crop(frames.movedim(-1, -3), [10]).float())


def test_jitter_agrees_with_torchvision_and_with_hsv():
    images = torch.rand(1, 1, 6, 6, 3, generator=torch.Generator().manual_seed(0))
    expected = reference.adjust_brightness(images.movedim(-1, -3), 1.3)
    expected = reference.adjust_saturation(reference.adjust_contrast(expected, 0.8), 1.4)
    jittered = jitter(images, torch.tensor([[0.3, -0.2, 0.4, 0]]))
    torch.testing.assert_close(jittered.movedim(-1, -3), expected, atol=1e-3, rtol=0)
    for turn in (0.05, -0.1, 1 / 3):
        turned = jitter(torch.tensor([0.6, 0.4, 0.4]).reshape(1, 1, 1, 1, 3), torch.tensor([[0, 0, 0, turn]]))
        assert colorsys.rgb_to_hsv(*turned.flatten().tolist())[0] == pytest.approx(turn % 1, abs=0.005)


def resnet(pretrained, norm="frozen"):
    spec = Spec((Observation("camera", "image", (1, 3, 64, 64)),), "action", 1, (0,), (0,))
    encoder = ResNetEncoder(spec, 0, keypoints=4, size=8, shared=False, norm=norm, pretrained=pretrained)
    encoder.prepare()
    return encoder


def test_pretrained_weights_give_torchvisions_features():
    try:
        weights = read_weights("timm/resnet18.a1_in1k")
    except pfp.PfpError as error:
        pytest.skip(str(error))
    original = torchvision.models.resnet18().eval()
    images = torch.rand(2, 3, 64, 64)
    original.load_state_dict(weights)
    original_trunk = torch.nn.Sequential(*list(original.children())[:-2])
    expected = original_trunk(reference.normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    encoder = resnet("timm/resnet18.a1_in1k")
    torch.testing.assert_close(encoder.nets[0][0](encoder._normalize(images)), expected, atol=1e-3, rtol=1e-3)


def test_other_weights_are_refused_and_batchnorm_is_gone(tmp_path):
    save_file({"conv1.weight": torch.zeros(3)}, tmp_path / "model.safetensors")
    with pytest.raises(pfp.PfpError, match="is no ResNet-18"):
        resnet(str(tmp_path))
    kinds = [type(layer) for layer in resnet(None, "group").modules()]
    assert kinds.count(torch.nn.GroupNorm) == 20
    assert torch.nn.BatchNorm2d not in kinds


def test_a_backbone_is_found_for_each_sensor_and_any_form_of_frame_acts_alike(tmp_path, caplog):
    data = datasets.write(tmp_path / "data", synthetic_episodes())
    frame = {key: column[0] for key, column in synthetic_episodes()[0].items()}
    model = prepared(["task=real", f"data_path={data}", "obs_keys=[robot_state,pcd_xyz,front]"])[0].eval()
    assert "`pointnet` for clouds and `color_keypoints` for images" in caplog.text
    image = frame["front"]
    forms = [image, image / 255, image.astype(np.float32), image.transpose(2, 0, 1), np.dstack([image, image[..., :1]])]
    actions = [pfp.Controller(model).act({**frame, "front": form}) for form in forms]
    np.testing.assert_array_equal(actions[1:], actions[:1] * 4)
    with pytest.raises(pfp.PfpError, match=r"shape \(20, 40, 3\), but the model needs \(40, 40, 3\)"):
        pfp.Controller(model).act({**frame, "front": image[:20]})
    with pytest.raises(pfp.PfpError, match=r"'front'.*blank"):
        pfp.Controller(model).act({**frame, "front": 0 * image})


def test_a_top_down_crop_is_centred_on_the_agent():
    frames = torch.zeros(2, 1, 20, 40, 3, dtype=torch.uint8)
    frames[0, 0, 4, 30] = 255
    frames[1, 0, 19, 1] = 255
    crop = pipeline((20, 40, 3), crop=10, top_down_view=[-2, 1, 2, -1])  # y points up.
    crops = crop(frames, agent=torch.tensor([[1.0, 0.6], [-1.9, -0.9]]))[:, 0, 0, 0]
    assert crops[0].nonzero().tolist() == [[5, 5]]
    assert crops[1].nonzero().tolist() == [[row, 5] for row in range(5, 10)]
