"""The ways to draw a slice: a curve, levels, a curve for each level, or a map."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbasis.plotting.canvas import PLAIN, add_legend, label_axis, levels_left_out
from fastbasis.plotting.inputs import mesh
from fastbasis.plotting.slices import Slice

_MAP_SIDES = 200, 1000  # The fewest and the most nodes along each.
_MAP_POINTS = 1000  # More would hide the map.
_MOST_CURVES = 10  # As many as there are colours.


def draw(
    ax: Any, piece: Slice, title: str, level: float | None, *, legend: bool, std: bool
) -> None:
    """`title` names what is drawn, and `level` is that of its band."""
    first, *second = piece.panel
    if second and (first.levels is None) == (second[0].levels is None):
        _map(ax, piece, title, std)
        return
    if second:
        _curve_for_each_level(ax, piece, level)
    elif first.levels is not None:
        _levels(ax, piece, level)
    elif (drawn := _curve(ax, piece, level)) and legend:
        add_legend(ax, list(drawn.values()), list(drawn))
    label_axis(ax.xaxis, first, first.grid())
    ax.set_ylabel(title, **PLAIN)


def _scatter(ax: Any, x: np.ndarray, y: np.ndarray, color: Any = "0.35") -> Any:
    """The more points there are, the smaller and fainter."""
    size = np.interp(np.log10(len(x)), [1, 3.5], [28, 5])
    alpha = 0.8 if len(x) < 300 else 0.35
    return ax.scatter(x, y, s=size, color=color, alpha=alpha, linewidths=0, zorder=1.5)


def _curve(ax: Any, piece: Slice, level: float | None) -> dict[str, Any]:
    """It gives what it drew, by name."""
    [along] = piece.panel
    grid = along.grid()
    x, values = along.drawn(grid), {along.position: grid}
    [line] = ax.plot(x, piece.mean(values), linewidth=1.8 if len(grid) < 1000 else 1.0)
    drawn = {"fit": line}
    style = {"color": line.get_color(), "linewidth": 0}
    if level is not None and np.isfinite(band := piece.band(values, level)).all():
        drawn[f"{100 * level:g}%, mean"] = ax.fill_between(x, *band, alpha=0.35, **style)
        if piece.is_whole:
            band = piece.observation_band(values, level)
            drawn[f"{100 * level:g}%, new data"] = ax.fill_between(x, *band, alpha=0.13, **style)
    if points := piece.points():
        name = "data" if piece.is_whole else "partial residuals"
        drawn[name] = _scatter(ax, along.drawn(points.on(along)), points.heights)
    return drawn


def _levels(ax: Any, piece: Slice, level: float | None) -> None:
    [along] = piece.panel
    grid = along.grid()
    values = {along.position: grid}
    size = 6 if len(grid) < 30 else 2
    [marks] = ax.plot(grid, piece.mean(values), "o", markersize=size)
    if level is not None:
        ax.vlines(grid, *piece.band(values, level), color=marks.get_color(), linewidth=size / 3)
    if (points := piece.points()) and (shown := points.on(along) < len(grid)).any():
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, shown.sum())
        _scatter(ax, points.on(along)[shown] + jitter, points.heights[shown], "0.6")
    ax.set_xlim(-0.6, len(grid) - 0.4)


def _curve_for_each_level(ax: Any, piece: Slice, level: float | None) -> None:
    along, by = piece.panel
    grid, codes = along.grid(), by.grid(_MOST_CURVES)
    points = piece.points()
    lines = []
    for code in codes:
        values = mesh(piece.panel, [grid, code])
        lines += ax.plot(along.drawn(grid), piece.mean(values))
        color = lines[-1].get_color()
        if level is not None:
            band = piece.band(values, level)
            ax.fill_between(along.drawn(grid), *band, color=color, alpha=0.25, linewidth=0)
        if points and (own := points.on(by) == code).any():
            _scatter(ax, along.drawn(points.on(along)[own]), points.heights[own], color)
    add_legend(ax, lines, by.level_names(codes), by.name + levels_left_out(by, codes))


def _map(ax: Any, piece: Slice, title: str, std: bool) -> None:
    across, up = piece.panel
    is_numeric = across.levels is None  # Or else both are labels.
    side = int(np.clip(1.5 * piece.n_functions**0.5, *_MAP_SIDES))
    x, y = (shown.grid(side if is_numeric else None) for shown in piece.panel)
    surface = (piece.std if std else piece.mean)(mesh(piece.panel, [x, y])).reshape(len(y), len(x))
    surface[np.isinf(surface)] = np.nan
    # Where there is no data a fit may run wild, and must not take all of the colours.
    points = piece.points() if is_numeric and not std else None
    typical = piece.mean(points.values) if points and len(points.heights) >= 100 else surface
    low, high = np.nanquantile(typical, [0.005, 0.995] if is_numeric else [0, 1])
    image = ax.pcolormesh(
        across.drawn(x),
        up.drawn(y),
        surface,
        vmin=low,
        vmax=high,
        shading="nearest",
        rasterized=True,
    )
    bar = ax.figure.colorbar(image, ax=ax, extend="both" if is_numeric else "neither")
    bar.set_label(f"std of {title}" if std else title, **PLAIN)
    if points:
        places = (shown.drawn(points.on(shown)[:_MAP_POINTS]) for shown in piece.panel)
        colors = image.to_rgba(points.heights[:_MAP_POINTS])
        size = 24 if len(colors) < 200 else 7
        ax.scatter(*places, c=colors, s=size, edgecolors="white", linewidths=size / 40)
    label_axis(ax.xaxis, across, x)
    label_axis(ax.yaxis, up, y)
