"""The person at the terminal, who sets up a real robot's episodes, judges them, and decides after a fault."""

import select
import sys
import termios
from collections.abc import Mapping

from pfp.core.errors import Interrupted
from pfp.deploy.robot.signals import Stops


class Operator:
    """Each question raises `Interrupted` if a signal comes, or if nobody can answer."""

    def __init__(self, stops: Stops) -> None:
        self._stops = stops

    @property
    def is_at_a_terminal(self) -> bool:
        return sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()

    def set_up_the_scene(self) -> None:
        self._ask("Set up the scene, and press Enter to start. Enter again ends the episode, and Ctrl-C stops. ")

    def has_ended_the_episode(self) -> bool:
        """Tell whether Enter was pressed. It never waits."""
        has_typed = self.is_at_a_terminal and bool(select.select([sys.stdin], [], [], 0)[0])
        if has_typed:
            sys.stdin.readline()
        return has_typed

    def was_success(self) -> bool:
        while (answer := self._ask("Did it succeed? [y/n] ")) not in ("y", "yes", "n", "no"):
            pass
        return answer.startswith("y")

    def choose(self, situation: str, choices: Mapping[str, str]) -> str | None:
        """Return the letter of one of the `choices`. Any other answer, or none, leaves the robot as it is."""
        lines = [situation, *(f"  {letter}  {effect}" for letter, effect in choices.items())]
        try:
            answer = self._ask("\n".join([*lines, "Type a letter and Enter. Enter alone leaves it holding. "]))
        except Interrupted:
            return None
        return answer if answer in choices else None

    def _ask(self, question: str) -> str:
        try:
            with self._stops.at_once():
                if self.is_at_a_terminal:
                    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer.
                return input(question).strip().lower()
        except (EOFError, OSError, termios.error):
            raise Interrupted("Nobody is at the terminal to answer.") from None
        except KeyboardInterrupt:
            raise Interrupted("Stopped on request.") from None
