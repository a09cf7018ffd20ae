"""`cross_validate`: every fold and every alpha from one pass over the data."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.bases.arguments import count, is_count
from fastbasis.bases.basis import check_basis
from fastbasis.estimation import Solver, penalty_for
from fastbasis.gram.groups import Folds
from fastbasis.gram.tally import Tally
from fastbasis.kernels.threads import limited_to
from fastbasis.model import Model
from fastbasis.progress import Progress, reporting
from fastbasis.solve.penalties import Penalty
from fastbasis.sources import check_missing, open_source


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The held-out error of each alpha, and the model of all the rows at the best."""

    alphas: np.ndarray
    mse: np.ndarray
    """Σ w·error² / Σ w over all held-out rows, averaged over the targets."""
    best_alpha: Any
    model: Model

    def plot(self, ax: Any = None) -> Any:
        """Draw the error against alpha."""
        from fastbasis.plotting import plot_cross_validation

        return plot_cross_validation(self, ax=ax)


def cross_validate(
    basis: Basis,
    X: Any,
    y: Any = None,
    *,
    alphas: Sequence[Any],
    folds: Any = 5,
    penalty: Any = None,
    intercept: bool = True,
    sample_weight: Any = None,
    missing: str = "raise",
    threads: int | None = None,
    progress: Progress = None,
) -> CrossValidation:
    """Compare strengths by held-out error. It equals refitting, with the basis resolved once.

    Args:
        alphas: Anything that `fit` takes as `alpha`, such as `np.logspace(-6, 2, 9)`.
        folds: A count, so that row n is in fold `n % folds`; or a label for each row, or the name
            of their column, for splits by time or group.

    The other arguments are `fit`'s.
    """
    if isinstance(alphas, str) or not np.iterable(alphas) or not len(alphas := list(alphas)):
        raise ValueError("alphas must list one or more strengths, such as [0.01, 0.1, 1].")
    is_dealt = is_count(folds) or isinstance(folds, float | None)
    n_folds = count("folds", folds, least=2) if is_dealt else None
    basis, policy = check_basis(basis), check_missing(missing)
    groups = None if is_dealt else folds
    source = open_source(X, y, sample_weight, groups=groups, keep=basis.named_columns)
    with limited_to(threads):
        if source.rereadable:
            basis = basis.resolved_on(source, policy)
        empty = Tally.empty(basis.completed_for(source), source.targets)
        penalties = [penalty_for(empty.basis, alpha, penalty) for alpha in alphas]
        with reporting(progress, source.n_rows) as advance:
            dealer = Folds(empty, n_folds, advance)
            tallies = dealer.read(source, policy)
        if len(tallies) < 2:
            raise ValueError(
                f"Cross-validation needs usable rows in two or more folds, not {len(tallies)}."
            )
        squares, weight = np.zeros(len(alphas)), 0.0
        for held_out, training in _each_against_the_rest(tallies):
            own_squares, own_weight = _errors(held_out, training, penalties, intercept)
            squares, weight = squares + own_squares, weight + own_weight
        best = int(np.argmin(squares))
        whole = held_out.merged(training).with_dropped(dealer.n_dropped)
        model = Model(whole, Solver(whole, intercept=intercept).solve(penalties[best]))
    listed = np.array(alphas, float if all(isinstance(a, Real) for a in alphas) else object)
    return CrossValidation(listed, squares / weight, listed.item(best), model)


def _errors(
    held_out: Tally, training: Tally, penalties: list[Penalty], intercept: bool
) -> tuple[np.ndarray, float]:
    """The held-out Σ w·error² for each penalty, averaged over the targets; and Σ w."""
    scaling, spread = training.accumulation.scaling, training.accumulation.spread
    assert scaling is not None and spread is not None
    factor = held_out.accumulation.with_scaling(scaling, spread).factor
    assert factor is not None
    functions, targets = np.hsplit(factor.root(), [training.form.size])
    estimator, squares = Solver(training, intercept=intercept), []
    for penalty in penalties:
        coef = estimator.solve(penalty).working.copy()
        coef[0] -= scaling.target_shift
        squares.append(np.square(linalg.product(functions, coef) - targets).sum(axis=0).mean())
    return np.array(squares), functions[:, 0] @ functions[:, 0]


def _each_against_the_rest(
    folds: list[Tally], rest: Sequence[Tally] = ()
) -> Iterator[tuple[Tally, Tally]]:
    """Each fold, and all the others merged. Halving keeps the merges to F·log F."""
    if len(folds) == 1:
        yield folds[0], rest[0]
        return
    first, second = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for own, others in ((first, second), (second, first)):
        yield from _each_against_the_rest(own, [functools.reduce(Tally.merged, [*rest, *others])])
