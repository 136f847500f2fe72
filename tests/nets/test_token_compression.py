import numpy as np
import pytest
import torch

import pfp
from pfp.nets.token_compression import TokenCompression


@pytest.fixture
def tokens():
    """(frame, token, d), with a large mean in each slot and features of very different sizes."""
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(6, 6, generator=generator) * torch.tensor([[8.0], [4], [2], [1], [0.5], [0.1]])
    return 50 * torch.randn(4, 6, generator=generator) + torch.randn(200, 4, 6, generator=generator) @ mixing


@pytest.mark.parametrize("components", [None, 3])
def test_each_slot_loses_its_mean_and_the_rest_has_unit_size(tokens, components):
    compression = TokenCompression((4, 6), components)
    compression.fit(tokens.split(64))
    output = compression(tokens)
    assert output.shape == (200, 4, components or 6)
    assert output.mean(dim=0).abs().max() < 1e-4
    assert output.square().mean() == pytest.approx(1, abs=1e-3)


def test_the_components_are_those_of_a_singular_value_decomposition(tokens):
    compression = TokenCompression((4, 6), 3)
    compression.fit(tokens.split(64))
    centred = (tokens - tokens.mean(dim=0)).reshape(-1, 6).numpy()
    expected = centred @ np.linalg.svd(centred, full_matrices=False).Vh[:3].T
    expected /= np.sqrt(np.mean(expected**2))
    np.testing.assert_allclose(compression(tokens).reshape(-1, 3).abs(), np.abs(expected), atol=1e-3)


def test_more_components_than_features_are_refused():
    with pytest.raises(pfp.PfpError, match="more than the tokens' 6 features"):
        TokenCompression((4, 6), 7)
