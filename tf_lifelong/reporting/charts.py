"""The geometry of the charts. The template draws them as SVG, and escapes their text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT = 520, 250
LEFT, RIGHT, TOP, BOTTOM = 46, 10, 10, 36
MAP_SIDE = 420

_PALETTE = (
    *("#1f77b4", "#e8710a", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#d45fb5", "#5f6368", "#a3a31b", "#12a4b8"),
    *("#7fb2e0", "#f7b267", "#8bd17c", "#f28b82", "#c0a5dd"),
    *("#c49c94", "#f2a6d0", "#b0b4b8", "#d2d26b", "#86d5e0"),
)
_MAP_MARGIN = 24
_TICKS = 4


def colour(index: int) -> str:
    """Return the colour of a task or a class."""
    return _PALETTE[index % len(_PALETTE)]


@dataclass(frozen=True)
class Line:
    """A series, as (x, y) points."""

    name: str
    colour: str
    points: Sequence[tuple[float, float]]
    dashed: bool = False


@dataclass(frozen=True)
class LineChart:
    """Lines and ticks in SVG coordinates."""

    title: str
    lines: list[Line]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    boundaries: list[float]


@dataclass(frozen=True)
class Group:
    """The points of one task or class on a map, in SVG coordinates."""

    name: str
    colour: str
    points: list[list[float]]


def line_chart(title: str, lines: Sequence[Line], boundaries: Sequence[float]) -> LineChart | None:
    """Fit the lines that have points into a chart; `boundaries` are where each task ends."""
    if not (values := [y for line in lines for _, y in line.points]):
        return None
    y_ticks = _ticks(min(values), max(values))
    x_ticks = [tick for tick in _ticks(0, boundaries[-1]) if tick <= boundaries[-1]]

    def across(x: float) -> float:
        return round(float(np.interp(x, (0, boundaries[-1]), (LEFT, WIDTH - RIGHT))), 1)

    def down(y: float) -> float:
        return round(float(np.interp(y, (y_ticks[0], y_ticks[-1]), (HEIGHT - BOTTOM, TOP))), 1)

    return LineChart(
        title,
        [
            Line(
                line.name, line.colour, [(across(x), down(y)) for x, y in line.points], line.dashed
            )
            for line in lines
            if line.points
        ],
        {f"{tick:g}": across(tick) for tick in x_ticks},
        {f"{tick:g}": down(tick) for tick in y_ticks},
        [across(boundary) for boundary in boundaries[:-1]],
    )


def scatter(points: np.ndarray, names: np.ndarray, colours: Mapping[str, str]) -> list[Group]:
    """Fit 2-D points into a square, grouped by name."""
    spread = np.ptp(points, axis=0) + 1e-9
    placed = _MAP_MARGIN + (points - points.min(axis=0)) / spread * (MAP_SIDE - 2 * _MAP_MARGIN)
    placed = placed.astype(float).round(1)
    return [
        Group(name, shade, members.tolist())
        for name, shade in colours.items()
        if len(members := placed[names == name])
    ]


def _ticks(low: float, high: float) -> list[float]:
    """Return round numbers that span a range."""
    rough = (high - low) / _TICKS or abs(high) / _TICKS or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first, last = math.floor(low / step), math.ceil(high / step)
    return [round(step * n, 12) for n in range(min(first, last - 1), last + 1)]
