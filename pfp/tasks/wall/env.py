"""DINO-WM's wall task, with the sizes of its fixed layout. Lengths are in units of which the arena has 65 a side."""

from functools import cache
from typing import Any

import numpy as np
from einops import repeat
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.geometry.segments import is_blocked, share_before_box
from pfp.sim.base import Frame, image_spaces, vector_spaces
from pfp.sim.reaching import Goals, ReachingEnv

IMAGE_KEY = "top_image"
STATE_SIZE = 2
LARGEST_ACTION = 1.8  # The length of the longest one.
MOVE_PER_ACTION = 2.0
DOOR = np.array([32.0, 30.0])  # Its centre.
FLOOR = (5.0, 60.0)  # What the border leaves free, along either axis.
WALL_SIDES = (29.0, 35.0)

_ARENA_SIZE = 65.0
_DOOR_POSTS = (26.0, 34.0)
_INNER_WALLS = (
    ((WALL_SIDES[0], 0.0), (WALL_SIDES[1], _DOOR_POSTS[0])),
    ((WALL_SIDES[0], _DOOR_POSTS[1]), (WALL_SIDES[1], _ARENA_SIZE)),
)
_BORDER = (
    ((0.0, 0.0), (FLOOR[0], _ARENA_SIZE)),
    ((FLOOR[1], 0.0), (_ARENA_SIZE, _ARENA_SIZE)),
    ((0.0, 0.0), (_ARENA_SIZE, FLOOR[0])),
    ((0.0, FLOOR[1]), (_ARENA_SIZE, _ARENA_SIZE)),
)
_WALLS = (*_INNER_WALLS, *_BORDER)
_GOAL_RADIUS = 4.5
_DOT_SPREAD = 1.7
_CLEARANCE = 0.3  # How far short of a wall the dot stops.
_VIDEO_SIZE = 260


class WallEnv(ReachingEnv):
    """A dot must reach a goal, which may lie in the other room.

    `state` and `agent_state` are both its (2,) position. With an `image_size` it observes `top_image` too. An action
    (2,) moves it by twice that, up to a length of 3.6. It stops at a wall, and does not slide along it. With
    `other_room`, a drawn goal never lies in the start's room.
    """

    goal_labels = ("in sight", "behind the wall")

    def __init__(self, goals: Goals, image_size: int | None, other_room: bool = False) -> None:
        super().__init__(goals)
        columns = vector_spaces({"state": (STATE_SIZE,), "agent_state": (STATE_SIZE,)})
        if image_size:
            columns |= image_spaces({IMAGE_KEY: (image_size, image_size)})
        self.observation_space = spaces.Dict(columns)
        self.action_space = spaces.Box(-LARGEST_ACTION, LARGEST_ACTION, (2,), np.float32)
        self._image_size = image_size
        self._other_room = other_room

    def draw_state(self) -> NDArray:
        return draw_place(self.np_random)

    def draw_goal(self, start: NDArray) -> NDArray:
        goal = self.draw_state()
        while self._other_room and (goal[0] < DOOR[0]) == (start[0] < DOOR[0]):
            goal = self.draw_state()
        return goal

    def restore(self, state: NDArray) -> None:
        self._position = state.astype(np.float64)

    def advance(self, action: NDArray) -> None:
        length = float(np.linalg.norm(action))
        if length == 0:
            return
        direction = action / length
        wanted = MOVE_PER_ACTION * min(length, LARGEST_ACTION)
        end = self._position + wanted * direction
        free_share = min(share_before_box(self._position, end, wall) for wall in _WALLS)
        travelled = float(np.clip(free_share * wanted - _CLEARANCE, 0, wanted))
        self._position = self._position + travelled * direction

    def observe(self, whole: bool = False) -> Frame:
        state = self._position.astype(np.float32)
        frame: Frame = {"state": state, "agent_state": state.copy()}
        if self._image_size and (whole or self.wants(IMAGE_KEY)):
            frame[IMAGE_KEY] = self._picture(self._image_size)
        return frame

    def distance(self, state: NDArray, goal: NDArray) -> float:
        return float(np.linalg.norm(state - goal)) / _GOAL_RADIUS

    def is_hard(self, start: NDArray, goal: NDArray) -> bool:
        return is_blocked(start, goal, _INNER_WALLS)

    def _picture(self, size: int) -> NDArray[np.uint8]:
        """Draw a blurred red dot on a white floor, between black walls."""
        across, down = np.exp(-0.5 * ((_pixel_centres(size) - self._position[:, None]) / _DOT_SPREAD) ** 2)
        picture = repeat(_floor(size), "h w -> h w c", c=3).copy()
        picture[..., 1:] *= 1 - np.outer(down, across)[..., None]
        return (255 * picture).round().astype(np.uint8)

    def render(self) -> Any:
        return self._picture(_VIDEO_SIZE)


def draw_place(rng: np.random.Generator) -> NDArray:
    """Draw a (2,) position in either room, at least 1 from the walls."""
    left, right = [(FLOOR[0], WALL_SIDES[0]), (WALL_SIDES[1], FLOOR[1])][rng.integers(2)]
    return rng.uniform([left + 1, FLOOR[0] + 1], [right - 1, FLOOR[1] - 1])


def _pixel_centres(size: int) -> NDArray:
    return (np.arange(size) + 0.5) * _ARENA_SIZE / size


@cache
def _floor(size: int) -> NDArray:
    """Return an (h, w) image that is 1 on the floor and 0 on the walls."""
    centres = _pixel_centres(size)
    floor = np.ones((size, size))
    for (left, top), (right, bottom) in _WALLS:
        floor[np.outer((top < centres) & (centres < bottom), (left < centres) & (centres < right))] = 0
    return floor
