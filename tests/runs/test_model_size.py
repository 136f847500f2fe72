"""A model's size is known before its weights take any memory."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import pfp
from pfp.runs import model_size
from pfp.runs.model_size import build_within_limits
from tests.commands import prepared


class Allocations(TorchDispatchMode):
    """Fails before a test can fill the machine."""

    n_bytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_cpu and not function._schema.returns[0].alias_info:
            self.n_bytes += result.nbytes
            if self.n_bytes > 10**8:
                pytest.fail("It allocates its weights.")
        return result


@pytest.fixture(autouse=True)
def small_is_smaller(monkeypatch):
    monkeypatch.setattr(model_size, "_SMALL_MODEL", 2**18)


@pytest.mark.parametrize(
    "overrides",
    [
        "denoiser.width=16384 denoiser.blocks=256",
        "model=diffusion denoiser=transformer denoiser.width=8192 denoiser.layers=256",
        "denoiser=unet denoiser.widths=[16384] denoiser.kernel=1001",
        "model=act model.width=8192 model.mlp_size=65536 model.style_layers=256",
        "model=vqbet model.width=16384 model.layers=256",
    ],
)
def test_a_huge_model_is_refused_without_being_allocated(arm_data, overrides):
    with Allocations(), pytest.raises(pfp.PfpError, match="pfp's limit of 10,000,000,000"):
        prepared(["task=real", f"data_path={arm_data}", *overrides.split()])


def with_deep_copies():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 1, 2**20, batch_first=True), 80)


def with_values_read_and_a_trial_input():
    rates = torch.linspace(0, 0.1, 50).tolist()
    stem = nn.Linear(512, 2**14)
    width = stem(torch.zeros(1, 512)).shape[1]
    return nn.Sequential(stem, *(nn.Sequential(nn.Linear(width, width), nn.Dropout(rate)) for rate in rates))


def with_one_huge_draw():
    return nn.ParameterList([nn.Parameter(0.02 * torch.randn(2**20, 2**20))])


@pytest.mark.parametrize("build", [with_deep_copies, with_values_read_and_a_trial_input, with_one_huge_draw])
def test_so_is_a_plug_ins(build):
    with Allocations(), pytest.raises(pfp.PfpError, match="pfp's limit"):
        build_within_limits(build)


def seven_billion():
    """Like a pretrained language model: its words' table is tied, and each tensor is replaced as it is loaded."""
    layers = nn.Sequential(nn.Embedding(256_000, 4096), *(nn.Linear(4096, 2**16, bias=False) for _ in range(24)))
    layers.append(nn.Linear(4096, 256_000, bias=False))
    layers.load_state_dict(layers.state_dict(), assign=True)
    layers[-1].weight = layers[0].weight
    return layers


def test_seven_billion_parameters_are_within_the_limit_but_need_the_memory(monkeypatch):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build_within_limits(seven_billion).parameters()) == 7_491_026_944
    monkeypatch.setattr(model_size, "usable_megabytes", lambda: 16e9 / 2**20)
    with Allocations(), pytest.raises(pfp.PfpError, match=r"7,491,026,944 .* 30\.0 GB, and this process has 16\.0"):
        build_within_limits(seven_billion)


@pytest.mark.parametrize("reads_its_weights", [False, True])
def test_counting_leaves_the_weights_as_they_would_be(reads_its_weights):
    def build():
        layers = nn.Sequential(nn.Linear(8, 512), nn.Linear(512, 1024))
        layers.largest = layers[1].weight.max().item() if reads_its_weights else None
        return layers

    torch.manual_seed(0)
    expected = build()
    torch.manual_seed(0)
    torch.testing.assert_close(build_within_limits(build).state_dict(), expected.state_dict(), rtol=0, atol=0)
