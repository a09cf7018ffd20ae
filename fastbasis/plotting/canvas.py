"""Axes, and the writing on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbasis.checks import require
from fastbasis.plotting.inputs import Input

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For all text that comes from the user, in which "$" is a dollar."""

MOST_PANELS = 24
_MOST_TICKS = 24
_LONGEST_LABEL = 25
_BESIDE: dict[str, Any] = {
    "loc": "upper left",
    "bbox_to_anchor": (1, 1),
    "borderaxespad": 0.3,
    "frameon": False,
    "alignment": "left",
    "fontsize": "small",
    "title_fontsize": "small",
    "handlelength": 1.4,
}


def axes_for(n_panels: int, ax: Any, per_row: int = 1) -> list[Any]:
    """The Axes given, or new ones: in a new figure, or in the place of a single Axes.

    Of very many panels only the first get one. Rows hold `per_row` panels, if that is handy.
    """
    given = [] if ax is None else list(np.ravel(ax))
    if len(given) >= n_panels:
        return given[:n_panels]
    count = min(n_panels, MOST_PANELS)
    n_columns = per_row if 1 < per_row <= 4 and per_row < count else _columns_for(count)
    n_rows = math.ceil(count / n_columns)
    if ax is None:
        size = (7.2, 4.6) if count == 1 else (4.1 * n_columns, 3.1 * n_rows)
        figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
        places = figure.add_gridspec(n_rows, n_columns)
    elif len(given) == 1 and given[0].get_subplotspec():
        figure = given[0].figure
        gaps = {} if figure.figure.get_layout_engine() else {"wspace": 0.5, "hspace": 0.5}
        places = given[0].get_subplotspec().subgridspec(n_rows, n_columns, **gaps)
        given[0].remove()
    else:
        raise ValueError(
            f"This plot has {n_panels} panels, but ax holds {len(given)} Axes. Pass as many, or "
            f"choose panels with inputs=."
        )
    if count < n_panels:
        figure.supxlabel(f"The first {count} of {n_panels:,} panels", fontsize="medium")
    return [figure.add_subplot(places[index]) for index in range(count)]


def _columns_for(count: int) -> int:
    return count if count <= 3 else min(4, math.ceil(math.sqrt(count)))


def one_or_many(axes: list[Any]) -> Any:
    return axes[0] if len(axes) == 1 else np.array(axes, object)


def label_axis(axis: Any, shown: Input, grid: np.ndarray) -> None:
    """Name an x or y axis that runs along a grid, and give it dates or levels as its ticks."""
    name = shown.name
    if shown.levels is not None:
        ticks = grid[:: math.ceil(len(grid) / _MOST_TICKS)]
        names = shortened(shown.level_names(ticks))
        axis.set_ticks(ticks, names, **PLAIN)
        if axis.axis_name == "x" and len(names) * max(map(len, names)) > 30:
            axis.set_tick_params(labelrotation=90)
        name += levels_left_out(shown, grid)
    elif shown.kind == "time":
        dates = require("matplotlib.dates", "plot")
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        if shown.kind == "duration":
            name += f" ({shown.unit})"
        if axis.axis_name == "x" and axis.get_scale() == "linear":  # Long numbers would touch.
            axis.axes.locator_params("x", nbins=5)
    axis.set_label_text(name, **PLAIN)


def levels_left_out(shown: Input, grid: np.ndarray) -> str:
    assert shown.levels is not None
    return f" (first {len(grid)} of {len(shown.levels):,})" if len(grid) < len(shown.levels) else ""


def add_note(ax: Any, note: str) -> None:
    """Say above a panel what it leaves out."""
    notes = [*ax.get_title("right").splitlines(), note]
    ax.set_title("\n".join(notes), loc="right", fontsize="small", color="0.4", **PLAIN)


def add_legend(ax: Any, handles: Sequence[Any], labels: Sequence[str], title: str = "") -> None:
    """Put a legend to the right of a panel, where it covers nothing."""
    # The labels go in afterwards, as Matplotlib hides those that start with an underscore.
    legend = ax.legend(handles, ["label"] * len(handles), title="title" * bool(title), **_BESIDE)
    texts = [legend.get_title(), *legend.get_texts()]
    for text, label in zip(texts, [title, *shortened(labels)], strict=True):
        text.set(text=label, **PLAIN)
    if not ax.figure.figure.get_layout_engine():  # The panel makes room, as for a colour bar.
        box, share = ax.get_position(), legend.get_window_extent().width / ax.bbox.width
        ax.set_position([box.x0, box.y0, box.width * max(0.5, 1 - share), box.height])
        ax.set_in_layout(True)


def shortened(labels: Sequence[str]) -> list[str]:
    """Labels without their middles, if they are so long that they would squeeze out the panel."""
    half = _LONGEST_LABEL // 2
    return [own if len(own) <= _LONGEST_LABEL else f"{own[:half]}…{own[-half:]}" for own in labels]
