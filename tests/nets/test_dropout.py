import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from pfp.nets.dropout import Dropout, attend


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9])
def test_it_drops_that_share_and_keeps_the_mean(probability):
    torch.manual_seed(0)
    ones = torch.ones(501, 1001, requires_grad=True)
    dropped = Dropout(probability)(ones)
    dropped.sum().backward()
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - probability)], rel=1e-3)
    assert float((dropped == 0).float().mean()) == pytest.approx(probability, abs=0.003)
    assert torch.equal(ones.grad, dropped)


def test_its_masks_follow_from_torchs_seed_and_it_rests_outside_training():
    layer = Dropout(0.5)
    ones = torch.ones(200)
    torch.manual_seed(1)
    first = layer(ones)
    second = layer(ones)
    torch.manual_seed(1)
    assert torch.equal(layer(ones), first) and not torch.equal(first, second)
    assert torch.equal(layer.eval()(ones), ones)


def test_attention_with_dropout_is_torchs_on_average():
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 1, 2, 5, 4).expand(-1, 20_000, -1, -1, -1)
    visible = torch.tensor([[True, True, False, True, False]])
    attended = attend(queries, keys, values, visible, Dropout(0.3))
    expected = scaled_dot_product_attention(queries[0], keys[0], values[0], visible)
    torch.testing.assert_close(attended.mean(dim=0), expected, atol=0.03, rtol=0)
    assert attended.std(dim=0).min() > 0.01
