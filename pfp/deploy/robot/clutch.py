"""Turning what a teleoperator reads into commands that begin where the robot is."""

import numpy as np
from numpy.typing import NDArray

from pfp.deploy.robot.fitting import Fit
from pfp.geometry.rotations import written_near

_CLOSING = 0.5  # Of a leader's travel. So its follower goes the same way, between half and 1.5 times as far.
_TREMOR = 0.1  # In tolerances, and so about 1% of a range. A smaller move is a hand's tremor, or an encoder's noise.


class Clutch:
    """One takeover. A target is sent `reading + gap`, and the gap shrinks only as the teleoperator moves.

    Sending the reading itself would jump, and sliding over to it would sweep through the scene. A gap that stayed
    would cost a leader arm part of its reach. A choice that is kept, as a gripper's is, stays until the operator
    changes theirs. Speeds and changes are sent as they are read.

    Args:
        reading: (A,): the teleoperator's, at the takeover.
        still: (A,): the command with which the robot stands still.
    """

    def __init__(self, fit: Fit, reading: NDArray, still: NDArray) -> None:
        commands = fit.commands
        usual = fit.poses.usual
        self._layout = commands.layout
        self._still = still
        self._first_reading = reading
        self._anchor = reading  # It trails the reading by the tremor, so that only real moves count as travel.
        self._tremor = _TREMOR * fit.poses.tolerance
        self._gap = np.where(commands.are("target"), written_near(still, reading, self._layout) - reading, 0)
        self._is_latched = commands.are("choice") & commands.hold_action.is_kept
        self._low = np.minimum(usual.low, still)
        self._high = np.maximum(usual.high, still)

    def command_for(self, reading: NDArray) -> NDArray:
        """Turn the next (A,) reading into a command near the demonstrations' range. Its step is not yet limited."""
        near_anchor = written_near(reading, self._anchor, self._layout)
        anchor = self._anchor.clip(near_anchor - self._tremor, near_anchor + self._tremor)
        closing = _CLOSING * np.abs(anchor - self._anchor)
        self._anchor = anchor
        gap = self._gap - self._gap.clip(-closing, closing)

        wanted = written_near(reading + gap, (self._low + self._high) / 2, self._layout)
        command = wanted.clip(self._low, self._high)
        # What the bounds cut off closes the gap too, so that the way back has no dead travel.
        self._gap = (gap + command - wanted).clip(np.minimum(gap, 0), np.maximum(gap, 0))
        self._is_latched &= reading == self._first_reading
        return np.where(self._is_latched, self._still, command).astype(np.float32)

    def moves(self, command: NDArray) -> bool:
        """Tell whether an (A,) command would move the robot from where it was taken over."""
        return bool((np.abs(written_near(command, self._still, self._layout) - self._still) > self._tremor).any())
