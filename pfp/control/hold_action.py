"""How to tell a robot to stand still, by what each number of an action means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import Meaning
from pfp.core.layouts import Layout, Part

_NO_TURN = {
    ("quaternion", "xyzw"): (0, 0, 0, 1),
    ("quaternion", "wxyz"): (1, 0, 0, 0),
    ("rot6d", "columns"): (1, 0, 0, 0, 1, 0),
    ("rot6d", "rows"): (1, 0, 0, 0, 1, 0),
}


@dataclass(frozen=True)
class HoldAction:
    """For each of an action's (A,) entries, what stops the robot. Of some, that may not be known.

    Attributes:
        is_kept: The last command stays, as a target's does.
        rest: The value that moves nothing, as 0 is for a speed. NaN where there is none.
    """

    is_kept: NDArray[np.bool_]
    rest: NDArray[np.float32]

    @classmethod
    def of(cls, layout: Layout, meanings: Sequence[Meaning | None]) -> "HoldAction":
        """A gripper stays open or shut. Another choice could be "forward", and so has no known way to stand still."""
        is_gripper = np.array([part.role == "gripper" for part in layout.part_of_each_column()])
        words = np.array([meaning or "" for meaning in meanings])
        no_move = np.concatenate([_no_move(part) for part in layout])
        rest = np.where(np.isin(words, ("change", "speed")), no_move, np.float32("nan"))
        return cls((words == "target") | ((words == "choice") & is_gripper), rest)

    @property
    def is_cancelled(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.rest)

    @property
    def is_known(self) -> bool:
        return bool((self.is_kept | self.is_cancelled).all())

    def after(self, action: NDArray) -> NDArray:
        """Return an (A,) action with its moves cancelled."""
        return np.where(self.is_cancelled, self.rest, action)


def _no_move(part: Part) -> NDArray[np.float32]:
    return np.array(_NO_TURN.get((part.kind, part.order), [0] * part.size), np.float32)
