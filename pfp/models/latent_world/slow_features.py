"""A frame's tokens as one short token, by slow feature analysis (Wiskott and Sejnowski, 2002).

A frozen network's tokens change as much for a small move as for a large one, so their distance hardly shows a planner
the way. Their slowest linear projections vary smoothly with the scene, and agree between nearby states.
"""

from collections.abc import Iterable

import scipy.linalg
import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count

_MAX_FEATURES = 4096  # In a frame. Their covariance is decomposed, in a time that grows with the cube of this.
_RIDGE = 0.01  # Of the differences' mean variance. Without it, a nearly constant projection would be the slowest.
_EPSILON = 1e-12


class SlowFeatures(nn.Module):
    """Projects frames x of `shape` (tokens, D) onto the w that maximise Var(wᵀ x_t) / E[(wᵀ (x_{t+1} - x_t))²].

    A component's variance is in proportion to that ratio, and their mean variance is 1. Only `fit` sets them.
    """

    mean: Tensor
    projection: Tensor  # (tokens * D, components)
    restoration: Tensor  # (components, tokens * D)

    def __init__(self, shape: tuple[int, int], components: int) -> None:
        super().__init__()
        self._tokens, token_size = shape
        size = self._tokens * token_size
        require_count("model.components", components)
        if not components <= size <= _MAX_FEATURES:
            raise PfpError(
                f"model.components={components} needs frames of at least as many numbers, and at most {_MAX_FEATURES}. "
                f"These have {self._tokens} tokens of {token_size}. Set backbone.components or backbone.grid."
            )
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("projection", torch.zeros(size, components))
        self.register_buffer("restoration", torch.zeros(components, size))

    @torch.no_grad()
    def fit(self, blocks: Iterable[Tensor]) -> None:
        """Take the statistics of blocks of (pair, 2, tokens, D) frames that lie one step apart."""
        size, components = self.projection.shape
        count = 0
        total = torch.zeros(size, dtype=torch.float64)
        second_moment, difference_covariance = torch.zeros(2, size, size, dtype=torch.float64)
        for block in blocks:
            before, after = rearrange(block.cpu().double(), "pair frame token d -> frame pair (token d)")
            count += len(before)
            total += before.sum(dim=0)
            second_moment.addmm_(before.T, before)
            difference_covariance.addmm_((after - before).T, after - before)
        mean = total / count
        covariance = second_moment / count - torch.outer(mean, mean)
        difference_covariance /= count
        difference_covariance += (_RIDGE * difference_covariance.diagonal().mean() + _EPSILON) * torch.eye(size)

        variances, eigenvectors = scipy.linalg.eigh(
            covariance, difference_covariance, subset_by_index=(size - components, size - 1)
        )
        projection = torch.from_numpy(eigenvectors) / max(variances.mean(), _EPSILON) ** 0.5
        covariance_with_components = projection.T @ covariance
        inverse = torch.linalg.pinv(covariance_with_components @ projection, rtol=1e-6, hermitian=True)
        self.mean.copy_(mean.float())
        self.projection.copy_(projection.float())
        self.restoration.copy_((inverse @ covariance_with_components).float())

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (..., tokens, D) to (..., 1, components)."""
        return ((rearrange(tokens, "... token d -> ... 1 (token d)") - self.mean) @ self.projection).float()

    def restore(self, features: Tensor) -> Tensor:
        """Map (..., 1, components) to the least-squares estimate of the (..., tokens, D) tokens."""
        joined = features @ self.restoration + self.mean
        return rearrange(joined, "... 1 (token d) -> ... token d", token=self._tokens)
