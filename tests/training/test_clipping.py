import pytest
import torch
from composer.core import Event

from pfp.training.algorithms.clipping import GradientClipping


@pytest.mark.parametrize(("max_norm", "expected"), [(1.0, [0.6, 0.8]), (10.0, [3.0, 4.0])])
def test_all_gradients_are_scaled_together_to_at_most_the_norm(max_norm, expected):
    model = torch.nn.Linear(1, 1)
    model.weight.grad = torch.tensor([[3.0]])
    model.bias.grad = torch.tensor([4.0])
    clipping = GradientClipping(model, max_norm)
    assert clipping.match(Event.AFTER_TRAIN_BATCH, None)
    clipping.apply(Event.AFTER_TRAIN_BATCH, None, None)
    assert [model.weight.grad.item(), model.bias.grad.item()] == pytest.approx(expected, rel=1e-5)
