"""What each column of a state or action means."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from pfp.core.errors import PfpError, suggest

# kind: (role, usual size, whether another size may be given)
_PART_KINDS = {
    "position": ("position", 3, True),
    "rot6d": ("rotation", 6, False),
    "euler": ("rotation", 3, False),
    "axis_angle": ("rotation", 3, False),
    "quaternion": ("rotation", 4, False),
    "gripper": ("gripper", 1, True),
    "joints": ("other", 1, True),
    "angle": ("other", 1, False),
    "other": ("other", 1, True),
}
ROLES = ("position", "rotation", "gripper", "other")
_EULER_ORDERS = [
    first + second + third for first, second in permutations("xyz", 2) for third in "xyz" if third != second
]
# The first is the default. Euler axes are named as in SciPy: fixed ones in lower case, moving ones in upper case.
_ORDERS = {
    "euler": ("xyz", *_EULER_ORDERS, *(order.upper() for order in _EULER_ORDERS)),
    "quaternion": ("xyzw", "wxyz"),
    "rot6d": ("columns", "rows"),
}
_PART = re.compile(rf"(delta_)?({'|'.join(_PART_KINDS)})(?:_(?!deg)([a-zA-Z]+))?(_deg)?(?::([1-9]\d*))?")


@dataclass(frozen=True)
class Part:
    """Adjacent columns of a state or action that mean one thing. A rotation may have an `order` and be in `degrees`."""

    kind: str
    start: int
    size: int
    delta: bool
    order: str = ""
    degrees: bool = False

    @classmethod
    def parse(cls, word: str, start: int) -> "Part":
        match = _PART.fullmatch(str(word))
        if not match:
            hint = suggest(str(word).removeprefix("delta_").partition(":")[0], _PART_KINDS)
            raise PfpError(
                f"A layout's parts are written [delta_]kind[_order][_deg][:size], but one is {word!r}. {hint}"
            )
        delta, kind, order, degrees, given_size = match.groups()
        (_, usual_size, resizable), orders = _PART_KINDS[kind], _ORDERS.get(kind, ("",))
        size = int(given_size or usual_size)
        if size != usual_size and not resizable:
            raise PfpError(f"The layout part {word!r} is wrong: {kind} always has {usual_size} columns.")
        if order not in (None, *orders):
            known = f"one of {', '.join(dict.fromkeys(orders))}" if kind in _ORDERS else "left out"
            raise PfpError(f"The layout part {word!r} is wrong: the order of {kind} must be {known}.")
        if degrees and kind not in ("euler", "angle"):
            raise PfpError(f"The layout part {word!r} is wrong: only euler and angle may be in degrees.")
        return cls(kind, start, size, bool(delta), order or orders[0], bool(degrees))

    @property
    def role(self) -> str:
        return _PART_KINDS[self.kind][0]

    @property
    def is_plain(self) -> bool:
        """Whether it leaves open what kind of number its columns hold."""
        return self.kind in ("other", "joints")

    @property
    def turn(self) -> float:
        """A whole one, in its unit."""
        return 360.0 if self.degrees else 2 * math.pi

    @property
    def columns(self) -> range:
        return range(self.start, self.start + self.size)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def name(self) -> str:
        order = "" if self.order == _ORDERS.get(self.kind, ("",))[0] else f"_{self.order}"
        return f"{'delta_' * self.delta}{self.kind}{order}{'_deg' * self.degrees}"

    def __str__(self) -> str:
        return f"{self.name}:{self.size}"


@dataclass(frozen=True)
class Layout:
    """The meaning of each column of a state or action. A state's first position is the agent's."""

    parts: tuple[Part, ...]

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Layout":
        """From a word for each part, in column order."""
        parts: list[Part] = []
        for word in words:
            parts.append(Part.parse(word, sum(part.size for part in parts)))
        return cls(tuple(parts))

    def __iter__(self) -> Iterator[Part]:
        return iter(self.parts)

    @property
    def size(self) -> int:
        return sum(part.size for part in self)

    @property
    def positions(self) -> list[Part]:
        """The absolute positions."""
        return [part for part in self if part.kind == "position" and not part.delta]

    @property
    def rotations(self) -> list[Part]:
        """The absolute rotations."""
        return [part for part in self if part.role == "rotation" and not part.delta]

    def by_role(self) -> dict[str, list[int]]:
        """The columns of each role that it has."""
        roles = dict.fromkeys(part.role for part in self)
        return {role: [index for part in self if part.role == role for index in part.columns] for role in roles}

    def refines(self, other: "Layout") -> bool:
        """Whether it is `other`, but for angles and rotations that were found among that one's plain columns."""
        if self.size != other.size:
            return False
        found = ("angle", "axis_angle", "quaternion")
        pairs = zip(*([part for part in layout for _ in part.columns] for layout in (self, other)), strict=True)
        return all(
            mine == theirs or (theirs.is_plain and (mine.name == theirs.name or mine.kind in found))
            for mine, theirs in pairs
        )

    def words(self) -> list[str]:
        return [str(part) for part in self]
