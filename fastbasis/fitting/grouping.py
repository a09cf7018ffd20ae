"""`fit(..., by=)`: a model for each label, from one pass."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from fastbasis.dataset import Dataset
from fastbasis.estimation import Solver, no_rows
from fastbasis.gram.groups import Groups
from fastbasis.gram.state import State
from fastbasis.model import Model
from fastbasis.model.grouped import GroupedModel, Grouping
from fastbasis.solve.penalties import Penalty
from fastbasis.sources import natural_labels
from fastbasis.sources.paths import format_of


def fit_groups(
    empty: State, data: Dataset, by: Any, penalty: Penalty, intercept: bool
) -> GroupedModel:
    groups = data.grouped(empty)
    if not groups.numbers:
        raise no_rows(groups.dropped.total())
    labels, keys = _sorted_labels(groups)
    is_column = isinstance(by, str) and not format_of(by)
    grouping = Grouping(labels, groups.kind, by if is_column else None, groups.dropped.total())
    models = [_solved(groups, key, penalty, intercept) for key in keys]
    return GroupedModel(grouping, models.__getitem__)


def _sorted_labels(groups: Groups) -> tuple[list[Any], list[Hashable]]:
    """The labels as a table would hold them, and as they were read."""
    keys: list[Any] = list(groups.numbers)
    labels = keys
    if len({isinstance(key, str) for key in keys}) > 1:
        raise ValueError("The labels of by= are text in some rows and not in others. Use one type.")
    if groups.kind == "number" and isinstance(keys[0], str):  # A CSV file gives numbers as text.
        labels = natural_labels(np.array(keys, object)).tolist()
    order = sorted(range(len(keys)), key=labels.__getitem__)
    return [labels[place] for place in order], [keys[place] for place in order]


def _solved(groups: Groups, label: Hashable, penalty: Penalty, intercept: bool) -> Model:
    state = groups.state(label)
    try:
        return Model(state.training, Solver(state, intercept=intercept).solve(penalty))
    except ValueError as error:
        error.add_note(f"This was in the group {label!r}.")
        raise
