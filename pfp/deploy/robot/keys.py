"""The keys with which an operator says who drives, read from the terminal without waiting for Enter."""

import os
import select
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum

from pfp.deploy.robot.operator import at_the_terminal

LEGEND = "Space pauses, Tab takes over, p hands back to the policy, and Enter ends the episode."


class Turn(Enum):
    POLICY = "policy"
    PAUSE = "pause"
    OPERATOR = "operator"
    END = "end"


# No key toggles, so one that repeats or is hit twice does no harm. LeRobot's keyboard teleoperators use none of them.
_TURN_OF_KEY = {" ": Turn.PAUSE, "\t": Turn.OPERATOR, "p": Turn.POLICY, "\n": Turn.END, "\r": Turn.END}
_MOST_BYTES = 4096


class Keys:
    @contextmanager
    def listening(self) -> Iterator[None]:
        """Drop what was typed earlier. Ctrl-C still sends its signal."""
        with at_the_terminal():
            earlier = termios.tcgetattr(sys.stdin)
            tty.setcbreak(sys.stdin, termios.TCSANOW)
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        try:
            yield
        finally:
            with suppress(termios.error):  # A terminal that is gone must not hide what ended the episode.
                termios.tcsetattr(sys.stdin, termios.TCSANOW, earlier)

    def asked_for(self) -> Turn | None:
        """Return the turn of the latest key since the last call, unless one ends the episode. It never waits."""
        with at_the_terminal():
            if not select.select([sys.stdin], [], [], 0)[0]:
                return None
            typed = os.read(sys.stdin.fileno(), _MOST_BYTES)
            if not typed:
                raise EOFError
        turns = [_TURN_OF_KEY[key] for key in typed.decode(errors="ignore") if key in _TURN_OF_KEY]
        return Turn.END if Turn.END in turns else next(reversed(turns), None)
