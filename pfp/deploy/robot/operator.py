"""The person at the terminal, who sets up a real robot's episodes and judges them."""

import select
import sys
from typing import Any

from pfp.core.errors import Interrupted


class Operator:
    """It has the two further methods of a `SimulatedRobot`, and asks at the terminal."""

    def begin_episode(self, seed: int) -> dict[str, Any]:
        _ask("Set up the scene, and press Enter to start. Enter again ends the episode, and Ctrl-C stops. ")
        return {}

    def episode_outcome(self) -> dict[str, Any]:
        """Say that the episode is `done` once Enter is pressed. It never waits."""
        has_typed = sys.stdin.isatty() and bool(select.select([sys.stdin], [], [], 0)[0])
        if has_typed:
            sys.stdin.readline()
        return {"done": has_typed}

    def was_success(self) -> bool:
        while (answer := _ask("Did it succeed? [y/n] ").strip().lower()) not in ("y", "yes", "n", "no"):
            pass
        return answer.startswith("y")


def _ask(question: str) -> str:
    try:
        return input(question)
    except EOFError:
        raise Interrupted("Nobody is at the terminal to answer.") from None
