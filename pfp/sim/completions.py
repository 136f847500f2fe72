"""How far an episode has got with bringing two objects to two targets."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The name of an object, and the name of the target that it is in.
Placement = tuple[str, str]

_MOVED_DISTANCE = 0.001  # m


class Completions:
    """A tally of which objects have moved and which have entered a target, over one episode.

    Args:
        starts: (object, 2) positions on the table at the start, in metres.
    """

    def __init__(self, starts: NDArray) -> None:
        self._starts = np.array(starts)
        self._has_moved = np.zeros(len(starts), dtype=bool)
        self._placements_so_far: list[Placement] = []
        self._first_solution: list[Placement] = []

    def update(self, places: NDArray, inside: Iterable[Placement]) -> dict[str, Any]:
        """Count one more step.

        Args:
            places: (object, 2) positions on the table now, in metres.
            inside: The objects that are in a target now, each with that target.

        Returns:
            The step's info. `success` says that both objects are in different targets now. `moved`, `entered`,
            `score` and `order` cover the episode so far. Each object and each target counts once, so `entered` is at
            most 2.
        """
        self._has_moved |= np.linalg.norm(places - self._starts, axis=1) > _MOVED_DISTANCE

        placements = list(inside)
        self._placements_so_far += [placement for placement in placements if placement not in self._placements_so_far]
        if not self._first_solution:
            self._first_solution = _find_solution(self._placements_so_far)
        counted = self._first_solution or self._placements_so_far[:1]

        return {
            "success": bool(_find_solution(placements)),
            "score": len(counted) / 2,
            "moved": int(self._has_moved.sum()),
            "entered": len(counted),
            "order": name_order(counted),
        }


def name_order(placements: Iterable[Placement]) -> str:
    """Label a sequence of placements, as in "red to green, green to red"."""
    return ", ".join(f"{object_name} to {target}" for object_name, target in placements) or "none"


def _find_solution(placements: list[Placement]) -> list[Placement]:
    """Return the earliest two placements that share neither object nor target, or an empty list."""
    for earlier, later in combinations(placements, 2):
        earlier_object, earlier_target = earlier
        later_object, later_target = later
        if earlier_object != later_object and earlier_target != later_target:
            return [earlier, later]
    return []
