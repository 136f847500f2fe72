"""How many frames a policy observes and how many actions it predicts, where no key says so."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pfp.data.episodes import Episodes

_CHUNK_SECONDS = 1.6
_CHUNKS_IN_AN_EPISODE = 6  # A simulated robot may do in one second what takes a real one ten.
_CHUNK_STEPS = range(8, 65, 4)  # A U-Net halves a chunk twice.
_EXECUTED_SHARE = 3  # One in so many of a chunk's actions.
_LEAST_EXECUTED = 4


def observed_frames(has_sensors: bool) -> int:
    """Two frames show speeds. But beside a sensor, they tempt a policy to carry on its motion without looking."""
    return 1 if has_sensors else 2


@dataclass(frozen=True)
class Pace:
    """The length of the median episode in a policy's steps, and how many of those make a second, if it is known."""

    episode_steps: float
    hz: float | None

    @classmethod
    def of(cls, datasets: Sequence[Episodes], control_hz: float | None, stride: int) -> "Pace":
        lengths = np.concatenate([episodes.lengths for episodes in datasets])
        return cls(float(np.median(lengths)) / stride, control_hz / stride if control_hz else None)

    @property
    def predicted_steps(self) -> int:
        wanted = min(self.episode_steps / _CHUNKS_IN_AN_EPISODE, _CHUNK_SECONDS * (self.hz or np.inf))
        return min(_CHUNK_STEPS, key=lambda steps: abs(steps - wanted))

    @staticmethod
    def executed_steps(predicted_steps: int) -> int:
        return min(predicted_steps, max(_LEAST_EXECUTED, predicted_steps // _EXECUTED_SHARE))

    def in_words(self, steps: int) -> str:
        share = f"{steps / self.episode_steps:.0%} of the median episode"
        return f"{round(steps / self.hz, 2):g} s, and {share}" if self.hz else share
