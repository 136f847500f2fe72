"""A grid of line plots, one for each joint, each on its own vertical scale.

All of them share one matplotlib `Axes`, whose unit is the inch. Laying out an `Axes` for each is far slower.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure, FigureBase
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from pfp.core.errors import printable
from pfp.core.storage import staged
from pfp.evaluation.pictures import PLAIN_TEXT

# These lengths are in inches.
WIDTH = 13.5
_HEADING = 0.7
_FOOTING = 0.5
_LEFT = 0.65  # Of a panel, for its ticks.
_RIGHT = 0.15
_TITLE = 0.35
_TICK = 0.04
_CHARACTER = 0.075

_FEW_PANELS = 18
_PADDING = 0.05  # Of a panel's range, on each side.


@dataclass(frozen=True)
class Series:
    """One line in each panel: (panel, point) `values` at the (point,) `steps`. A NaN in either breaks the line."""

    label: str
    steps: NDArray
    values: NDArray
    style: Mapping[str, Any]


@dataclass(frozen=True)
class SmallMultiples:
    """A panel for each of the `titles`. The steps up to `shaded` have a grey ground."""

    heading: str
    titles: Sequence[str]
    series: Sequence[Series]
    xlabel: str
    from_zero: bool = False
    shaded: float | None = None

    @property
    def height(self) -> float:
        return _HEADING + self._down * self._row_height + _FOOTING

    def save(self, path: Path) -> None:
        """Write it atomically as a PNG."""
        figure = Figure(figsize=(WIDTH, self.height))
        self.draw(figure)
        with staged(path) as partial:
            figure.savefig(partial, format="png", dpi=90, pil_kwargs={"compress_level": 1})

    @rc_context(PLAIN_TEXT)
    def draw(self, figure: FigureBase) -> None:
        """Fill a figure, or a part of one, that is `WIDTH` by `height`."""
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(0, self.height), autoscale_on=False)
        axes.set_axis_off()
        panels = np.arange(len(self.titles))[:, None]
        if self.shaded is not None:
            axes.add_collection(PolyCollection(list(self._boxes(self.shaded)), color="0.93", linewidth=0))
        for series in self.series:
            points = np.broadcast_arrays(self._x(panels, series.steps), self._y(panels, series.values))
            parted = np.pad(points, [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
            axes.plot(*rearrange(parted, "xy panel point -> xy (panel point)"), label=series.label, **series.style)
        axes.add_collection(PolyCollection(list(self._boxes()), facecolor="none", edgecolor="0.3", linewidth=0.8))
        self._draw_labels(axes)

        axes.text(WIDTH / 2, self.height - 0.3, self.heading, ha="center", size="large")
        axes.text(WIDTH / 2, 0.08, self.xlabel, ha="center")
        middle = (0.5, 1 - 0.52 / self.height)
        axes.legend(ncols=len(self.series), frameon=False, loc="center", bbox_to_anchor=middle)

    def _draw_labels(self, axes: Axes) -> None:
        """Give each panel its title and ticks. Text is most of the cost, so only the lowest ones number their steps."""
        bins = 4 if len(self.titles) <= _FEW_PANELS else 2
        step_ticks = _ticks(self._step_range, 2 * bins, integer=True)
        marks = []
        for panel, title in enumerate(self.titles):
            left = self._lefts[panel]
            bottom = self._bottoms[panel]
            name = _shortened(_drawable(title), int(self._panel_width / _CHARACTER))
            axes.text(left + self._panel_width / 2, bottom + self._panel_height + 0.06, name, ha="center")
            for value in _ticks(self._value_ranges[:, panel], bins):
                y = self._y(panel, value)
                marks.append([(left - _TICK, y), (left, y)])
                axes.text(left - 2 * _TICK, y - 0.04, f"{value:.6g}", ha="right", size="small")
            for step, x in zip(step_ticks, self._x(panel, step_ticks), strict=True):
                marks.append([(x, bottom - _TICK), (x, bottom)])
                if panel + self._across >= len(self.titles):
                    axes.text(x, bottom - 0.18, f"{step:.0f}", ha="center", size="small")
        axes.add_collection(LineCollection(marks, color="0.3", linewidth=0.8))

    def _boxes(self, last_step: float = math.inf) -> NDArray:
        """Return the (panel, corner, xy) outlines of the panels, up to a step."""
        rights = self._x(np.arange(len(self.titles)), min(last_step, self._step_range[1]))
        tops = self._bottoms + self._panel_height
        corners = [(self._lefts, self._bottoms), (rights, self._bottoms), (rights, tops), (self._lefts, tops)]
        return rearrange(np.array(corners), "corner xy panel -> panel corner xy")

    def _x(self, panels: Any, steps: Any) -> Any:
        first, last = self._step_range
        return self._lefts[panels] + self._panel_width * (steps - first) / (last - first)

    def _y(self, panels: Any, values: Any) -> Any:
        low, high = self._value_ranges[:, panels]
        return self._bottoms[panels] + self._panel_height * (values - low) / (high - low)

    @cached_property
    def _step_range(self) -> NDArray:
        return _padded_ranges(np.concatenate([series.steps for series in self.series])[None])[:, 0]

    @cached_property
    def _value_ranges(self) -> NDArray:
        """(2, panel): the lowest and the highest value that each panel shows."""
        shown = [series.values[:, np.isfinite(series.steps)] for series in self.series]
        if self.from_zero:
            shown.append(np.zeros((len(self.titles), 1)))
        ranges = _padded_ranges(np.hstack(shown))
        return ranges.clip(min=0) if self.from_zero else ranges

    @property
    def _across(self) -> int:
        return min(len(self.titles), 3) if len(self.titles) <= _FEW_PANELS else 5

    @property
    def _down(self) -> int:
        return math.ceil(len(self.titles) / self._across)

    @property
    def _row_height(self) -> float:
        return 2.4 if len(self.titles) <= _FEW_PANELS else 1.4

    @property
    def _panel_width(self) -> float:
        return (WIDTH - _RIGHT) / self._across - _LEFT

    @property
    def _panel_height(self) -> float:
        return self._row_height - _TITLE

    @cached_property
    def _lefts(self) -> NDArray:
        return _LEFT + np.arange(len(self.titles)) % self._across * (_LEFT + self._panel_width)

    @cached_property
    def _bottoms(self) -> NDArray:
        return self.height - _HEADING - (np.arange(len(self.titles)) // self._across + 1) * self._row_height


def _padded_ranges(rows: NDArray) -> NDArray:
    """Return (2, row) limits around the finite values of (row, point) `rows`. They are never equal."""
    finite = np.ma.masked_invalid(rows.astype(np.float64))
    low = finite.min(axis=1).filled(0)
    high = finite.max(axis=1).filled(0)
    padding = _PADDING * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
    return np.array([low - padding, high + padding])


def _ticks(limits: NDArray, bins: int, integer: bool = False) -> NDArray:
    low, high = limits
    ticks = np.asarray(MaxNLocator(bins, steps=[1, 2, 5, 10], integer=integer).tick_values(low, high))
    return ticks[(low <= ticks) & (ticks <= high)] + 0.0  # No minus zero.


def _drawable(text: str) -> str:
    """Escape the characters that the font lacks, which would all be drawn as one box, each with a warning."""
    font = get_font(findfont(FontProperties()))
    return "".join(each if font.get_char_index(ord(each)) else ascii(each)[1:-1] for each in printable(text))


def _shortened(text: str, most: int) -> str:
    """Keep the end of a name, in which joints usually differ, and the unit."""
    return text if len(text) <= most else "…" + text[1 - most :]
