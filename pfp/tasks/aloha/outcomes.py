"""Whether an ALOHA episode has succeeded, from what touches what."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

Contacts = Collection[frozenset[str]]  # Pairs of geoms, by name.

HOLDING_STEPS = 25  # Half a second, in which a cube that was only knocked away would fall.
_TABLE = "table"
_LEFT_FINGERS = ("vx300s_left/10_left_gripper_finger", "vx300s_left/10_right_gripper_finger")
_RIGHT_ARM = "vx300s_right/"


def _touches(contacts: Contacts, first: str, second: str) -> bool:
    """Tell whether a geom whose name starts with `first` touches one whose name starts with `second`."""
    return any(
        any(name.startswith(first) for name in pair) and any(name.startswith(second) for name in pair)
        for pair in contacts
    )


@dataclass
class Transfer:
    """The right arm lifts the cube, and the left one then grips it alone, off the table.

    gym-aloha's own measure is met as soon as a left finger brushes the lifted cube, which may be long before that.
    """

    was_lifted: bool = False
    held_steps: int = 0
    stock_success: bool = False

    def update(self, contacts: Contacts) -> dict[str, Any]:
        on_table = _touches(contacts, "red_box", _TABLE)
        in_right = _touches(contacts, "red_box", _RIGHT_ARM)
        on_left_fingers = [_touches(contacts, "red_box", finger) for finger in _LEFT_FINGERS]
        self.was_lifted = not on_table and (self.was_lifted or in_right)
        is_handed_over = self.was_lifted and any(on_left_fingers) and not in_right
        self.held_steps = self.held_steps + 1 if is_handed_over else 0
        self.stock_success |= not on_table and on_left_fingers[0]
        # The cube may come to rest on the lower finger of a gripper that never closes.
        return _outcome(self.held_steps >= HOLDING_STEPS and all(on_left_fingers), self.stock_success)


@dataclass
class Insertion:
    """The peg meets the pin inside the socket, in the air. gym-aloha's own measure also counts that on the table."""

    stock_success: bool = False

    def update(self, contacts: Contacts) -> dict[str, Any]:
        is_inserted = _touches(contacts, "red_peg", "pin")
        on_table = _touches(contacts, "red_peg", _TABLE) or _touches(contacts, "socket", _TABLE)
        self.stock_success |= is_inserted
        return _outcome(is_inserted and not on_table, self.stock_success)


def _outcome(success: bool, stock_success: bool) -> dict[str, Any]:
    return {"success": success, "score": float(success), "stock_success": stock_success}


JUDGES: dict[str, Callable[[], Transfer | Insertion]] = {"transfer_cube": Transfer, "insertion": Insertion}
