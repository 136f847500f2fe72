"""A figure of an episode's plans: what each imagined, above what then happened, beside the goal."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pfp.control.planning import PlanningController
from pfp.evaluation.pictures import save_figure
from pfp.sim.runner import Event

_MOST_PLANS = 8  # In a figure. The video shows the later ones.
_INCHES_A_PICTURE = 1.3

Picture = NDArray[np.uint8]


@dataclass
class _Episode:
    goal: Picture
    imagined: dict[int, Picture] = field(default_factory=dict)  # Each plan's frames, by the step that it starts at.
    happened: dict[int, Picture] = field(default_factory=dict)  # By step. The last one is rounded up to a model's step.


class PlanFigures:
    """Watches the episodes with videos of a controller whose model can draw."""

    def __init__(self, controller: PlanningController, folder: Path) -> None:
        self._controller = controller
        self._step_size = controller.world_model.step_size
        self._folder = folder
        self._episodes: dict[int, _Episode] = {}

    def add(self, event: Event, picture: Picture) -> None:
        """Take in a reset or a step, and write `seed-N-plans.png` once its episode ends."""
        if event.steps == 0:
            self._episodes[event.seed] = _Episode(self._controller.goal_picture(event.slot))
        episode = self._episodes[event.seed]
        period = self._controller.period
        if event.steps % period == 1 % period and 0 < event.steps <= _MOST_PLANS * period:
            episode.imagined[event.steps - 1] = self._controller.imagined_pictures(event.slot)
        if (event.steps % self._step_size == 0 or event.last) and event.steps <= _MOST_PLANS * period:
            episode.happened[math.ceil(event.steps / self._step_size) * self._step_size] = picture
        if event.last and episode.imagined:
            self._draw(self._episodes.pop(event.seed), event.seed)

    def _draw(self, episode: _Episode, seed: int) -> None:
        rows = 2 * len(episode.imagined)
        columns = len(episode.imagined[0]) + 1  # No plan is longer than the first.
        figure = Figure(figsize=(_INCHES_A_PICTURE * columns, _INCHES_A_PICTURE * rows + 0.5), layout="constrained")

        def show(picture: Picture, row: int, column: int, title: str = "", label: str = "") -> None:
            panel = figure.add_subplot(rows, columns, row * columns + column + 1)
            panel.imshow(picture)
            panel.set(xticks=[], yticks=[], ylabel=label if column == 0 else "")
            panel.set_title(title, fontsize="small")

        for plan, (first_step, frames) in enumerate(episode.imagined.items()):
            for column, imagined in enumerate(frames):
                step = first_step + column * self._step_size
                show(imagined, 2 * plan, column, f"step {step}", "imagined")
                is_executed = step <= first_step + self._controller.period
                if is_executed and step in episode.happened:
                    show(episode.happened[step], 2 * plan + 1, column, label="happened")
            show(episode.goal, 2 * plan, columns - 1, "goal")
        save_figure(figure, f"The plans of episode {seed}", self._folder / f"seed-{seed}-plans.png")
