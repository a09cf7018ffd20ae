"""`Basis.plot`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbasis.bases.terms import split_linear
from fastbasis.plotting.canvas import add_legend, add_note, axes_for, label_axis, one_or_many
from fastbasis.plotting.inputs import Input, Inputs, Ranges, Values, factors_of, mesh
from fastbasis.plotting.sampling import sample
from fastbasis.sources import open_source
from fastbasis.sources.chunk import rows_per_chunk

if TYPE_CHECKING:
    from fastbasis.bases import Basis
    from fastbasis.bases.family import Family

_MOST_FUNCTIONS = 200
_MOST_NAMES = 8
_SAMPLE = 10_000
_MAP_SIDE = 80


def plot_basis(basis: Basis, X: Any = None, *, ax: Any = None, inputs: Any = None) -> Any:
    """Draw the functions: as curves for one input, and as outlines at half their height for two.

    Args:
        X: Data to resolve the basis on, and to set the range. Without it the basis must be
            complete, and the range is that of its bounds, centres or period, or else −1 to 1.
        ax: An Axes for each panel, or one to share among them. None makes a figure.
        inputs: The panel to draw, as a column or a tuple of two; or a list of such panels.

    Returns:
        The Axes, or an array of them if there are several.
    """
    if X is None:
        basis = basis if basis.schema else basis.completed_as(basis.implied_schema())
        columns = Inputs(basis, _own_ranges(basis))
    else:
        source = open_source(X, targets=False)
        basis = basis.resolve(source) if source.rereadable else basis.completed_for(source)
        columns = Inputs(basis, {**_own_ranges(basis), **sample(basis, source, _SAMPLE).ranges()})
    panels = columns.panels_of_functions() if inputs is None else columns.panels(inputs)
    axes = axes_for(len(panels), ax)
    for own, (panel, _) in zip(axes, panels, strict=False):
        is_map = len(panel) == 2 and panel[1].levels is None
        (_outlines if is_map else _curves)(own, basis, columns, panel)
    return one_or_many(axes)


def _own_ranges(basis: Basis) -> Ranges:
    """For each column, a range that covers all that its functions have to say about one."""
    marks: dict[int, list[float]] = {}
    for functions, columns in factors_of(basis):
        for column, own in zip(columns, _landmarks(functions, len(columns)).T, strict=True):
            marks.setdefault(column, []).extend(own)
    ranges = {}
    for column, points in marks.items():
        low, high = min(points, default=-1.0), max(points, default=1.0)
        ranges[column] = low, (low + high) / 2, high
    return ranges


def _landmarks(functions: Family, n_inputs: int) -> np.ndarray:
    """Points to show, with a column for each input."""
    given: dict[str, Any] = getattr(functions, "arguments", {})
    if "centers" in given:
        centers = given["centers"].reshape(len(given["centers"]), -1)
        reach = 3 * given["width" if "width" in given else "scale"]
        points = [centers.min(axis=0) - reach, centers.max(axis=0) + reach]
    elif "knots" in given:
        points = [given["knots"][0], given["knots"][-1]]
    else:
        points = [0.0, given["period"]] if "period" in given else given.get("bounds") or []
    return np.array([np.broadcast_to(p, n_inputs) for p in points]).reshape(len(points), n_inputs)


def _functions(ax: Any, basis: Basis, panel: Sequence[Input]) -> np.ndarray:
    """The places of those that depend on the panel's inputs: a selection, if very many."""
    positions = {shown.position for shown in panel}
    terms = [term for term in split_linear(basis.terms) if positions.intersection(term.columns)]
    # Terms with a panel of their own are left to it.
    terms = [t for t in terms if positions == set(t.columns) or len(t.columns) > 2] or terms
    places = np.sort(np.concatenate([term.places.ravel() for term in terms]))
    if panel[0].levels is not None:  # Like the axis, they stop at the first levels.
        return places[:_MOST_FUNCTIONS]
    if len(places) <= _MOST_FUNCTIONS:
        return places
    add_note(ax, f"{_MOST_FUNCTIONS} of {len(places):,} functions")
    return np.sort(np.random.default_rng(0).choice(places, _MOST_FUNCTIONS, replace=False))


def _design(basis: Basis, columns: Inputs, values: Values, places: np.ndarray) -> np.ndarray:
    """Some columns of the design matrix, without ever holding all of them."""
    n_rows = len(next(iter(values.values())))
    step = rows_per_chunk(basis.n_functions)
    blocks = []
    for start in range(0, n_rows, step):
        piece = {position: column[start : start + step] for position, column in values.items()}
        blocks.append(basis(columns.table(piece))[:, places])
    return np.vstack(blocks)


def _curves(ax: Any, basis: Basis, columns: Inputs, panel: Sequence[Input]) -> None:
    along = panel[0]
    places = _functions(ax, basis, panel)
    grid = along.grid()
    design = _design(basis, columns, {along.position: grid}, places)
    alive = design.any(axis=0)  # The rest are of other levels, or vanish where others are held.
    if alive.any():
        if along.levels is None:
            lines = ax.plot(along.drawn(grid), design[:, alive])
        else:
            lines = ax.plot(grid, np.where(design, design, np.nan)[:, alive], "o")
            ax.set_ylim(bottom=min(0, 1.05 * design.min()), top=1.05 * design.max(initial=1))
        if len(lines) <= _MOST_NAMES:
            add_legend(ax, lines, np.array(basis.names, object)[places[alive]].tolist())
    label_axis(ax.xaxis, along, grid)
    ax.set_ylabel("φ")


def _outlines(ax: Any, basis: Basis, columns: Inputs, panel: Sequence[Input]) -> None:
    across, up = panel
    x, y = across.grid(_MAP_SIDE), up.grid(_MAP_SIDE)
    design = _design(basis, columns, mesh(panel, [x, y]), _functions(ax, basis, panel))
    for index, values in enumerate(design.T):
        low, high = values.min(), values.max()
        if low < high:
            ax.contour(
                across.drawn(x),
                up.drawn(y),
                values.reshape(len(y), len(x)),
                [(low + high) / 2],
                colors=f"C{index}",
                linewidths=1,
                linestyles="solid",
            )
    label_axis(ax.xaxis, across, x)
    label_axis(ax.yaxis, up, y)
