"""`Model.plot` and `GroupedModel.plot`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbasis.checks import flag
from fastbasis.plotting.canvas import MOST_PANELS, PLAIN, add_note, axes_for, one_or_many, shortened
from fastbasis.plotting.inputs import Inputs
from fastbasis.plotting.panels import draw
from fastbasis.plotting.sampling import Sample, sample
from fastbasis.plotting.slices import Slice, Slope
from fastbasis.sources import open_source

if TYPE_CHECKING:
    from fastbasis.model import Model
    from fastbasis.model.grouped import GroupedModel


def plot_model(
    model: Model | GroupedModel,
    X: Any = None,
    y: Any = None,
    *,
    offset: Any = None,
    by: Any = None,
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
        by: The points' groups, if they are not in the column of training.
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
    if by is not None and not isinstance(model, Mapping):
        raise ValueError("by= is for the models of fit(..., by=), and this one has no groups.")
    models = model if isinstance(model, Mapping) else {None: model}
    first, std = next(iter(models.values())), flag("std", std)
    level = None if first._estimates.is_lasso else level
    if level is not None:
        first._t_quantile(level)  # A bad level is refused before a figure is made.
    panels = Inputs(first.basis, first.input_ranges).panels(inputs)
    names = first.target_labels
    targets = [*range(len(names))] if target is None else [find_target(target, names)]
    n_each = len(targets) * len(panels)
    n_groups = -(-max(MOST_PANELS, np.size(ax)) // n_each)  # As many as there is room for.
    data = None if X is None else _sample(model, X, y, offset, by, n_groups, max_points)
    axes = axes_for(len(models) * n_each, ax, per_row=len(panels))
    if data and data.targets.size and not data.is_whole:
        add_note(axes[0], f"points sampled from {data.n_rows:,} rows")
    for place, (label, own) in enumerate(itertools.islice(models.items(), n_groups)):
        rows, own_axes = data and data.of_group(place), axes[place * n_each : (place + 1) * n_each]
        drawn = list(zip(own_axes, _slices(own, rows, inputs, targets), strict=False))
        for own_ax, piece in drawn:
            draw(own_ax, piece, level, legend=piece.is_whole and len(axes) == 1, std=std)
            if isinstance(model, Mapping):
                title = " = ".join(shortened([model.by or "group", str(label)]))
                own_ax.set_title(title, loc="left", fontsize="medium", **PLAIN)
        _match_scales([own_ax for own_ax, s in drawn if s.interacts and len(s.panel) == 1])
    return one_or_many(axes)


def _match_scales(axes: list[Any]) -> None:
    """Put the cuts through one fit on one scale, so that an input that hardly matters looks so."""
    for title in {ax.get_ylabel() for ax in axes}:
        alike = [ax for ax in axes if ax.get_ylabel() == title]
        limits = np.array([ax.get_ylim() for ax in alike])
        for ax in alike:
            ax.set_ylim(limits.min(), limits.max())


def _slices(model: Model, data: Sample | None, inputs: Any, targets: list[int]) -> Iterator[Slice]:
    columns = Inputs(model.basis, {**model.input_ranges, **(data.ranges() if data else {})})
    for target, panel in itertools.product(targets, columns.panels(inputs)):
        if panel.slope_by is None:
            yield Slice(model, columns, panel, target, data)
        else:
            yield Slope(model, columns, panel, target)


def _sample(
    model: Model | GroupedModel, X: Any, y: Any, offset: Any, by: Any, n_groups: int, size: int
) -> Sample:
    """Of a model with groups, it holds rows of the first `n_groups` only."""
    labels, groups = None, None
    if isinstance(model, Mapping):
        labels, groups = model._labels_from(by), model._levels[:n_groups]
        model = next(iter(model.values()))
    source = open_source(
        X,
        y,
        offset=model._offset(offset),
        groups=labels,
        groups_title="by",
        targets=y is not None,
        keep=model.basis.named_columns,
    )
    order = None if y is None else model._training.targets.places_in(source.targets)
    data = sample(model.basis, source, size, groups)
    if y is not None:
        model._noise.require_offsets(data.offsets)
    return data if order is None else data._replace(targets=data.targets[:, order])


def find_target(target: Any, names: list[str]) -> int:
    if isinstance(target, Integral) and target in range(len(names)):
        return int(target)
    if isinstance(target, str) and target in names:
        return names.index(target)
    raise ValueError(f"target must be one of {names} or its position, not {target!r}.")
