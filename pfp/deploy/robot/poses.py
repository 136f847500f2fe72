"""A robot's targets against those of the demonstrations: where it is, where it should start, and what is near."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.control.bounds import near_bounds
from pfp.control.interval import Interval
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.commands import Commands
from pfp.deploy.robot.wiring import numbers_of
from pfp.geometry.rotations import written_near

_TOLERANCE = 0.4  # Of the margin of what is usual, and so about a tenth of a target's range.
_LEAST_TURN = 0.1  # In radians, the least tolerance of a rotation.


class Poses:
    """A pose is an (A,) action. Its entries other than the targets that the robot reads are filled in by the caller.

    Attributes:
        recorded: The range of each command, and of its reading where the policy observes that.
        usual: That range with a margin.
        tolerance: (A,): a smaller difference is no move.
        is_watched: (A,): the read targets that must get to where they are sent. A gripper may close on something.
        starts: (episode, A): how some demonstrations began. They may be unknown.
    """

    def __init__(self, facts: PolicyFacts, commands: Commands) -> None:
        self._commands = commands
        self.commanded = facts.recorded[facts.spec.action_key]
        self.recorded = Interval(self.commanded.low.copy(), self.commanded.high.copy())
        self.starts = np.array(facts.starts.get(facts.spec.action_key, np.empty((0, len(commands.names)))), np.float32)
        first_targets = self.starts.copy()
        for entry, place in commands.observed_as.items():
            read = facts.recorded[place.key]
            if np.isfinite(read.widths[place.entry]):
                self.recorded.low[entry] = min(self.recorded.low[entry], read.low[place.entry])
                self.recorded.high[entry] = max(self.recorded.high[entry], read.high[place.entry])
            if len(self.starts):  # A first target may be well ahead of the robot.
                self.starts[:, entry] = facts.starts[place.key][:, place.entry]
        margins = self._margins()
        self.usual = self.recorded.widened(margins)
        self.tolerance = _TOLERANCE * margins
        self.is_watched = commands.is_read & ~commands.is_gripper
        sags = [self.distances(start, target) for start, target in zip(self.starts, first_targets, strict=True)]
        self._sag = np.min(sags, axis=0) if sags else 0.0  # How far a reading was from its target in every start.

    def _margins(self) -> NDArray:
        """An entry that hardly moved borrows from the others of its kind, which are likely to share its unit."""
        commands = self._commands
        margins = np.zeros(len(commands.names))
        kinds = list(zip(commands.layout.part_of_each_column(), commands.meanings, commands.is_gripper, strict=True))
        for kind in set(kinds):
            alike = np.array([other == kind for other in kinds])
            recorded = Interval(self.recorded.low[alike], self.recorded.high[alike])
            margins[alike] = near_bounds(recorded).high - recorded.high
        for part in commands.layout.rotations:
            margins[part.span] = margins[part.span].clip(min=_LEAST_TURN / _TOLERANCE * part.full_turn / (2 * np.pi))
        return margins

    def read(self, readings: Mapping[str, Any], otherwise: NDArray) -> NDArray:
        """Return the pose that `get_observation` shows, with the entries of `otherwise` where it shows none."""
        pose = np.array(otherwise, np.float32)
        pose[list(self._commands.readings)] = numbers_of(readings, list(self._commands.readings.values()))
        return pose

    def distances(self, pose: NDArray, others: NDArray) -> NDArray:
        """Return how far each read target is from that in (..., A) `others`. Other entries get 0."""
        near = written_near(np.broadcast_to(pose, others.shape), others, self._commands.layout)
        return np.where(self._commands.is_read, np.abs(near - others), 0)

    def is_away(self, pose: NDArray, goal: NDArray) -> NDArray[np.bool_]:
        """Tell which of the watched targets are not where `goal` would bring them."""
        return self.is_watched & (self.distances(pose, goal) > self.tolerance + self._sag)

    def nearest_start(self, pose: NDArray) -> NDArray:
        return self.starts[np.square(self.distances(pose, self.starts) / self.tolerance).sum(axis=1).argmin()]

    def is_among_the_starts(self, pose: NDArray, tolerances: float = 1.0, entries: Any = True) -> bool:
        """Tell whether each read target among `entries` lies between the starts, give or take `tolerances`."""
        if not len(self.starts):
            return False
        starts = written_near(self.starts, np.broadcast_to(pose, self.starts.shape), self._commands.layout)
        box = Interval(starts.min(axis=0), starts.max(axis=0)).widened(tolerances * self.tolerance)
        return not (box.excludes(pose) & self._commands.is_read & entries).any()
