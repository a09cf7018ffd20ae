"""The ways to draw a slice: a curve, levels, a curve for each level, or a map."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbasis.checks import require
from fastbasis.plotting.canvas import PLAIN, add_legend, add_note, label_axis
from fastbasis.plotting.inputs import MOST_LEVELS, MOST_NAMED_CURVES, Values, mesh
from fastbasis.plotting.slices import Band, Slice

_MAP_SIDES = 200, 1000  # The fewest and the most nodes along each.
_MAP_POINTS = 1000  # More would hide the map.
_MOST_CURVES = 100
_MOST_RANKS = 400
_NO_DATA = "0.88"  # The colour of places where the fit is undetermined.


def draw(ax: Any, piece: Slice, level: float | None, *, legend: bool, std: bool) -> None:
    """`level` is that of the bands, and `std` makes a map show the standard deviation."""
    first, *second = piece.panel
    if piece.interacts:
        add_note(ax, "other inputs held fixed")
    if second and (first.levels is None) == (second[0].levels is None):
        _map(ax, piece, std)
        return
    is_ranked = first.levels is not None and len(first.levels) > MOST_LEVELS
    if second:
        _curve_for_each_level(ax, piece, level)
    elif is_ranked:
        _ranked_levels(ax, piece, level)
    elif first.levels is not None:
        _levels(ax, piece, level)
    elif (drawn := _curve(ax, piece, level)) and legend:
        add_legend(ax, list(drawn.values()), list(drawn))
    if not is_ranked:
        label_axis(ax.xaxis, first, first.grid())
        _keep_to_the_bulk(ax, piece)
    if not piece.is_whole:  # The line of no effect plays no part in the limits.
        limits = ax.get_ylim()
        ax.axhline(0, color="0.75", linewidth=0.8, zorder=0.5)
        ax.set_ylim(limits, auto=None)
    ax.set_ylabel(piece.title, **PLAIN)


def _keep_to_the_bulk(ax: Any, piece: Slice) -> None:
    """Keep a few outliers, or a fit that runs wild in a gap, from flattening all the rest."""
    if not (points := piece.points()):
        return
    bulk = np.append(np.quantile(points.heights, [0.02, 0.98]), piece.mean(points.values))
    low, high, span = bulk.min(), bulk.max(), np.ptp(bulk)
    bottom, top = ax.get_ylim()
    if ax.get_autoscaley_on() and 0 < 5 * span < top - bottom:
        bottom, top = ax.set_ylim(max(bottom, low - span / 2), min(top, high + span / 2))
        if n_hidden := np.sum((points.heights < bottom) | (points.heights > top)):
            add_note(ax, f"{n_hidden:,} of the points off the scale")


def _scatter(ax: Any, x: np.ndarray, y: np.ndarray, color: Any = "0.4") -> Any:
    """The more points there are, the smaller and fainter."""
    size = np.interp(np.log10(len(x)), [1, 3.5], [28, 5])
    alpha = 0.8 if len(x) < 300 else 0.3
    return ax.scatter(x, y, s=size, color=color, alpha=alpha, linewidths=0, zorder=0.9)


def _determined_mean(piece: Slice, values: Values) -> np.ndarray:
    return np.where(piece.is_undetermined(values), np.nan, piece.mean(values))


def _fill(ax: Any, x: np.ndarray, band: Band | None, color: Any, alpha: float) -> Any:
    """Draw a band where it is finite, and give the artist if there is one."""
    if band is None or not np.isfinite(band).any():
        return None
    return ax.fill_between(x, *band, color=color, alpha=alpha, linewidth=0)


def _curve(ax: Any, piece: Slice, level: float | None) -> dict[str, Any]:
    """It gives what it drew, by name."""
    [along] = piece.panel
    grid = along.grid()
    x, values = along.drawn(grid), {along.position: grid}
    mean = _determined_mean(piece, values)
    [line] = ax.plot(x, mean, linewidth=1.6 if len(grid) < 1000 else 1.0)
    drawn, color = {"fit": line}, line.get_color()
    if level is not None:
        share = f"{100 * level:g}%"
        drawn[f"{share}, mean"] = _fill(ax, x, piece.band(values, level), color, 0.35)
        drawn[f"{share}, new data"] = _fill(
            ax, x, piece.observation_band(values, level), color, 0.13
        )
    if points := piece.points():
        drawn["data"] = _scatter(ax, along.drawn(points.on(along)), points.heights)
    if np.isnan(mean).any():
        style = {"color": _NO_DATA, "linewidth": 0, "transform": ax.get_xaxis_transform()}
        drawn["undetermined"] = ax.fill_between(x, 0, 1, where=np.isnan(mean), **style)
    return {name: artist for name, artist in drawn.items() if artist is not None}


def _levels(ax: Any, piece: Slice, level: float | None) -> None:
    [along] = piece.panel
    grid = along.grid()
    values = {along.position: grid}
    size = 6 if len(grid) < 30 else 2
    [marks] = ax.plot(grid, _determined_mean(piece, values), "o", markersize=size)
    if level is not None:
        ax.vlines(grid, *piece.band(values, level), color=marks.get_color(), linewidth=size / 3)
    if points := piece.points():
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(points.heights))
        _scatter(ax, points.on(along) + jitter, points.heights, "0.6")
    ax.set_xlim(-0.6, len(grid) - 0.4)


def _ranked_levels(ax: Any, piece: Slice, level: float | None) -> None:
    """Levels too many to name, from the lowest to the highest, with some of their intervals."""
    [along] = piece.panel
    assert along.levels is not None
    means = piece.mean({along.position: along.grid(len(along.levels))})
    order, ranks = np.argsort(means), np.arange(len(means)) + 1
    [line] = ax.plot(ranks, means[order], linewidth=1.6)
    if level is not None:
        some = _spread(len(order), _MOST_RANKS)
        band = piece.band({along.position: order[some]}, level)
        ax.vlines(ranks[some], *band, color=line.get_color(), alpha=0.3, linewidth=0.7)
    ax.locator_params("x", nbins=5)
    ax.set_xlabel(f"{along.name} ({len(order):,} levels, by rank)", **PLAIN)


def _spread(count: int, most: int) -> np.ndarray:
    """Evenly spaced indices, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _curve_for_each_level(ax: Any, piece: Slice, level: float | None) -> None:
    """A few get colours, bands and names. Many are thin lines of one colour."""
    along, by = piece.panel
    assert by.levels is not None
    grid, codes = along.grid(), _spread(len(by.levels), _MOST_CURVES)
    x, is_few, lines = along.drawn(grid), len(codes) <= MOST_NAMED_CURVES, []
    style = {} if is_few else {"color": "C0", "linewidth": 0.8, "alpha": 0.6}
    for code in codes:
        values = mesh(piece.panel, [grid, code])
        lines += ax.plot(x, _determined_mean(piece, values), **style)
        if is_few and level is not None:
            _fill(ax, x, piece.band(values, level), lines[-1].get_color(), 0.25)
    if points := piece.points():
        colors = [lines[int(code)].get_color() for code in points.on(by)] if is_few else "0.6"
        _scatter(ax, along.drawn(points.on(along)), points.heights, colors)
    if is_few:
        add_legend(ax, lines, by.level_names(codes), by.name)
    else:
        some = f"{len(codes)} of " if len(codes) < len(by.levels) else ""
        add_note(ax, f"{some}{len(by.levels):,} levels of {by.name}")


def _map(ax: Any, piece: Slice, std: bool) -> None:
    across, up = piece.panel
    is_numeric = across.levels is None  # Or else both are labels.
    side = int(np.clip(1.5 * piece.n_functions**0.5, *_MAP_SIDES))
    x, y = (shown.grid(side if is_numeric else None) for shown in piece.panel)
    nodes = mesh(piece.panel, [x, y])
    surface = (piece.std(nodes) if std else _determined_mean(piece, nodes)).reshape(len(y), len(x))
    surface[np.isinf(surface)] = np.nan
    if np.isnan(surface).any():
        ax.set_facecolor(_NO_DATA)
        add_note(ax, "grey: undetermined")
    # Where there is no data a fit may run wild, and must not take all of the colours.
    points = piece.points() if is_numeric and not std else None
    typical = piece.mean(points.values) if points and len(points.heights) >= 100 else surface
    low, high = np.nanquantile(typical, [0.005, 0.995] if is_numeric else [0, 1])
    is_log = std and 0 < 5 * low < high  # Or the gaps would take all of the colours.
    image = ax.pcolormesh(
        across.drawn(x),
        up.drawn(y),
        surface,
        vmin=low,
        vmax=high,
        norm="log" if is_log else None,
        cmap="magma" if std else None,
        shading="nearest",
        rasterized=True,
    )
    bar = ax.figure.colorbar(image, ax=ax, extend="both" if is_numeric else "neither")
    if is_log:
        ticker = require("matplotlib.ticker", "plot")
        bar.set_ticks(ticker.LogLocator(subs=(1, 2, 5) if high < 1e3 * low else (1,)))
        bar.formatter = ticker.StrMethodFormatter("{x:g}")
        bar.minorticks_off()
    bar.set_label(f"std of {piece.title}" if std else piece.title, **PLAIN)
    if points:
        places = (shown.drawn(points.on(shown)[:_MAP_POINTS]) for shown in piece.panel)
        colors = image.to_rgba(points.heights[:_MAP_POINTS])
        size = 24 if len(colors) < 200 else 7
        ax.scatter(*places, c=colors, s=size, edgecolors="white", linewidths=size / 40)
    label_axis(ax.xaxis, across, x)
    label_axis(ax.yaxis, up, y)
