"""`Check.plot`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from fastbasis.model.reports.check import input_names
from fastbasis.model.reports.residuals import cell_means, cells_of, rank_shares
from fastbasis.plotting.canvas import PLAIN, add_note, axes_for, label_axis, one_or_many
from fastbasis.plotting.inputs import Input
from fastbasis.plotting.models import find_target

if TYPE_CHECKING:
    from fastbasis.model.reports.check import Check

_MOST_POINTS = 4000


def plot_check(check: Check, ax: Any = None, target: int | str = 0) -> Any:
    """Draw one target's standardised residuals in four panels, and give the Axes."""
    model, sample = check.model, check.residuals
    labels = model.target_labels
    place = find_target(target, labels)
    errors, schema = sample.standardised[:, place], model.basis.resolved_schema
    along = [(Input(-1, f"fitted {labels[place]}", "number", 0, 0, 0), sample.means[:, place])]
    inputs = [
        (Input(column, name, schema.kinds[column], *ends), values)
        for (column, ends), name, values in zip(
            model.input_ranges.items(), input_names(model), sample.inputs.T, strict=True
        )
    ]
    along += sorted(inputs, key=lambda own: -_unevenness(own[1], errors))[:1]
    axes = axes_for(len(along) + 2, ax)
    for own, (shown, values) in zip(axes, along, strict=False):
        _draw_against(own, shown, values, errors)
    _draw_quantiles(axes[-2], errors)
    _draw_correlations(axes[-1], sample.correlations[1:, place], sample.n_rows)
    return one_or_many(axes)


def _cells(values: np.ndarray) -> np.ndarray:
    return cells_of([rank_shares(values)], int(np.clip(len(values) ** 0.5 * 0.7, 2, 100)))


def _unevenness(values: np.ndarray, errors: np.ndarray) -> float:
    """How much the residuals' mean and size change along an input."""
    cells = _cells(values)
    return cell_means(cells, errors).var() + cell_means(cells, abs(errors)).var()


def _draw_against(ax: Any, shown: Input, values: np.ndarray, errors: np.ndarray) -> None:
    some = slice(None, None, 1 + len(values) // _MOST_POINTS)
    ax.plot(
        shown.drawn(values[some]), errors[some], ".", markersize=2, color="0.6", rasterized=True
    )
    ax.axhline(0, color="black", linewidth=0.8)
    cells = _cells(values)
    _, firsts = np.unique(cells, return_index=True)
    places, means = (cell_means(cells, own)[firsts] for own in (values, errors))
    ax.plot(shown.drawn(places), means, color="C3")
    add_note(ax, "red: local mean")
    label_axis(ax.xaxis, shown, values)
    ax.set_ylabel("standardised residual", **PLAIN)


def _draw_quantiles(ax: Any, errors: np.ndarray) -> None:
    """With every point in the tails, and fewer between them."""
    ranks = np.unique(np.geomspace(1, len(errors) / 2, _MOST_POINTS // 2).astype(np.intp)) - 1
    ranks = np.append(ranks, len(errors) - 1 - ranks)
    ax.plot(ndtri((ranks + 0.5) / len(errors)), np.sort(errors)[ranks], ".", markersize=3)
    low, middle, high = np.quantile(errors, [0.25, 0.5, 0.75])
    ax.axline((0, middle), slope=(high - low) / (2 * ndtri(0.75)), color="black", linewidth=0.8)
    ax.set_xlabel("normal quantile", **PLAIN)
    ax.set_ylabel("standardised residual", **PLAIN)


def _draw_correlations(ax: Any, correlations: np.ndarray, n_rows: int) -> None:
    ax.bar(np.arange(len(correlations)) + 1, correlations, width=0.5)
    ax.axhspan(-2 / n_rows**0.5, 2 / n_rows**0.5, color="0.85", zorder=0)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set_ylim(min(-0.2, 1.1 * correlations.min()), max(0.2, 1.1 * correlations.max()))
    ax.locator_params("x", integer=True, nbins=5)
    ax.set_xlabel("rows apart", **PLAIN)
    ax.set_ylabel("correlation", **PLAIN)
    add_note(ax, "grey: 95% range of chance")
