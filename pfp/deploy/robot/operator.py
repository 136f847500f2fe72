"""The person at the terminal, who sets up a real robot's episodes, judges them, and decides after a fault."""

import select
import sys
import termios
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pfp.core.errors import Interrupted
from pfp.deploy.robot.signals import Stops

_MOST_ATTEMPTS = 3
_READING_SECONDS = 1.0  # A Ctrl-C that comes sooner was meant for the robot, and not for the question.


@contextmanager
def at_the_terminal() -> Iterator[None]:
    """Raise `Interrupted` if the block finds the terminal gone."""
    try:
        yield
    except (EOFError, OSError, termios.error):
        raise Interrupted("Nobody is at the terminal to answer.") from None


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
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        return has_typed

    def was_success(self) -> bool:
        return self._one_of("Did it succeed? [y/n] ", "yes", "no") == "yes"

    def was_success_unless_discarded(self) -> bool | None:
        answer = self._one_of("Did it succeed? [y/n, or d to discard it] ", "yes", "no", "discard")
        return None if answer == "discard" else answer == "yes"

    def _one_of(self, question: str, *words: str) -> str:
        """Ask until one of the words is typed, or its first letter."""
        answers = {answer: word for word in words for answer in (word, word[0])}
        while (answer := self._ask(question)) not in answers:
            pass
        return answers[answer]

    def choose(self, situation: str, choices: Mapping[str, str], otherwise: str) -> str | None:
        """Return the letter of one of the `choices`, or None for no answer, which does what `otherwise` says."""
        lines = [situation, *(f"  {letter}  {effect}" for letter, effect in choices.items())]
        question = "\n".join([*lines, f"Type a letter and Enter, or Enter alone to {otherwise}. "])
        for _ in range(_MOST_ATTEMPTS):
            self._stops.forget()  # A second Ctrl-C, typed before the question.
            asked_at = time.monotonic()
            try:
                answer = self._ask(question)
            except Interrupted:
                if self._stops.is_attended and time.monotonic() - asked_at < _READING_SECONDS:
                    continue
                return None
            if answer in choices or not answer:
                return answer or None
        return None

    def _ask(self, question: str) -> str:
        try:
            with at_the_terminal(), self._stops.at_once():
                if self.is_at_a_terminal:
                    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer.
                return input(question).strip().lower()
        except UnicodeDecodeError:
            return "?"
        except KeyboardInterrupt:
            raise Interrupted("Stopped on request.") from None
