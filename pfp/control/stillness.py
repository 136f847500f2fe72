"""Which of an action's numbers are targets and which are moves, and so how to tell a robot to stand still."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import stated_meaning
from pfp.core.layouts import Layout, Part

_NO_TURN = {
    ("quaternion", "xyzw"): (0, 0, 0, 1),
    ("quaternion", "wxyz"): (1, 0, 0, 0),
    ("rot6d", "columns"): (1, 0, 0, 0, 1, 0),
    ("rot6d", "rows"): (1, 0, 0, 0, 1, 0),
}


@dataclass(frozen=True)
class Stillness:
    """Flags and values for each of an action's (A,) columns. A column that is neither kind could be a speed.

    Attributes:
        is_target: Declared as absolute, or named `*.pos`.
        is_move: Declared as a delta or a speed, or named `*.vel`.
        no_move: The value at which a move moves nothing.
    """

    is_target: NDArray[np.bool_]
    is_move: NDArray[np.bool_]
    no_move: NDArray[np.float32]

    @classmethod
    def of(cls, layout: Layout, names: Sequence[str] | None) -> "Stillness":
        columns = zip(layout.part_of_each_column(), names or [""] * layout.size, strict=True)
        meanings = [fact.value if (fact := stated_meaning(part, name)) else "" for part, name in columns]
        no_move = np.concatenate([_no_move(part) for part in layout])
        return cls(np.isin(meanings, ("target", "choice")), np.isin(meanings, ("change", "speed")), no_move)

    @property
    def is_known(self) -> bool:
        return bool((self.is_target | self.is_move).all())

    def after(self, action: NDArray) -> NDArray:
        """Return an (A,) action with its moves cancelled."""
        return np.where(self.is_move, self.no_move, action)


def _no_move(part: Part) -> NDArray[np.float32]:
    return np.array(_NO_TURN.get((part.kind, part.order), [0] * part.size), np.float32)
