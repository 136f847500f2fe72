"""Push-T's frames at the size that a run asks for."""

from collections.abc import Iterable
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.data.aliases import Alias, AliasedEpisodes
from pfp.data.episodes import Column, Episodes
from pfp.data.kinds.image import image_shape
from pfp.data.views import EpisodesView
from pfp.tasks.pusht.env import IMAGE_KEY, PACKAGES, PushTEnv
from pfp.tasks.pusht.geometry import STATE_SIZE, VELOCITY

_RELEASED_IMAGE_KEY = "pixels"


def has_pusht_state(episodes: Episodes, allow_velocity: bool = False) -> bool:
    shape = episodes.columns["state"].shape if "state" in episodes.columns else None
    return shape == (STATE_SIZE,) or (allow_velocity and shape == (VELOCITY.stop,))


def _stored_shape(episodes: Episodes) -> tuple[int, ...] | None:
    frames = episodes.columns.get(IMAGE_KEY) or episodes.columns.get(_RELEASED_IMAGE_KEY)
    return image_shape(frames) if frames and len(frames.shape) >= 3 else None


def stored_size(episodes: Episodes) -> int | None:
    """Return the width in pixels of a dataset's frames, if it has any."""
    shape = _stored_shape(episodes)
    return shape[-2] if shape else None


def with_frames_of_size(episodes: Episodes, size: int | None) -> Episodes:
    """Draw the frames from the states, unless they have `size` pixels a side already. None leaves them."""
    if episodes.has(_RELEASED_IMAGE_KEY) and not episodes.has(IMAGE_KEY):
        episodes = AliasedEpisodes(episodes, {IMAGE_KEY: Alias(_RELEASED_IMAGE_KEY)})
    if size is None or _stored_shape(episodes) == (size, size, 3) or not has_pusht_state(episodes, allow_velocity=True):
        return episodes
    if IMAGE_KEY in episodes.unreadable:  # They may have that size, and drawn ones would hide the damage.
        return episodes
    return _DrawnFrames(episodes, size)


class _DrawnFrames(EpisodesView):
    """A dataset whose frames are the simulator's pictures of its states. Each is drawn when it is read."""

    def __init__(self, source: Episodes, size: int) -> None:
        super().__init__(source)
        self._size = size
        self.columns[IMAGE_KEY] = Column((size, size, 3), np.dtype(np.uint8))
        self.declared_cameras.add(IMAGE_KEY)

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._size)

    @cached_property
    def _env(self) -> PushTEnv:
        return PushTEnv(camera=True, image_size=self._size)

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column != IMAGE_KEY:
            return self._source.read(column, episode, start, stop)
        states = self._source.read("state", episode, start, stop)
        if not np.isfinite(states).all():
            raise self.fault("state", episode, "is not finite, so its frames cannot be drawn")
        return np.stack([self._env.reset(options={"state": state})[0][IMAGE_KEY] for state in states])

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return self._source.files("state" if column == IMAGE_KEY else column, episode)

    def episode_stamps(self, column: str) -> list[str]:
        if column != IMAGE_KEY:
            return super().episode_stamps(column)
        return self._derived_stamps(("drawn", self._size, [version(package) for package in PACKAGES]), "state")
