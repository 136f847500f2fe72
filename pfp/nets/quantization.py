"""Vector quantisation."""

from torch import Tensor

from pfp.tensors.precision import without_autocast


@without_autocast()  # In half precision the squares overflow, and near codes tie.
def nearest_code(vectors: Tensor, codebook: Tensor) -> Tensor:
    """(..., D) vectors to the (...,) indices of the nearest rows of a (codes, D) codebook."""
    return (codebook.square().sum(dim=1) - 2 * vectors.float() @ codebook.T).argmin(dim=-1)
