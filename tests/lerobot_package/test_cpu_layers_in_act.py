"""A training step's faster layers give LeRobot's ACT, at its full size, its own loss and gradients."""

import pytest
import torch

from pfp.nets import cpu_layers
from pfp.tensors import winograd

pytestmark = pytest.mark.lerobot


def test_the_loss_and_the_gradients_are_lerobots_from_the_same_dropout_masks(monkeypatch):
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.act.configuration_act import ACTConfig
    from lerobot.policies.act.modeling_act import ACTPolicy

    monkeypatch.setattr(cpu_layers, "drop", torch.nn.functional.dropout)
    monkeypatch.setattr(winograd, "fastest_tile", lambda shape, _: (3, 4) if shape[1] >= 256 else None)
    inputs = {
        "observation.state": PolicyFeature(FeatureType.STATE, (6,)),
        "observation.images.top": PolicyFeature(FeatureType.VISUAL, (3, 96, 128)),
    }
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (6,))}
    torch.manual_seed(0)
    network = ACTPolicy(
        ACTConfig(input_features=inputs, output_features=outputs, device="cpu", pretrained_backbone_weights=None)
    )
    batch = {name: torch.randn(2, *feature.shape) for name, feature in inputs.items()}
    batch |= {"action": torch.randn(2, 100, 6), "action_is_pad": torch.arange(100) >= torch.tensor([[100], [30]])}

    def loss_and_gradients():
        torch.manual_seed(1)
        loss, _ = network(batch)
        return loss.item(), torch.autograd.grad(loss, list(network.parameters()))

    expected_loss, expected_gradients = loss_and_gradients()
    with cpu_layers.faster_on_cpu(network.modules()):
        loss, gradients = loss_and_gradients()
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    for (name, _), gradient, expected in zip(network.named_parameters(), gradients, expected_gradients, strict=True):
        # Rounding may switch a ReLU that is at zero.
        assert (gradient - expected).norm() <= 1e-2 * expected.norm() + 1e-6, name
