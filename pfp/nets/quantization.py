"""Vector quantisation."""

from torch import Tensor

from pfp.tensors.precision import without_autocast


@without_autocast()  # In half precision the squares overflow, and near codes tie.
def nearest_code(vectors: Tensor, codebook: Tensor) -> Tensor:
    """Find each vector's nearest code.

    It minimises |code|² - 2 vector · code, which differs from the squared distance only by the vector's own |vector|².

    Args:
        vectors: (..., d).
        codebook: (code, d).

    Returns:
        (...,) indices into the codebook.
    """
    squared_norms = codebook.square().sum(dim=1)
    return (squared_norms - 2 * vectors.float() @ codebook.T).argmin(dim=-1)
