"""A run from connecting to releasing: episodes, the way home after each, and the operator's word after a fault."""

from collections.abc import Sequence

from pfp.core.errors import ConnectionLost, Interrupted, PfpError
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
                    self._play_until_kept(seed)
                except (Exception, KeyboardInterrupt) as fault:
                    robot.hold()
                    if not self._goes_on_after(fault, has_more_episodes=seed != seeds[-1]):
                        raise
            if not self._may_be_released:
                self._ask(f"The episodes are over, but {robot.fit.why_not_home or 'the robot is not at home'}.", {})
        finally:
            robot.hold()
            if robot.state is not State.RELEASED:
                robot.release() if self._may_be_released else robot.leave_holding()

    def _play_until_kept(self, seed: int) -> None:
        """An episode that the operator discards is played again."""
        robot = self._robot
        while True:
            discarded_before = self._player.discarded
            self._player.play(seed)
            robot.require_still("after its episode")
            if not self._player.dry_run:
                robot.go_home()
            robot.hold()
            if self._player.discarded == discarded_before:
                return

    @property
    def _may_be_released(self) -> bool:
        return self._may_release_anywhere or self._robot.state is State.IDLE

    def _goes_on_after(self, fault: BaseException, has_more_episodes: bool) -> bool:
        robot = self._robot
        if robot.fit.is_simulated:
            return False
        robot.look_whether_it_is_at_home()
        choices = self._choices_after(fault, has_more_episodes)
        if self._may_be_released and not choices:
            return False

        for _ in range(_MOST_QUESTIONS):
            answer = self._ask(str(fault) or type(fault).__name__, choices)
            if answer not in (_GO_ON, _GO_HOME):
                return False
            try:
                robot.go_home()
            except (PfpError, Interrupted) as on_the_way:
                fault = on_the_way
                continue
            finally:
                robot.hold()
            if answer == _GO_HOME and not self._may_be_released:
                self._ask(f"Its targets are at home, but {robot.fit.why_not_home}.", {})
            return answer == _GO_ON
        return False

    def _choices_after(self, fault: BaseException, has_more_episodes: bool) -> dict[str, str]:
        """What is refused before the first command would be refused again, so there is then no going on."""
        robot = self._robot
        if not robot.may_be_moved or self._player.dry_run:
            return {}
        choices = {}
        may_pass = isinstance(fault, PfpError) and not isinstance(fault, ConnectionLost)
        if has_more_episodes and may_pass and robot.connection.has_been_commanded:
            choices[_GO_ON] = "send it home slowly, and go on with the next episode"
        if robot.state is State.HOLDING and robot.fit.commands.are("target").any():
            choices[_GO_HOME] = "send it home slowly, and end"
        return choices

    def _ask(self, situation: str, choices: dict[str, str]) -> str | None:
        """Offer the choices, and also to release it, which is done here."""
        player = self._player
        robot = self._robot
        if not player.stops.is_attended or not (player.needs_operator or player.operator.is_at_a_terminal):
            return None
        is_still = not robot.connection.may_be_moving
        situation += (
            "\nThe robot stands still." if is_still else "\nThe robot may still be moving: use its stop button."
        )
        release = "release it here" + ("" if self._may_be_released else ". An arm may fall: support it")
        otherwise = "end" if self._may_be_released else "end, and leave it holding"
        answer = player.operator.choose(situation, {**choices, _RELEASE: release}, otherwise)
        robot.hold()
        if answer == _RELEASE:
            robot.release()
        return answer
