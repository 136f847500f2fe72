"""Weighing an image loss by what moves. A small object is otherwise lost among the still background's errors."""

from einops import reduce
from torch import Tensor
from torch.nn.functional import avg_pool2d

from pfp.core.errors import PfpError

_BLUR = 5  # px. The pixels beside a moving edge count too.
_LEAST_MOTION = 1e-4  # Below this mean change nothing has moved, and all pixels count alike.


def require_motion_share(share: object) -> float:
    if not (isinstance(share, int | float) and 0 <= share <= 1):
        raise PfpError(f"model.motion_share must be from 0 to 1, but is {share!r}.")
    return share


def motion_weights(present: Tensor, future: Tensor, share: float) -> Tensor:
    """Return (..., 1, h, w) weights with a mean of 1, of which `share` goes to the pixels by how much they change.

    `present` broadcasts to the (..., c, h, w) `future` images.
    """
    change = reduce((future - present).abs(), "... c h w -> (...) 1 h w", "mean")
    motion = avg_pool2d(change, _BLUR, stride=1, padding=_BLUR // 2) + _LEAST_MOTION
    weights = 1 - share + share * motion / motion.mean(dim=(2, 3), keepdim=True)
    return weights.unflatten(0, future.shape[:-3])
