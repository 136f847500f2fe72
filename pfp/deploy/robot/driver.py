"""A run from connecting to releasing: episodes, the way home after each, and the operator's word after a fault."""

from collections.abc import Sequence

from pfp.core.errors import Interrupted, PfpError
from pfp.deploy.robot.episodes import EpisodePlayer
from pfp.deploy.robot.states import State

_MOST_QUESTIONS = 3  # After one fault. The way home may fail too.
_GO_ON = "c"
_GO_HOME = "h"
_RELEASE = "r"


class Driver:
    """Releases a robot only at home, or on the operator's word.

    Args:
        may_release_anywhere: That word was given beforehand, or the robot has nothing that could fall.
    """

    def __init__(self, player: EpisodePlayer, may_release_anywhere: bool) -> None:
        self._player = player
        self._robot = player.robot
        self._may_release_anywhere = may_release_anywhere

    def drive(self, seeds: Sequence[int]) -> None:
        robot = self._robot
        try:
            robot.connect()
            for seed in seeds:
                try:
                    self._player.play(seed)
                    robot.go_home()
                except (Exception, KeyboardInterrupt) as fault:
                    robot.hold()
                    if not self._goes_on_after(fault, has_more_episodes=seed != seeds[-1]):
                        raise
            if not self._may_be_released:
                self._offer_release(f"The episodes are over, but {robot.fit.why_not_home}.")
        finally:
            robot.hold()
            if robot.state is not State.RELEASED:
                robot.release() if self._may_be_released else robot.leave_holding()

    @property
    def _may_be_released(self) -> bool:
        return self._may_release_anywhere or self._robot.state is State.IDLE

    def _goes_on_after(self, fault: BaseException, has_more_episodes: bool) -> bool:
        robot = self._robot
        can_go_on = has_more_episodes and isinstance(fault, PfpError)
        if robot.state is State.IDLE or robot.fit.is_simulated:
            return False
        choices = {_GO_ON: "send it home slowly, and go on with the next episode"} if can_go_on else {}
        if robot.fit.commands.are("target").any():
            choices[_GO_HOME] = "send it home slowly, and end"
        if not choices and self._may_be_released:
            return False

        for _ in range(_MOST_QUESTIONS):
            answer = self._ask(f"{str(fault) or type(fault).__name__}\nThe robot stands still.", choices)
            if answer not in (_GO_ON, _GO_HOME):
                return False
            try:
                robot.go_home()
            except (PfpError, Interrupted) as on_the_way:
                robot.hold()
                fault = on_the_way
                continue
            if answer == _GO_HOME and not self._may_be_released:
                self._offer_release(f"Its targets are at home, but {robot.fit.why_not_home}.")
            return answer == _GO_ON
        return False

    def _offer_release(self, situation: str) -> None:
        self._ask(situation, {})

    def _ask(self, situation: str, choices: dict[str, str]) -> str | None:
        """Offer the choices, and also to release it, which is done here."""
        player = self._player
        if not player.stops.is_attended or not (player.needs_operator or player.operator.is_at_a_terminal):
            return None
        player.stops.forget()  # A second Ctrl-C, typed before the question.
        answer = player.operator.choose(
            situation, {**choices, _RELEASE: "release it here. An arm may fall: support it"}
        )
        if answer == _RELEASE:
            self._robot.release()
        return answer
