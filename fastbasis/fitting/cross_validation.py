"""`cross_validate`. Under Gaussian noise, one pass over the data serves every fold and alpha."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.basis import check_basis
from fastbasis.bases.families.radial import RadialFamily
from fastbasis.checks import count, is_count
from fastbasis.dataset import Dataset
from fastbasis.estimation import Solver, penalty_for
from fastbasis.fitting.noisy import (
    asked_noise,
    fit_noisy,
    less_offsets,
    needs_passes,
    prepare_noisy,
)
from fastbasis.fitting.noisy.held_out import lasso_alphas, mean_deviances
from fastbasis.fitting.preparing import prepare
from fastbasis.fitting.settings import Settings
from fastbasis.fitting.solvers.direct import solved_directly
from fastbasis.fitting.widths import ONE_FIT, Purpose, has_open_widths
from fastbasis.gram.groups import Groups, fold_labels
from fastbasis.gram.state import State
from fastbasis.kernels.threads import limited_to
from fastbasis.model import Model
from fastbasis.model.other_noise import with_offset
from fastbasis.noise.record import Noise
from fastbasis.progress import Progress
from fastbasis.solve.penalties import Penalty, check_alpha
from fastbasis.sources import Chunk, open_source

# Widths that saw the held-out rows flatter the error by about 2 / (rows for each width).
_ROWS_PER_WIDTH = 2000
_MOST_LEARNINGS = 10  # More folds than this share their widths.


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The held-out error of each alpha, and the model of all the rows at the best."""

    alphas: np.ndarray
    mse: np.ndarray
    """Σ w·error² / Σ w over all held-out rows, averaged over the targets.

    Under a family, each row's deviance stands for its w·error².
    """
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
    offset: Any = None,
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
        family: Any but "gaussian" takes a fit for each fold and alpha, and so many passes. Its
            lasso takes 25 strengths.

    The other arguments are `fit`'s.
    """
    is_open = alphas is None and isinstance(penalty, str) and penalty == "lasso"
    alphas = list(alphas) if np.iterable(alphas) and not isinstance(alphas, str) else []
    if not (alphas or is_open):
        raise ValueError(
            "alphas must list one or more strengths, such as [0.01, 0.1, 1]. Only "
            'penalty="lasso" can find its own.'
        )
    for alpha in alphas:
        check_alpha(alpha, penalty)
    noise, keep = asked_noise(family, offset), check_basis(basis).named_columns
    is_dealt = is_count(folds) or isinstance(folds, float | None)
    n_folds = count("folds", folds, least=2) if is_dealt else None
    groups = None if is_dealt else folds
    source = open_source(X, y, sample_weight, offset=offset, groups=groups, keep=keep)
    with limited_to(threads), Dataset.opened(source, missing, progress) as data:
        settings = Settings(penalty=penalty, intercept=intercept)
        folded = _Folded(basis, less_offsets(data, noise), settings, noise, n_folds)
        compare = folded.by_refitting if needs_passes(noise) else folded.from_sums
        alphas, errors, model = compare(alphas)
    listed = np.array(alphas, float if all(isinstance(a, Real) for a in alphas) else object)
    return CrossValidation(listed, errors, listed.item(np.argmin(errors)), model)


class _Folded:
    """Rows in folds. Each way to compare gives the alphas, their errors and the best model."""

    def __init__(
        self, asked: Basis, data: Dataset, settings: Settings, noise: Noise, n_folds: int | None
    ) -> None:
        self._asked, self._data, self._n_folds = asked, data, n_folds
        self._settings, self._noise = settings, noise
        self._basis = self._resolved(data, ONE_FIT)

    def _resolved(self, data: Dataset, purpose: Purpose) -> Basis:
        if needs_passes(self._noise):
            return prepare_noisy(self._asked, data, self._settings, self._noise, purpose)[0]
        return prepare(self._asked, data, self._settings, purpose=purpose).basis

    def _sums(self, basis: Basis) -> Groups:
        dealt = self._data.grouped(State.empty(basis, self._data.source.targets), self._n_folds)
        if (n_folds := len(dealt.numbers)) < 2:
            raise ValueError(
                f"Cross-validation needs usable rows in two or more folds, not {n_folds}."
            )
        return dealt

    @functools.cached_property
    def _labelled(self) -> Dataset:
        """The rows, with their folds as their groups."""
        if not self._n_folds:
            return self._data
        data = self._data.numbered()
        with_folds = functools.partial(_with_folds, self._n_folds)
        return data.mapped(with_folds)

    def _bases(self, dealt: Groups) -> Iterator[tuple[list[Hashable], Basis]]:
        """Some folds at a time, with a basis. Where it matters, its widths never saw them."""
        labels = list(dealt.numbers)
        if not has_open_widths(self._asked) or (
            sum(dealt.state(label).training.n_rows for label in labels)
            >= _ROWS_PER_WIDTH * _n_widths(self._basis)
        ):
            yield labels, self._basis
            return
        for first in range(min(len(labels), _MOST_LEARNINGS)):
            held_out = labels[first::_MOST_LEARNINGS]
            yield held_out, self._resolved(self._labelled, Purpose(held_out=set(held_out)))

    def _penalties(self, basis: Basis, alphas: list[Any]) -> list[Penalty]:
        return [penalty_for(basis, alpha, self._settings.penalty) for alpha in alphas]

    def from_sums(self, alphas: list[Any]) -> tuple[list[Any], np.ndarray, Model]:
        basis, intercept = self._basis, self._settings.intercept
        penalties, dealt = self._penalties(basis, alphas), self._sums(basis)
        states = {label: dealt.state(label) for label in dealt.numbers}
        whole = functools.reduce(State.merged, states.values())
        if not alphas:
            alphas = Solver(whole, intercept=intercept).lasso.alphas().tolist()
            penalties = self._penalties(basis, alphas)
        squares, weight = np.zeros(len(alphas)), 0.0
        for labels, own in self._bases(dealt):
            terms, others = penalties, dict(states)
            if own is not basis:
                terms, sums = self._penalties(own, alphas), self._sums(own)
                others = {label: sums.state(label) for label in states}
            inside = [others.pop(label) for label in labels]
            outside = [functools.reduce(State.merged, others.values())] if others else []
            for held_out, rest in _each_against_the_rest(inside, outside):
                own_squares, own_weight = _errors(held_out, rest, terms, intercept)
                squares, weight = squares + own_squares, weight + own_weight
        errors = squares / weight
        whole = whole.with_dropped(dealt.dropped.total() - whole.training.n_dropped)
        model = solved_directly(whole, penalties[np.argmin(errors)], intercept)
        return alphas, errors, with_offset(model, self._noise)

    def by_refitting(self, alphas: list[Any]) -> tuple[list[Any], np.ndarray, Model]:
        data, noise, basis, settings = self._data, self._noise, self._basis, self._settings
        bases = self._bases(self._sums(basis))
        folds = [(label, own) for labels, own in bases for label in labels]
        alphas = alphas or lasso_alphas(data, noise, basis, settings.intercept)
        candidates = [settings._replace(alpha=alpha) for alpha in alphas]
        errors = mean_deviances(self._labelled, noise, basis, folds, candidates)
        return alphas, errors, fit_noisy(basis, data, candidates[np.argmin(errors)], noise)


def _n_widths(basis: Basis) -> int:
    return sum(own.n_inputs for own in basis.families() if isinstance(own, RadialFamily))


def _with_folds(n_folds: int, chunk: Chunk) -> Chunk:
    return chunk._replace(groups=fold_labels(chunk, n_folds))


def _errors(
    held_out: State, rest: State, penalties: list[Penalty], intercept: bool
) -> tuple[np.ndarray, float]:
    """The held-out Σ w·error² for each penalty, averaged over the targets; and Σ w."""
    scaling = rest.training.scaling
    sums = held_out.rescaled(scaling).sums
    squares = []
    for working in _fits(Solver(rest, intercept=intercept), penalties):
        squares.append(sums.residual_squares(scaling.shifted(working)).mean())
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
