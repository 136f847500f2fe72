"""All of a frame's tokens as one short token, which a predictor reads many times faster."""

from collections.abc import Iterable

from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError
from pfp.nets.token_compression import TokenCompression

_MOST_NUMBERS = 4096  # In a frame. Their covariance is decomposed, in a time that grows with the cube of this.


class Compaction(nn.Module):
    """Projects frames of `shape` (tokens, D) onto their first principal components, taken over the whole frame.

    Unlike the mean of the tokens, these keep where things are.
    """

    def __init__(self, shape: tuple[int, int], components: int) -> None:
        super().__init__()
        self._tokens, token_size = shape
        if self._tokens * token_size > _MOST_NUMBERS:
            raise PfpError(
                f"model.components takes frames of at most {_MOST_NUMBERS} numbers, but these have {self._tokens} "
                f"tokens of {token_size}. Shrink them with backbone.components or backbone.grid."
            )
        self.compression = TokenCompression((1, self._tokens * token_size), components, "model.components")

    def fit(self, blocks: Iterable[Tensor]) -> None:
        """Take the statistics of blocks of (frame, tokens, D) tokens."""
        self.compression.fit(_joined(block) for block in blocks)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (..., tokens, D) to (..., 1, components)."""
        return self.compression(_joined(tokens)).float()

    def restore(self, compact: Tensor) -> Tensor:
        """Map (..., 1, components) back to (..., tokens, D)."""
        return rearrange(self.compression.restore(compact), "... 1 (token d) -> ... token d", token=self._tokens)


def _joined(tokens: Tensor) -> Tensor:
    return rearrange(tokens, "... token d -> ... 1 (token d)")
