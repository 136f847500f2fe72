"""A plug-in with one scene and two instructions: press the red button, or the blue one.

The red one lies anywhere on the table's left half, and the blue one on its right. Only the camera shows where, and
only the sentence says which is meant.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

import pfp
from pfp.sim.base import Simulator, image_spaces, vector_spaces
from pfp.tasks.scripted import ScriptedTask

COLORS = ("red", "blue")
RADIUS = 0.12  # Of a button, in sides of the table.
MAX_MOVE = 0.3  # In a step, in the same unit.
STEPS = 4


def draw_places(seed):
    """Return the (x, y) of the hand and of each button. Seeds 2n and 2n + 1 share them, and differ in the sentence."""
    generator = np.random.default_rng(seed // 2)
    while True:
        places = generator.uniform(RADIUS, 1 - RADIUS, (3, 2))
        if (
            places[1, 0] < 0.5 < places[2, 0]
            and np.linalg.norm(places - np.roll(places, 1, axis=0), axis=1).min() > 2.5 * RADIUS
        ):
            return places


def towards(hand, target):
    return hand + (target - hand) * MAX_MOVE / max(np.linalg.norm(target - hand), MAX_MOVE)


class ButtonsEnv(Simulator):
    """The hand follows a target position, and presses where it stands after the last step."""

    def __init__(self, side):
        self._side = side
        vectors = vector_spaces({"state": (6,), "agent_state": (2,)})
        self.observation_space = spaces.Dict(vectors | image_spaces({"image": (side, side)}))
        self.action_space = spaces.Box(0, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        self._places = draw_places(seed)
        self._meant = seed % 2
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        self._places[0] = towards(self._places[0], np.clip(action, 0, 1))
        self._steps += 1
        is_over = self._steps == STEPS
        pressed = is_over & (np.linalg.norm(self._places[1:] - self._places[0], axis=1) < RADIUS)
        success = bool(pressed[self._meant])
        outcome = {"success": success, "score": float(success), "other_button": float(pressed[1 - self._meant])}
        return self._observe(), float(success), is_over, False, outcome

    def render(self):
        picture = Image.new("RGB", (self._side, self._side), "white")
        for color, place in zip(COLORS, self._places[1:], strict=True):
            ImageDraw.Draw(picture).circle(tuple(place * self._side), RADIUS * self._side, color)
        ImageDraw.Draw(picture).circle(tuple(self._places[0] * self._side), RADIUS * self._side / 4, "black")
        return np.array(picture)

    def _observe(self):
        state = self._places.astype(np.float32)
        return {"state": state.ravel(), "agent_state": state[0], "image": self.render()}


@pfp.register("task", "two_buttons")
@dataclass(frozen=True)
class ButtonsTask(ScriptedTask):
    """`sentences` asks for each of `COLORS`."""

    sentences: tuple = ()

    name = "two_buttons"
    metric = "success_rate"
    other_metrics = ("other_button",)
    control_hz = 2
    max_steps = STEPS
    agent_layout = action_layout = ("position:2",)
    state_layout = agent_layout * 3
    image_keys = ("image",)
    usual_image_size = 128
    position_unit = "sides"
    replay_tolerance = 0.001
    packages = ("numpy",)

    def env_factory(self, keys=(), videos=False):
        return partial(ButtonsEnv, self.image_side)

    def expert(self, seed):
        return lambda frame: towards(frame["agent_state"], draw_places(seed)[1 + seed % 2])

    def labels_of(self, seed):
        return {"button": COLORS[seed % 2]}

    def instruction_of(self, seed):
        return self.sentences[seed % 2]
