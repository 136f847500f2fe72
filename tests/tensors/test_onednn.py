import pytest
import torch
from torch import nn

from pfp.tensors.onednn import onednn_linears


@pytest.mark.parametrize("shape", [(5,), (3, 5), (3, 2, 5), (0, 5)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_network_gives_the_same_outputs_and_gradients_and_is_left_as_it_was(shape, dtype):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 7), nn.GELU(), nn.Linear(7, 2, bias=False)).to(dtype)
    inputs = torch.randn(*shape, 2, dtype=dtype)[..., 0].requires_grad_()  # With gaps, like a slice of a chunk.
    outputs = network(inputs)
    gradients = torch.autograd.grad(outputs.sum(), inputs)
    with onednn_linears(network.modules()):
        torch.testing.assert_close(torch.autograd.grad(network(inputs).sum(), inputs), gradients)
        with torch.no_grad():
            torch.testing.assert_close(network(inputs), outputs)
    assert not any("forward" in vars(layer) for layer in network)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs an x86 build of torch")
def test_onednn_does_the_work():
    layer = nn.Linear(5, 7)
    with torch.no_grad(), onednn_linears([layer]), torch.autograd.profiler.profile() as profile:
        layer(torch.ones(3, 5))
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.function_events}
