"""A shortcut from the condition to each step of a long action chunk."""

import math
from itertools import product

from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import require_count
from pfp.nets.labels import FeatureLabels, TensorLabels

_HIDDEN_SIZE = 256


class ConditionSkip(nn.Module):
    """An MLP from the condition to `width` features for each step, which a denoiser adds to its hidden features.

    A U-Net or a transformer shares its weights between the steps. Over a long chunk it soon learns to smooth its noisy
    input, but only slowly what each step should be when that input is pure noise. This MLP has weights for each step.
    """

    def __init__(self, condition_shape: tuple[int, ...], horizon: int, width: int) -> None:
        super().__init__()
        self._horizon = horizon
        self._width = width
        self.layers = nn.Sequential(
            nn.Linear(math.prod(condition_shape), _HIDDEN_SIZE), nn.Mish(), nn.Linear(_HIDDEN_SIZE, horizon * width)
        )

    def forward(self, condition: Tensor) -> Tensor:
        """Map a condition (b, *condition_shape) to (b, horizon, width)."""
        features = self.layers(condition.flatten(1))
        return rearrange(features, "b (horizon d) -> b horizon d", horizon=self._horizon)

    def label_tensors(self, labels: TensorLabels, condition: FeatureLabels) -> None:
        labels.inputs(self.layers[0], condition.flat())
        outputs = list(product(labels.steps(self._horizon), range(self._width)))
        for name in ("weight", "bias"):
            labels.along(self.layers[2], name, 0, outputs)


def condition_skip_for(
    condition_shape: tuple[int, ...], horizon: int, width: int, outline_past: int | None
) -> ConditionSkip | None:
    """Build an outline if the chunk has more than `outline_past` steps. With None, no chunk gets one."""
    if outline_past is None:
        return None
    require_count("denoiser.outline_past", outline_past, minimum=0)
    return ConditionSkip(condition_shape, horizon, width) if horizon > outline_past else None
