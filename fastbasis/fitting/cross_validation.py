"""`cross_validate`: every fold and every alpha from one pass over the data."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.basis import check_basis
from fastbasis.bases.families.radial import RadialFamily
from fastbasis.checks import count, is_count
from fastbasis.dataset import Dataset
from fastbasis.estimation import Solver, penalty_for
from fastbasis.fitting.preparing import prepare
from fastbasis.fitting.widths import Purpose, has_open_widths
from fastbasis.gram.groups import fold_of
from fastbasis.gram.state import State
from fastbasis.kernels.threads import limited_to
from fastbasis.model import Model
from fastbasis.noise import Normal, family_named
from fastbasis.progress import Progress
from fastbasis.solve.penalties import Penalty
from fastbasis.sources import Chunk, Labels, open_source

# Widths that saw the held-out rows flatter the error by about 2 / (rows for each width).
_ROWS_PER_WIDTH = 2000
_MOST_LEARNINGS = 10  # More folds than this share their widths.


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
    alphas: Sequence[Any] | None = None,
    folds: Any = 5,
    penalty: Any = None,
    intercept: bool = True,
    family: str = "gaussian",
    sample_weight: Any = None,
    missing: str = "raise",
    threads: int | None = None,
    progress: Progress = None,
) -> CrossValidation:
    """Compare strengths by held-out error. It equals refitting, with the basis resolved once.

    Radial widths are an exception: they are learned anew without the targets that are held out,
    unless the rows are so many that it makes no difference.

    Args:
        alphas: Anything that `fit` takes as `alpha`, such as `np.logspace(-6, 2, 9)`. For a
            lasso, None takes 100 strengths along its path.
        folds: A count, to deal the rows evenly by a fixed hash of their numbers; or a label for
            each row, or the name of their column, for splits by time or group.
        family: Only "gaussian" has held-out errors that follow from the sums of each fold.

    The other arguments are `fit`'s.
    """
    is_open = alphas is None and isinstance(penalty, str) and penalty == "lasso"
    alphas = list(alphas) if np.iterable(alphas) and not isinstance(alphas, str) else []
    if not (alphas or is_open):
        raise ValueError(
            "alphas must list one or more strengths, such as [0.01, 0.1, 1]. Only "
            'penalty="lasso" can find its own.'
        )
    if family_named(family) != Normal():
        raise ValueError(
            f'cross_validate works from one pass\'s sums of squares, and family="{family}" needs '
            f'passes for each fold and alpha. Use alpha="auto", or scikit-learn\'s GridSearchCV '
            f"on BasisRegressor(family=...) or BasisClassifier."
        )
    is_dealt = is_count(folds) or isinstance(folds, float | None)
    n_folds = count("folds", folds, least=2) if is_dealt else None
    groups = None if is_dealt else folds
    source = open_source(X, y, sample_weight, groups=groups, keep=check_basis(basis).named_columns)
    with limited_to(threads), Dataset.opened(source, missing, progress) as data:
        asked, basis = basis, prepare(basis, data, penalty).basis
        penalties = [penalty_for(basis, alpha, penalty) for alpha in alphas]
        dealt = data.grouped(State.empty(basis, source.targets), n_folds)
        states = [dealt.state(label) for label in dealt.numbers]
        if len(states) < 2:
            raise ValueError(
                f"Cross-validation needs usable rows in two or more folds, not {len(states)}."
            )
        whole = functools.reduce(State.merged, states)
        splits = _each_against_the_rest(states)
        if has_open_widths(asked) and whole.training.n_rows < _ROWS_PER_WIDTH * _n_widths(basis):
            splits = _with_unseen_targets(asked, data, penalty, n_folds, list(dealt.numbers))
        if is_open:
            alphas = Solver(whole, intercept=intercept).lasso.alphas().tolist()
            penalties = [penalty_for(basis, alpha, penalty) for alpha in alphas]
        squares, weight = np.zeros(len(alphas)), 0.0
        for held_out, rest in splits:
            own = rest.training.basis
            terms = penalties if own is basis else [penalty_for(own, a, penalty) for a in alphas]
            own_squares, own_weight = _errors(held_out, rest, terms, intercept)
            squares, weight = squares + own_squares, weight + own_weight
        best = int(np.argmin(squares))
        whole = whole.with_dropped(dealt.dropped.total() - whole.training.n_dropped)
        model = Model(whole.training, Solver(whole, intercept=intercept).solve(penalties[best]))
    listed = np.array(alphas, float if all(isinstance(a, Real) for a in alphas) else object)
    return CrossValidation(listed, squares / weight, listed.item(best), model)


def _n_widths(basis: Basis) -> int:
    return sum(own.n_inputs for own in basis.families() if isinstance(own, RadialFamily))


def _with_unseen_targets(
    basis: Basis, data: Dataset, penalty: Any, n_folds: int | None, labels: list[Hashable]
) -> Iterator[tuple[State, State]]:
    """Each fold and all the others, on a basis whose widths never saw that fold's targets."""
    labelled = data
    if n_folds:
        labelled = data.numbered()
        with_folds = functools.partial(_with_folds, n_folds)
        labelled = replace(labelled, source=labelled.source.mapped(with_folds))
    for first in range(min(len(labels), _MOST_LEARNINGS)):
        held_out = dict.fromkeys(labels[first::_MOST_LEARNINGS])
        resolved = prepare(basis, labelled, penalty, Purpose(held_out=held_out)).basis
        dealt = data.grouped(State.empty(resolved, data.source.targets), n_folds)
        rest = functools.reduce(State.merged, (dealt.state(n) for n in labels if n not in held_out))
        yield from _each_against_the_rest([dealt.state(label) for label in held_out], [rest])


def _with_folds(n_folds: int, chunk: Chunk) -> Chunk:
    codes = fold_of(chunk.positions(), n_folds)
    return chunk._replace(groups=Labels(codes, np.arange(codes.max() + 1)))


def _errors(
    held_out: State, rest: State, penalties: list[Penalty], intercept: bool
) -> tuple[np.ndarray, float]:
    """The held-out Σ w·error² for each penalty, averaged over the targets; and Σ w."""
    scaling = rest.training.scaling
    sums = held_out.rescaled(scaling).sums
    squares = []
    for working in _fits(Solver(rest, intercept=intercept), penalties):
        coef = working - np.eye(len(working), 1) * scaling.target_shift
        squares.append(sums.residual_squares(coef).mean())
    return np.array(squares), sums.weight


def _fits(solver: Solver, penalties: list[Penalty]) -> Iterator[np.ndarray]:
    """The working coefficients under each penalty. One path serves all of a lasso's numbers."""
    on_path = {
        index: own.strengths[0]
        for index, own in enumerate(penalties)
        if own.is_lasso and isinstance(own.strengths, np.ndarray) and own.strengths.size == 1
    }
    fits = iter(solver.lasso.at(np.array(list(on_path.values()))) if on_path else ())
    for index, penalty in enumerate(penalties):
        yield next(fits).working if index in on_path else solver.solve(penalty).working


def _each_against_the_rest(
    folds: list[State], rest: Sequence[State] = ()
) -> Iterator[tuple[State, State]]:
    """Each fold, and all the others merged. Halving keeps the merges to F·log F."""
    if len(folds) == 1:
        yield folds[0], rest[0]
        return
    first, second = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for own, others in ((first, second), (second, first)):
        yield from _each_against_the_rest(own, [functools.reduce(State.merged, [*rest, *others])])
