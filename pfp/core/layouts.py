"""What each column of a state or action means.

A layout is written as a list of words, such as `[delta_position, euler_ZYX_deg, gripper:2]`. Each word has the form
`[delta_]kind[_order][_deg][:size]`, and describes the next few columns. An angle in another unit names its full turn,
as `angle_4096` does for an encoder's ticks.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from pfp.core.errors import PfpError, suggest

ROLES = ("position", "rotation", "gripper", "other")


@dataclass(frozen=True)
class _Kind:
    """What a layout may say of one kind of part. The first of `orders` is the default."""

    role: str
    default_size: int
    resizable: bool = False
    orders: tuple[str, ...] = ()
    may_be_in_degrees: bool = False

    @property
    def default_order(self) -> str:
        return self.orders[0] if self.orders else ""


def _euler_orders() -> tuple[str, ...]:
    """List the axis orders as SciPy names them: fixed axes in lower case, moving axes in upper case."""
    fixed_axes = ["".join(axes) for axes in product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
    moving_axes = [order.upper() for order in fixed_axes]
    fixed_axes.remove("xyz")
    return ("xyz", *fixed_axes, *moving_axes)


_KINDS = {
    "position": _Kind("position", default_size=3, resizable=True),
    "rot6d": _Kind("rotation", default_size=6, orders=("columns", "rows")),
    "euler": _Kind("rotation", default_size=3, orders=_euler_orders(), may_be_in_degrees=True),
    "axis_angle": _Kind("rotation", default_size=3),
    "quaternion": _Kind("rotation", default_size=4, orders=("xyzw", "wxyz")),
    "gripper": _Kind("gripper", default_size=1, resizable=True),
    "joints": _Kind("other", default_size=1, resizable=True),
    "angle": _Kind("other", default_size=1, may_be_in_degrees=True),
    "speed": _Kind("other", default_size=1, resizable=True),
    "choice": _Kind("other", default_size=1, resizable=True),
    "other": _Kind("other", default_size=1, resizable=True),
}
_DETECTED_KINDS = ("angle", "axis_angle", "quaternion")  # pfp can recognise these from the data.
_WORD = re.compile(
    r"(?P<delta>delta_)?"
    rf"(?P<kind>{'|'.join(_KINDS)})"
    r"(?:_(?!deg)(?P<order>[a-zA-Z]+))?"
    r"(?:(?P<degrees>_deg)|_(?P<period>\d+(?:\.\d+)?))?"
    r"(?::(?P<size>[1-9]\d*))?"
)


@dataclass(frozen=True)
class Part:
    """Adjacent columns of a state or action that mean one thing.

    Attributes:
        kind: What the columns hold, such as "position" or "quaternion".
        start: The index of its first column.
        size: The number of its columns.
        delta: Whether it is a change since the last step, and not an absolute value.
        order: A rotation's convention, such as "wxyz". Empty for a kind that has only one.
        degrees: Whether its angles are in degrees, and not in radians.
        period: A full turn, for an angle in neither unit.
    """

    kind: str
    start: int
    size: int
    delta: bool
    order: str = ""
    degrees: bool = False
    period: float | None = None

    @classmethod
    def parse(cls, word: str, start: int) -> "Part":
        """Read one word of a layout, for the part that begins at column `start`."""
        match = _WORD.fullmatch(str(word))
        if not match:
            typed_kind = str(word).removeprefix("delta_").partition(":")[0]
            raise PfpError(
                f"A layout's parts are written [delta_]kind[_order][_deg][:size], but one is {word!r}. "
                f"{suggest(typed_kind, _KINDS)}"
            )
        kind = match["kind"]
        rules = _KINDS[kind]

        size = int(match["size"] or rules.default_size)
        if size != rules.default_size and not rules.resizable:
            raise PfpError(f"The layout part {word!r} is wrong: {kind} always has {rules.default_size} columns.")
        if match["order"] and match["order"] not in rules.orders:
            allowed = f"one of {', '.join(rules.orders)}" if rules.orders else "left out"
            raise PfpError(f"The layout part {word!r} is wrong: the order of {kind} must be {allowed}.")
        if match["degrees"] and not rules.may_be_in_degrees:
            raise PfpError(f"The layout part {word!r} is wrong: only euler and angle may be in degrees.")
        period = float(match["period"]) if match["period"] else None
        if period is not None and (kind != "angle" or period == 0):
            raise PfpError(f"The layout part {word!r} is wrong: only angle has a period, which must be above 0.")

        order = match["order"] or rules.default_order
        return cls(kind, start, size, bool(match["delta"]), order, bool(match["degrees"]), period)

    @property
    def role(self) -> str:
        """One of `ROLES`. All forms of rotation have the role "rotation"."""
        return _KINDS[self.kind].role

    @property
    def is_absolute_rotation(self) -> bool:
        return self.role == "rotation" and not self.delta

    @property
    def is_plain(self) -> bool:
        """Whether its kind leaves open what sort of number its columns hold."""
        return self.kind in ("other", "joints")

    @property
    def full_turn(self) -> float:
        """A full turn, in the part's unit of angle."""
        return self.period or (360.0 if self.degrees else 2 * math.pi)

    @property
    def angle_unit(self) -> str | None:
        """The unit of its columns, if they are angles. A delta's rotation vector may have any scale."""
        if self.kind not in ("angle", "euler", "axis_angle") or (self.delta and self.kind == "axis_angle"):
            return None
        if self.period:
            return "tick"
        return "deg" if self.degrees else "rad"

    @property
    def columns(self) -> range:
        """The indices of its columns."""
        return range(self.start, self.start + self.size)

    @property
    def span(self) -> slice:
        """Its columns, as a slice of the last axis."""
        return slice(self.start, self.start + self.size)

    @property
    def name(self) -> str:
        """Its word without the size. A default order is left out."""
        name = self.kind
        if self.delta:
            name = f"delta_{name}"
        if self.order != _KINDS[self.kind].default_order:
            name += f"_{self.order}"
        if self.degrees:
            name += "_deg"
        if self.period:
            name += f"_{self.period:f}".rstrip("0").rstrip(".")
        return name

    def __str__(self) -> str:
        return f"{self.name}:{self.size}"


@dataclass(frozen=True)
class Layout:
    """The meaning of each column of a state or action.

    pfp takes the first `position` of a state's layout as the position of the agent, such as a robot's gripper.
    """

    parts: tuple[Part, ...]

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Layout":
        """Read a layout from one word for each part, in column order."""
        parts = []
        start = 0
        for word in words:
            part = Part.parse(word, start)
            parts.append(part)
            start += part.size
        return cls(tuple(parts))

    @classmethod
    def unknown(cls, size: int) -> "Layout":
        """Return the layout of `size` columns of which nothing is known."""
        return cls.parse([f"other:{size}"])

    def __iter__(self) -> Iterator[Part]:
        return iter(self.parts)

    @property
    def size(self) -> int:
        """The number of columns that it describes."""
        return sum(part.size for part in self)

    @property
    def positions(self) -> list[Part]:
        """The parts that are absolute positions."""
        return [part for part in self if part.kind == "position" and not part.delta]

    @property
    def rotations(self) -> list[Part]:
        """The parts that are absolute rotations."""
        return [part for part in self if part.is_absolute_rotation]

    def by_role(self) -> dict[str, list[int]]:
        """Group the column indices by role, for the roles that the layout has."""
        columns: dict[str, list[int]] = {}
        for part in self:
            columns.setdefault(part.role, []).extend(part.columns)
        return columns

    def refines(self, other: "Layout") -> bool:
        """Tell whether this layout equals `other`, except for angles and rotations detected in its plain columns."""
        if self.size != other.size:
            return False
        for refined, original in zip(self.part_of_each_column(), other.part_of_each_column(), strict=True):
            if refined == original:
                continue
            if not original.is_plain:
                return False
            if refined.name != original.name and refined.kind not in _DETECTED_KINDS:
                return False
        return True

    def words(self) -> list[str]:
        """Write the layout as `parse` reads it."""
        return [str(part) for part in self]

    def part_of_each_column(self) -> list[Part]:
        return [part for part in self for _ in part.columns]
