"""Each term's p-value, from what a model keeps: its posterior and its strengths."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg

from fastbasis import linalg
from fastbasis.bases import Spline
from fastbasis.bases.terms import Term, split_linear
from fastbasis.design.centring import is_flexible, overlaps
from fastbasis.design.roughness import flexible_terms
from fastbasis.estimation import coordinates_of
from fastbasis.kernels.threads import thread_limit
from fastbasis.solve.inference.posterior import Posterior
from fastbasis.solve.inference.significance import Directions, TermPenalty, directions_of, p_value
from fastbasis.solve.penalties import Flexible

if TYPE_CHECKING:
    from fastbasis.model.fitted import Fitted

_MOST_FUNCTIONS = 1000  # Of one term. Its test takes time as their cube.
_MOST_SOLVED_VALUES = 5e7  # A sparse posterior takes a solve for each function that is tested.
_MOST_OVERLAPPING = 5000


class TermTests:
    """Tests the terms of a model, one target at a time."""

    def __init__(self, model: Fitted) -> None:
        self._model, self._posterior = model, model._estimates.posterior
        labels = [term.label for term in model.terms]
        self._terms = dict(zip(labels, split_linear(model.basis.terms), strict=True))
        is_penalised = model._estimates.is_penalised
        self._is_ridge = is_penalised and not model._estimates.is_smooth  # If not, it is refused.
        self._flexible = flexible_terms(model.basis) if is_penalised and not self._is_ridge else {}
        self.p_values = functools.cache(self._p_values)

    def reason(self, label: str) -> str:
        """Why a term's p-value is NaN."""
        if label in self._refusals:
            return self._refusals[label]
        if not self._model._sigmas[0] > 0:
            return "the fit is exact, which leaves no noise to judge by"
        if self._model._noise.sandwich_ratios and not isinstance(self._posterior, Posterior):
            return (
                "the sandwich errors leave out its levels, or other terms can do all that it does"
            )
        few = "there are too few clusters" if self._model._noise.n_clusters else "rounding hides it"
        return f"other terms can do all that it does, or {few}"

    @functools.cached_property
    def _refusals(self) -> dict[str, str]:
        if self._is_ridge and not self._has_dof_of_ridge():
            return dict.fromkeys(self._terms, "only ridge and the terms' own penalties have a test")
        is_sparse, terms = not isinstance(self._posterior, Posterior), self._model.basis.terms
        room = _MOST_SOLVED_VALUES / self._model.basis.n_functions if is_sparse else np.inf
        refusals, large = {}, []
        for label, term in sorted(self._terms.items(), key=lambda item: item[1].places.size):
            room -= term.places.size
            if term.places.size > _MOST_FUNCTIONS or room < 0:
                refusals[label] = "it has too many functions to test"
                large.append(term)
            elif any(
                isinstance(own.functions, Spline) and own.functions.shape for own in term.factors
            ):
                refusals[label] = "the test does not allow for a shape"
        found = (overlap.places for term in large for overlap in overlaps(term, terms))
        shared = {places.flat[0] for places in found if places is not None}
        for label in self._flexible.keys() - refusals.keys():
            if self._terms[label].places.flat[0] in shared:
                refusals[label] = "it overlaps a product that has too many functions"
        return refusals

    def _has_dof_of_ridge(self) -> bool:
        """A model does not say whether its one strength is ridge's, but its dof shows that."""
        model = self._model
        if model._estimates.is_lasso or isinstance(model.alpha, Mapping):
            return False
        if model._noise.sandwich_ratios and isinstance(self._posterior, Posterior):
            root = self._root(np.arange(model.basis.n_functions) + 1, 0)
            deviations = linalg.column_norms(root.T)
        else:
            deviations = self._posterior.deviations()[1:, 0]
        free = model.basis.n_functions + model.has_intercept
        taken = np.ravel(model.alpha)[0] * (deviations @ deviations)
        return abs(free - taken - np.ravel(model.dof)[0]) < 1e-5 * free

    def _root(self, places: np.ndarray, target: int) -> np.ndarray:
        """A root of the covariance of some of θ at unit noise, as if there were no sandwich."""
        if isinstance(self._posterior, Posterior):
            return self._for_target(self._posterior.user_root[places], target)
        return self._posterior.root_of(places, target)

    def _for_target(self, root: np.ndarray, target: int) -> np.ndarray:
        if (variances := self._model._estimates.roots.variances) is not None:
            is_used = variances[:, target] > 0
            return root[:, is_used] * np.sqrt(variances[is_used, target])
        return root / np.sqrt(self._model._noise.sandwich_ratios or 1.0)

    def _p_values(self, target: int) -> dict[str, float]:
        model, noise = self._model, self._model._noise
        sigma, spare_rows = (
            np.broadcast_to(own, model._estimates.rss.shape)[target]
            for own in (model._sigmas, model._spare_rows)
        )
        p_values = dict.fromkeys(self._terms, np.nan)
        terms = {k: t for k, t in self._terms.items() if k not in self._refusals and t.places.size}
        if not (terms and sigma > 0):
            return p_values
        places = np.sort(np.concatenate([term.places.ravel() for term in terms.values()]))
        sandwich = np.array(noise.sandwich_ratios), noise.sandwich_prior
        with linalg.blas_threads(min(len(places), _MOST_FUNCTIONS), thread_limit()):
            coef = model._estimates.user[places + 1, target] / sigma
            table = np.column_stack([self._root(places + 1, target), coef])
            null = self._null[places + 1]
            for part in (table, null):
                self._uncentre(part, places, [terms[k] for k in self._flexible if k in terms])
            for label, term in terms.items():
                rows = places.searchsorted(term.places.ravel())
                if np.isfinite(own := table[rows]).all():
                    directions = self._directions(term, own, null[rows], target, sigma)
                    moves = linalg.product(own[:, :-1], directions.mixes)
                    penalty = self._penalty(label, moves, target)
                    p_values[label] = p_value(directions, penalty, spare_rows, *sandwich)
        return p_values

    def _uncentre(self, table: np.ndarray, places: np.ndarray, flexible: list[Term]) -> None:
        """Give flexible terms their coefficients as the penalty saw them, with even means of 0."""
        firsts = {term.places.flat[0] for term in flexible}
        for term in sorted(flexible, key=lambda term: -len(term.factors)):
            rows = places.searchsorted(term.places)
            for axes, receiver in overlaps(term, self._model.basis.terms):
                if len(axes) == rows.ndim and not self._model.has_intercept:
                    continue
                means = table[rows].mean(axis=axes, keepdims=True)
                table[rows] -= means
                if receiver is not None and receiver.flat[0] in firsts:
                    table[places.searchsorted(receiver)] += means.squeeze(axes)

    def _directions(
        self, term: Term, own: np.ndarray, null: np.ndarray, target: int, sigma: float
    ) -> Directions:
        """`own` has the term's rows of the root, and its coefficients as the last column."""
        estimates, places = self._model._estimates, term.places.ravel() + 1
        directions = directions_of(own[:, :-1], own[:, -1], null)
        is_plain = not (is_flexible(term) or self._is_ridge or null.any())
        is_dense = isinstance(self._posterior, Posterior)
        if len(directions.estimates) == len(own) or not (is_plain and is_dense):
            return directions
        # Powers of inputs far from 0 are too alike. The variables behind them are not.
        to_working, to_user, _, _ = coordinates_of(self._model._training, estimates.has_intercept)
        if len(behind := np.flatnonzero(abs(to_user[places]).sum(axis=0))) > len(own):
            return directions
        root = self._for_target(estimates.roots.working_root, target)
        working = np.column_stack([root, estimates.working[:, target] / sigma])
        own = working[behind] if to_working is None else to_working[:, behind].T @ working
        return directions_of(own[:, :-1], own[:, -1], null)

    @functools.cached_property
    def _null(self) -> np.ndarray:
        """The directions of θ that change no fitted value, but for those that centring settles."""
        model, null, form = self._model, self._posterior.user_null, self._model._training.form
        if self._is_ridge or form.size > _MOST_OVERLAPPING or not form.redundancy.size:
            return null
        to_working, to_user, _, _ = coordinates_of(model._training, True)
        variables = form.redundancy if to_working is None else to_working.T @ form.redundancy
        beyond = form.redundancy - (variables if to_working is None else to_working @ variables)
        user = to_user @ variables
        still = [own.places.ravel() + 1 for own in self._flexible.values()]
        still.append(np.arange(1 - model.has_intercept))
        must_vanish = np.vstack([beyond, user[np.concatenate(still)]])
        _, singular, mixes = scipy.linalg.svd(linalg.triangular(must_vanish))
        harmless = user @ mixes[singular < 1e-9].T
        harmless[abs(harmless) < 1e-9 * abs(user).sum(axis=1, keepdims=True)] = 0.0
        return np.hstack([null, harmless])

    def _penalty(self, label: str, moves: np.ndarray, target: int) -> TermPenalty:
        """A term's penalty for some moves of its coefficients."""
        alpha, flexible = self._model._estimates.alpha, self._flexible.get(label)
        parts = _penalty_rows(flexible, moves) if flexible else [("", moves)] * self._is_ridge
        total, names = np.zeros((moves.shape[1],) * 2), set()
        for name, rows in parts:
            strengths = np.ravel(alpha[name] if isinstance(alpha, Mapping) else alpha)
            if strength := strengths[target % len(strengths)]:
                total += linalg.cross(np.sqrt(strength) * rows)
                names.add(name)
        return TermPenalty(total, len(names), bool(flexible and flexible.margins[0].level))


def _penalty_rows(term: Flexible, moves: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """For each margin of a term: its label, and its root times the moves."""
    for margin in term.margins:
        array = moves.reshape(*term.places.shape, moves.shape[1])
        if margin.level:
            array = array.take([margin.level[1]], margin.level[0])
        for axis, (root, kept, _, free) in enumerate(term.axes):
            array = array if kept is None else array.take(kept, axis)
            if axis == margin.axis and margin.lattice:
                root = margin.lattice.root(margin.power or 0)
                array = array - array.mean(axis=axis, keepdims=True)
            elif free is not None:  # Only a factor with a norm has a part in the others' margins.
                root = margin.root if axis == margin.axis else None
            if root is not None and array.size:
                along = array.swapaxes(0, axis)
                rows = linalg.product(root, along.reshape(len(along), -1))
                array = rows.reshape(len(rows), *along.shape[1:]).swapaxes(0, axis)
        yield margin.label, array.reshape(np.prod(array.shape[:-1]), moves.shape[1])
