"""`Model.plot`."""

from __future__ import annotations

import itertools
from numbers import Integral
from typing import TYPE_CHECKING, Any

from fastbasis.checks import flag
from fastbasis.plotting.canvas import add_note, axes_for, one_or_many
from fastbasis.plotting.inputs import Inputs
from fastbasis.plotting.panels import draw
from fastbasis.plotting.sampling import Sample, sample
from fastbasis.plotting.slices import Slice
from fastbasis.sources import Targets, open_source

if TYPE_CHECKING:
    from fastbasis.model import Model


def plot_model(
    model: Model,
    X: Any = None,
    y: Any = None,
    *,
    offset: Any = None,
    ax: Any = None,
    inputs: Any = None,
    target: int | str | None = None,
    level: float | None = 0.95,
    std: bool = False,
    max_points: int = 3000,
) -> Any:
    """Draw a curve for one input, a map for two, or a panel for each term of an additive model.

    Args:
        X: Any data that `fit` takes. It sets the range to draw, which is else that of training.
        y: Its targets, or their names, to draw the points too.
        offset: Those of the points, which are drawn as if each offset had been 0.
        ax: An Axes for each panel, or one to share among them. None makes a figure.
        inputs: The panel to draw, as a column or a tuple of two; or a list of such panels.
        target: The name or position of the target to draw. None draws each.
        level: Of the bands. None leaves them out, as a lasso does.
        std: Make each map show the standard deviation of the mean, in place of the mean.
        max_points: Of more rows than this, a random sample is drawn.

    Returns:
        The Axes, or an array of them if there are several.
    """
    if not isinstance(max_points, Integral) or max_points < 1:
        raise ValueError(f"max_points must be an integer of 1 or more, not {max_points!r}.")
    if X is None and y is not None:
        raise ValueError("y was given without X. Pass both to draw the data.")
    data = None if X is None else _sample(model, X, y, offset, max_points)
    level = None if model._estimates.is_lasso else level
    columns = Inputs(model.basis, {**model.input_ranges, **(data.ranges() if data else {})})
    panels = columns.panels(inputs)
    names = model.target_labels
    targets = range(len(names)) if target is None else [_find_target(target, names)]
    axes = axes_for(len(targets) * len(panels), ax, per_row=len(panels))
    for own, (k, panel) in zip(axes, itertools.product(targets, panels), strict=False):
        piece = Slice(model, columns, panel, k, data)
        title = names[k] if piece.is_whole else f"effect on {_linked(model, names[k])}"
        draw(
            own, piece, title, level, legend=piece.is_whole and own is axes[0], std=flag("std", std)
        )
    if data and data.targets.size and not data.is_whole:
        add_note(axes[0], f"points sampled from {data.n_rows:,} rows")
    return one_or_many(axes)


def _linked(model: Model, name: str) -> str:
    link = model._link.link_name
    return name if link == "identity" else f"{link}({name})"


def _sample(model: Model, X: Any, y: Any, offset: Any, size: int) -> Sample:
    offset, keep = model._offset(offset), model.basis.named_columns
    source = open_source(X, y, offset=offset, targets=y is not None, keep=keep)
    n_targets = len(model.target_labels)
    expected = Targets(n_targets, model.target_names, n_targets == 1)
    order = None if y is None else expected.places_in(source.targets)
    data = sample(model.basis, source, size)
    if y is not None:
        model._noise.require_offsets(data.offsets)
    return data if order is None else data._replace(targets=data.targets[:, order])


def _find_target(target: Any, names: list[str]) -> int:
    if isinstance(target, Integral) and target in range(len(names)):
        return int(target)
    if isinstance(target, str) and target in names:
        return names.index(target)
    raise ValueError(f"target must be one of {names} or its position, not {target!r}.")
