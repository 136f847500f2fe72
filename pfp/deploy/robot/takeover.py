"""Who drives in an episode with a teleoperator: the policy, the operator, or nobody."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numpy.typing import NDArray

from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.clutch import Clutch
from pfp.deploy.robot.keys import LEGEND, Keys, Turn
from pfp.deploy.robot.signals import Stops
from pfp.deploy.robot.states import ConnectedRobot
from pfp.deploy.robot.teleoperator import Teleoperator

log = logging.getLogger(__name__)

_ANNOUNCEMENTS = {
    Turn.POLICY: "The policy drives.",
    Turn.PAUSE: "Paused.",
    Turn.OPERATOR: "You drive, from your first move on.",
    Turn.END: "The episode is over.",
}


class Takeover:
    """The robot stands still at every handover, and the next command is limited from there."""

    def __init__(
        self, teleoperator: Teleoperator, robot: ConnectedRobot, keys: Keys, clock: Clock, stops: Stops
    ) -> None:
        self.teleoperator = teleoperator
        self.turn = Turn.POLICY
        self._robot = robot
        self._keys = keys
        self._clock = clock
        self._stops = stops
        self._clutch: Clutch | None = None

    @contextmanager
    def listening(self, resume: Callable[[], None]) -> Iterator[None]:
        """Take the keys for one episode, which the policy begins. `resume` makes it drop its chunk and its history."""
        self._resume = resume
        with self._keys.listening():
            self._give_to(Turn.POLICY)
            log.info(LEGEND)
            yield

    def correction(self) -> NDArray | None:
        """Return the operator's (A,) action for this step, within the policy's limit. None if it is not their turn."""
        if self._clutch is None:
            return None
        limit = self._robot.fit.limit
        return limit(limit.rounded(self._clutch.command_for(self.teleoperator.read())), self._robot.connection.last)

    def hands_over(self) -> bool:
        """Tell whether a key has ended the turn. If so, wait until somebody drives, or the episode is ended."""
        turn = self._new_turn()
        if turn is None:
            return False
        robot = self._robot
        robot.hold()
        robot.require_still("for the handover")
        self._give_to(turn)
        while self._is_waiting():
            self._clock.sleep(1 / robot.fit.control_hz)
            self._stops.check()
            robot.connection.read()  # So that a fault shows now, and no camera's frames pile up.
            if turn := self._new_turn():
                self._give_to(turn)
        if self.turn is Turn.POLICY:
            self._resume()
        robot.fit.limit.restart(robot.connection.last)
        return True

    def _new_turn(self) -> Turn | None:
        turn = self._keys.asked_for()
        return None if turn is self.turn else turn

    def _give_to(self, turn: Turn) -> None:
        self.turn = turn
        self._clutch = None
        if turn is Turn.OPERATOR:
            self._clutch = Clutch(self._robot.fit, self.teleoperator.read(), self._robot.connection.still)
        log.info(_ANNOUNCEMENTS[turn])

    def _is_waiting(self) -> bool:
        """A correction begins with the operator's first move. Their reaction time would teach the policy to freeze."""
        if self._clutch is None:
            return self.turn is Turn.PAUSE
        return not self._clutch.moves(self._clutch.command_for(self.teleoperator.read()))
