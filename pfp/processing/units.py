"""Comparing the unit of length of new depth images or clouds with that of a model's training data."""

import numpy as np

from pfp.core.spec import Observation
from pfp.data.checks.lengths import differ_in_unit
from pfp.data.sampling.windows import Mixture
from pfp.processing.normalizer import Normalizer
from pfp.processing.ranges import Range

_PROBED_FRAMES = 64  # Of each dataset.
_SPREADS_PER_WIDTH = 3.5  # Of evenly spread points.


def unit_ratio(observation: Observation, windows: Mixture, normalizer: Normalizer, recorded: Range) -> float | None:
    """Return how many times as large these windows' lengths are as those in training. None if the unit is the same.

    Stray readings distort any one measure of size, so each side has two, and the closest pair decides.
    """
    blocks = list(windows.iter_rows(observation.key, _PROBED_FRAMES))
    if observation.kind == "depth":
        readings = np.concatenate([block[block > 0] for block in blocks])
        found = [readings.mean(dtype=np.float64), np.median(readings)] if readings.size else []
        is_mostly_strays = normalizer.spread.item() > normalizer.mean.item()
        trained = [normalizer.mean.item(), *([recorded.low.item()] if is_mostly_strays else [])]
    else:
        points = np.concatenate([block[..., :3][~np.isnan(block[..., 0])] for block in blocks])
        found = [np.ptp(points, axis=0).max(), _SPREADS_PER_WIDTH * np.sqrt(points.var(axis=0).mean())]
        trained = [(recorded.high - recorded.low)[:3].max().item()]
        if normalizer.scales:
            trained.append(min(trained[0], _SPREADS_PER_WIDTH * normalizer.spread.max().item()))

    pairs = [(float(new), old) for new in found for old in trained]
    if not pairs or not all(differ_in_unit(new, old) for new, old in pairs):
        return None
    ratios = [new / old for new, old in pairs]
    return None if min(ratios) < 1 < max(ratios) else float(np.exp(np.log(ratios).mean()))
