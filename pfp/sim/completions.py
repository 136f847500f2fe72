"""How far an episode has got with bringing two objects to their places."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_MOVE = 0.001  # m


class Completions:
    """`starts` are the objects' (2, 2) places on the table, in metres."""

    def __init__(self, starts: NDArray) -> None:
        self._starts, self._moved = np.array(starts), np.zeros(len(starts), dtype=bool)
        self._entries: list[tuple[str, str]] = []
        self._whole: list[tuple[str, str]] = []

    def update(self, places: NDArray, inside: Iterable[tuple[str, str]]) -> dict[str, Any]:
        """The outcome so far, from the objects' (2, 2) `places` and the (object, target) pairs that are met now.

        An object or a target counts once, so `entered` is at most 2.
        """
        self._moved |= np.linalg.norm(places - self._starts, axis=1) > _LEAST_MOVE
        inside = list(inside)
        self._entries += [pair for pair in inside if pair not in self._entries]
        self._whole = self._whole or _two_apart(self._entries)
        order = self._whole or self._entries[:1]
        return {
            "success": bool(_two_apart(inside)),
            "score": len(order) / 2,
            "moved": int(self._moved.sum()),
            "entered": len(order),
            "order": name_order(order),
        }


def _two_apart(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """The first two that share neither object nor target, if any."""
    return next(
        ([one, other] for one, other in combinations(pairs, 2) if one[0] != other[0] and one[1] != other[1]), []
    )


def name_order(pairs: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{item} to {target}" for item, target in pairs) or "none"
