"""Motion weighting of an image loss. A small object is otherwise lost among the static background's errors."""

from einops import reduce
from torch import Tensor
from torch.nn.functional import avg_pool2d

from pfp.core.errors import PfpError

_BLUR_KERNEL = 5  # px. The pixels beside a moving edge count too.
_MOTION_FLOOR = 1e-4  # Below this mean change nothing has moved, and all pixels count alike.


def require_motion_share(share: object) -> float:
    if not (isinstance(share, int | float) and 0 <= share <= 1):
        raise PfpError(f"model.motion_share must be from 0 to 1, but is {share!r}.")
    return share


def motion_weights(current: Tensor, future: Tensor, share: float) -> Tensor:
    """Return (..., 1, h, w) pixel weights W = 1 - share + share · m / mean(m), whose mean is 1.

    m is |future - current|, averaged over the channels and blurred. `current` broadcasts to (..., c, h, w) `future`.
    """
    change = reduce((future - current).abs(), "... c h w -> (...) 1 h w", "mean")
    motion = avg_pool2d(change, _BLUR_KERNEL, stride=1, padding=_BLUR_KERNEL // 2) + _MOTION_FLOOR
    weights = 1 - share + share * motion / motion.mean(dim=(2, 3), keepdim=True)
    return weights.unflatten(0, future.shape[:-3])
