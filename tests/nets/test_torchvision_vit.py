"""The published weights are large, so a small network's stand in for them, in torch's folder of downloads."""

from pathlib import Path
from unittest import mock
from urllib.error import URLError

import pytest
import torch
from torchvision.models import VisionTransformer, ViT_B_32_Weights

from pfp.core.errors import PfpError
from pfp.core.spec import Observation, Spec
from pfp.nets.backbones.vit import ViTEncoder
from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD, standardize
from tests.commands import settings

PUBLISHED = settings("+experiment=gr1_paper").backbone["pretrained"]


def small_vit(name=None, image_size=224):
    return VisionTransformer(image_size, 32, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=32)


def encoder(pretrained=PUBLISHED, shape=(224, 224)):
    spec = Spec((Observation("camera", "image", (1, 3, *shape)),), "action", 1, (0,), (0,))
    return ViTEncoder(spec, 0, "torchvision", patch=32, width=8, layers=2, heads=2, pretrained=pretrained)


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("torch.hub.download_url_to_file", mock.Mock(side_effect=URLError("no route")))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    return tmp_path / "hub/checkpoints" / Path(ViT_B_32_Weights.IMAGENET1K_V1.url).name


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr("pfp.nets.backbones.torchvision_vit.get_model", small_vit)


@torch.no_grad()
def test_it_gives_the_tokens_of_torchvisions_classifier(file, small):
    classifier = small_vit()
    for weight in classifier.parameters():
        weight += 0.1 * torch.randn_like(weight)
    tensors = classifier.state_dict().items()
    # With the names of the torchvision that wrote the published file.
    torch.save({name.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): t for name, t in tensors}, file)
    backbone = encoder()
    backbone.prepare()

    tokens = []
    classifier.encoder.register_forward_hook(lambda _, inputs, output: tokens.append(output))
    images = torch.rand(2, 3, 224, 224)
    classifier(standardize(images, IMAGENET_MEAN, IMAGENET_SPREAD))
    torch.testing.assert_close(backbone.encode_sensor("camera", images[:, None, None])[:, 0], tokens[0])

    smaller = encoder(shape=(64, 64))
    smaller.prepare()
    assert smaller.encode_sensor("camera", images[:, None, None, :, :64, :64]).shape == (2, 1, smaller.tokens, 8)


@pytest.mark.parametrize("content", [None, b"", b"<html>", {"other": torch.zeros(1)}, {"code": Path()}])
def test_a_file_that_is_absent_or_wrong_is_refused_with_where_it_goes(file, small, content):
    if isinstance(content, bytes):
        file.write_bytes(content)
    elif content:
        torch.save(content, file)
    with pytest.raises(PfpError, match=rf"Put a copy of .*{file.name} in .*hub/checkpoints"):
        encoder().prepare()


def test_other_sizes_names_and_shapes_are_refused():
    with pytest.raises(
        PfpError, match=r"backbone\.patch=32 backbone\.width=768 backbone\.layers=12 backbone\.heads=12"
    ):
        encoder().prepare()
    with pytest.raises(PfpError, match="google/vit-base-patch32-384 is not known"):
        encoder("google/vit-base-patch32-384").prepare()
    with pytest.raises(PfpError, match="square crops"):
        encoder(shape=(64, 96))
