"""The scale of stored colours, 0 to 1 or 0 to 255, in an image or in a cloud."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pfp.data.episodes import Episodes

_OVERSHOOT = 1.001  # Rounding may take a colour past its scale by this factor.
_MAX_UNIT_COLOR = 2.0  # Colours that stay below it were meant to run from 0 to 1, though a filter may overshoot.
_PROBED_EPISODES = 8  # The scale of a column's colours is judged from this many episodes,
_PROBED_FRAMES = 8  # and this many frames of each.


class StoredColors:
    """The colours in one column.

    Args:
        colors_of: Takes them from the column's (step, ...) values, without the depths or positions beside them.

    Attributes:
        scale: The value of full brightness, 1 or 255.
    """

    def __init__(self, episodes: Episodes, key: str, colors_of: Callable[[NDArray], NDArray]) -> None:
        self._episodes = episodes
        self._key = key
        self._colors_of = colors_of
        probed_episodes = np.unique(np.linspace(0, len(episodes) - 1, _PROBED_EPISODES).astype(int))
        is_whole = episodes.require(key).dtype.kind != "f"
        is_bright = is_whole or any((self._probe(episode) > _MAX_UNIT_COLOR).any() for episode in probed_episodes)
        self.scale = 255.0 if is_bright else 1.0

    def _probe(self, episode: int) -> NDArray:
        middle = int(self._episodes.lengths[episode]) // 2
        return self._colors_of(self._episodes.read(self._key, episode, middle, middle + _PROBED_FRAMES))

    def require_in_range(self, episode: int, colors: NDArray) -> None:
        """Refuse colours of one episode that lie outside the scale, or on the other one."""
        low = colors.min()
        high = colors.max()
        if not (1 - _OVERSHOOT) * self.scale <= low <= high <= self.scale * _OVERSHOOT:
            problem = f"has colours from {low:.4g} to {high:.4g}, expected 0 to {self.scale:.0f}"
            raise self._episodes.fault(self._key, episode, problem)
        if self.scale > 1 and 0 < high <= _MAX_UNIT_COLOR:
            # These steps may only be dark. If the episode's middle is as dark, with fractions, its scale is another.
            probed = self._probe(episode)
            if not (probed > _MAX_UNIT_COLOR).any() and (probed % 1 > 0).any():
                problem = "has colours from 0 to 1, and other episodes from 0 to 255"
                raise self._episodes.fault(self._key, episode, problem)
