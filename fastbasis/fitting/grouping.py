"""`fit(..., by=)`: a model for each label, from one pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.dataset import Dataset
from fastbasis.estimation import Solver, no_rows
from fastbasis.fitting.settings import Settings
from fastbasis.fitting.solvers.direct import solved_directly
from fastbasis.gram.groups import Groups
from fastbasis.gram.stack import Stack
from fastbasis.gram.state import State
from fastbasis.kernels.threads import in_parallel, workers_for
from fastbasis.model import Model
from fastbasis.model.grouped import GroupedModel, Grouping
from fastbasis.model.other_noise import with_offset
from fastbasis.noise.record import Noise
from fastbasis.solve.penalties import Penalty
from fastbasis.solve.stacked import Stacked, StackedSolver
from fastbasis.sources import natural_labels
from fastbasis.sources.paths import format_of

_FEWEST_STACKED = 8
_CYCLES_PER_VALUE = 500.0  # The cost of solving a group, for each entry of its factor.
_VALUES_PER_PART = 200_000


def fit_groups(
    basis: Basis, data: Dataset, by: Any, settings: Settings, noise: Noise
) -> GroupedModel:
    penalty, intercept = settings.penalty_on(basis), settings.intercept
    groups = data.grouped(State.empty(basis, data.source.targets))
    grouping, keys = grouping_of(groups, by)
    together = _solved_together(groups, penalty, intercept)
    alone = {key: _solved(groups, key, penalty, intercept) for key in keys if key not in together}
    return GroupedModel(
        grouping,
        lambda place: with_offset(alone.get(keys[place]) or together[keys[place]](), noise),
    )


def grouping_of(groups: Groups, by: Any) -> tuple[Grouping, list[Hashable]]:
    """The grouping, and its labels as they were read, in the same order."""
    if not groups.numbers:
        raise no_rows(groups.dropped.total())
    labels, keys = _sorted_labels(groups)
    is_column = isinstance(by, str) and not format_of(by)
    return Grouping(labels, groups.kind, by if is_column else None, groups.dropped.total()), keys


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


def _solved_together(
    groups: Groups, penalty: Penalty, intercept: bool
) -> dict[Hashable, Callable[[], Model]]:
    """For each group that the stacked solver takes, a function that wraps its result in a model."""
    stack, labels = groups.stack, list(groups.numbers)
    if len(stack.groups) < _FEWEST_STACKED:
        return {}
    largest = labels[stack.groups[stack.n_rows.argmax()]]
    like = _solved(groups, largest, penalty, intercept)._estimates
    if not (like.solution and like.spans_constant and StackedSolver.suits(like.solution, penalty)):
        return {}
    solved = _in_parts(StackedSolver(like.solution, penalty), stack)

    def model_of(label: Hashable, place: int) -> Model:
        _, working, user, rss, strengths = (part[place, ..., None].copy() for part in solved)
        is_chosen, state = isinstance(penalty.strengths, str), groups.state(label)
        own = penalty._replace(strengths=strengths[:, None]) if is_chosen else penalty
        solver = Solver(state, intercept=intercept)
        return Model(state.training, solver.adopting(like, own, working, user, rss))

    return {
        labels[number]: functools.partial(model_of, labels[number], place)
        for place, number in enumerate(stack.groups.tolist())
        if solved.is_solved[place]
    }


def _in_parts(solver: StackedSolver, stack: Stack) -> Stacked:
    """The stack is solved a part at a time on each thread, so that temporary arrays stay small."""
    n_groups, side, _ = stack.factors.shape
    n_workers = workers_for(_CYCLES_PER_VALUE * stack.factors.size)
    step = min(-(-n_groups // n_workers), 1 + _VALUES_PER_PART // side**2)
    parts: dict[int, Stacked] = {}

    def work(worker: int, starts: range) -> None:
        for start in starts[worker : worker + 1]:
            some = stack.only(slice(start, start + step))
            with np.errstate(all="ignore"):
                parts[start] = solver.solve(some.factors, some.n_rows)

    with linalg.blas_threads(side, 1):
        for first in range(0, n_groups, step * n_workers):
            in_parallel(functools.partial(work, starts=range(first, n_groups, step)), n_workers)
    in_order = (parts[start] for start in sorted(parts))
    return Stacked(*map(np.concatenate, zip(*in_order, strict=True)))


def _solved(groups: Groups, label: Hashable, penalty: Penalty, intercept: bool) -> Model:
    state = groups.state(label)
    with naming_group(label):
        return solved_directly(state, penalty, intercept)


@contextmanager
def naming_group(label: Hashable) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.add_note(f"This was in the group {label!r}.")
        raise
