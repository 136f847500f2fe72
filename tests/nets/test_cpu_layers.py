"""Torch's own layers give the right answers: the same outputs and gradients."""

from unittest import mock

import pytest
import torch
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from pfp.nets import cpu_layers
from pfp.nets.cpu_layers import faster_on_cpu
from pfp.tensors import onednn, winograd
from pfp.testing import runs

needs_onednn = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs an x86 build of torch")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def always_onednn(monkeypatch):
    """On any x86 processor, and at any size."""
    monkeypatch.setattr(onednn, "is_faster", lambda: True)
    monkeypatch.setattr(onednn, "_LEAST_MULTIPLICATIONS", 1)
    monkeypatch.setattr(onednn, "_LEAST_MULTIPLICATIONS_WITH_GRADIENTS", 1)


def outputs_and_gradients(network, call, inputs):
    torch.manual_seed(1)
    outputs = call(inputs)
    trained = [tensor for tensor in (inputs, *network.parameters()) if tensor.requires_grad]
    gradients = torch.autograd.grad(outputs, trained, torch.randn(outputs.shape, dtype=outputs.dtype))
    with torch.no_grad():
        return outputs, gradients, call(inputs)


def operators_when_the_same(network, inputs, call=None):
    call = call or network
    expected = outputs_and_gradients(network, call, inputs)
    with faster_on_cpu(network.modules()), torch.autograd.profiler.profile() as profile:
        found = outputs_and_gradients(network, call, inputs)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert not any("forward" in vars(layer) for layer in network.modules())
    return {event.name for event in profile.function_events}


@needs_onednn
@pytest.mark.parametrize("shape", [(5,), (3, 5), (3, 2, 5), (0, 5)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_linear_layers(always_onednn, shape, dtype):
    network = nn.Sequential(nn.Linear(5, 7), nn.ReLU(inplace=True), nn.Linear(7, 1), nn.Linear(1, 2, bias=False))
    network[2].weight.requires_grad_(False)
    inputs = torch.randn(*shape, 2, dtype=dtype)[..., 0].requires_grad_()  # With gaps, like a slice of a chunk.
    operators = operators_when_the_same(network.to(dtype), inputs)
    assert ("aten::linear" not in operators) == (dtype == torch.float32 and inputs.numel() > 0)


@needs_onednn
def test_a_gradient_has_gradients(always_onednn):
    network = nn.Sequential(nn.Linear(5, 7, bias=False), nn.Tanh(), nn.Linear(7, 2, bias=False))

    @torch.enable_grad()
    def slopes(inputs):
        return torch.autograd.grad(network(inputs).sum(), inputs, create_graph=True)[0]

    operators_when_the_same(network, torch.randn(3, 5, requires_grad=True), slopes)


@needs_onednn
def test_autocast_keeps_its_precision(always_onednn):
    layer = nn.Linear(5, 7)
    with faster_on_cpu([layer]), torch.autocast("cpu"):
        assert layer(torch.ones(3, 5)).dtype == torch.bfloat16


PADDING = torch.arange(4) > torch.tensor([[1], [3], [2]])


@needs_onednn
@pytest.mark.parametrize(
    ("settings", "keywords", "is_taken_over"),
    [
        ({}, {}, True),
        ({}, {"key_padding_mask": PADDING}, True),
        ({}, {"key_padding_mask": -1.0 * PADDING}, False),
        ({}, {"attn_mask": torch.eye(2, 4, dtype=torch.bool)}, False),
        ({"bias": False}, {}, False),
        ({"add_zero_attn": True}, {}, False),
    ],
)
def test_attention_with_the_same_dropout_masks(always_onednn, monkeypatch, settings, keywords, is_taken_over):
    monkeypatch.setattr(cpu_layers, "drop", nn.functional.dropout)
    layer = nn.MultiheadAttention(8, 2, dropout=0.3, **settings)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)

    def attend(tokens):
        return torch.cat([part.flatten() for part in layer(tokens[:2], tokens + 1, value=tokens, **keywords)])

    operators = operators_when_the_same(layer, torch.randn(4, 3, 8, requires_grad=True), attend)
    assert ("mkldnn::_linear_pointwise" in operators) == is_taken_over


def test_dropout_keeps_its_share_and_its_mean_and_follows_the_seed():
    layer = nn.Dropout(0.1)
    ones = torch.ones(400, 500)
    with faster_on_cpu([layer]):
        torch.manual_seed(0)
        first, second = [layer(ones) for _ in range(2)]
        torch.manual_seed(0)
        assert torch.equal(layer(ones), first)
        assert torch.equal(layer.eval()(ones), ones)
    assert not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
    assert first.mean().item() == pytest.approx(1, abs=0.003)


def test_frozen_batch_norm():
    layer = FrozenBatchNorm2d(3, eps=0.1)
    for buffer in layer.buffers():
        buffer.uniform_(0.5, 2)
    assert "aten::addcmul" in operators_when_the_same(layer, torch.randn(2, 3, 4, 5, requires_grad=True))


SIZES = [(1, 1), (2, 5), (3, 3), (4, 6), (7, 3), (13, 6)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("tile", [(3, 4), (6, 3), (4, 6)])
@pytest.mark.parametrize("by_onednn", [False, pytest.param(True, marks=needs_onednn)])
def test_winograds_convolution_at_any_size(monkeypatch, request, size, tile, by_onednn):
    monkeypatch.setattr(winograd, "fastest_tile", lambda *_: tile)
    layer = nn.Conv2d(5, 7, 3, padding=1, bias=False)
    if by_onednn:
        request.getfixturevalue("always_onednn")
        layer.to(memory_format=torch.channels_last)
    assert "aten::convolution" not in operators_when_the_same(layer, torch.randn(2, 5, *size, requires_grad=True))


@pytest.mark.parametrize("size", SIZES)
def test_a_strided_convolution_at_any_size(monkeypatch, size):
    monkeypatch.setattr(cpu_layers, "_LEAST_UNFOLDED_VALUES", 1)
    layer = nn.Conv2d(5, 7, 3, stride=2, padding=1, bias=False)
    assert "aten::convolution" not in operators_when_the_same(layer, torch.randn(2, 5, *size, requires_grad=True))


@pytest.mark.parametrize(
    "setting", [{"stride": 3}, {"dilation": 2}, {"groups": 2}, {"bias": True}, {"padding_mode": "reflect"}]
)
def test_other_convolutions_stay_torchs(monkeypatch, setting):
    monkeypatch.setattr(winograd, "fastest_tile", lambda *_: (3, 3))
    layer = nn.Conv2d(4, 6, 3, **{"padding": 1, "bias": False, **setting})
    assert "aten::convolution" in operators_when_the_same(layer, torch.randn(2, 4, 5, 5))


def test_winograd_takes_a_resnets_last_stages_and_rounds_little():
    assert winograd.fastest_tile((128, 64, 21, 21), 64) is None
    assert winograd.fastest_tile((1, 512, 3, 3), 512) is None
    assert winograd.fastest_tile((128, 512, 3, 3), 512) == (3, 3)
    assert winograd.fastest_tile((128, 256, 6, 6), 256) == (6, 6)
    torch.manual_seed(0)
    maps = torch.randn(4, 256, 6, 6)
    weight = torch.randn(16, 256, 3, 3)
    exact = nn.functional.conv2d(maps.double(), weight.double(), padding=1)
    assert (winograd.convolve(maps, weight, (6, 6)) - exact).norm() < 1e-5 * exact.norm()


@needs_onednn
def test_a_runs_steps_take_the_faster_layers(always_onednn, arm_data, tmp_path):
    with mock.patch.object(onednn, "product", wraps=onednn.product) as product:
        runs.train(tmp_path / "run", "task=real", f"data_path={arm_data}", "max_duration=1ba")
    assert product.called
