"""`Statistics`: all that least squares needs of the rows, in memory that does not grow."""

from __future__ import annotations

import copy
import os
import threading
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.bases.arguments import MAX_FITTED
from fastbasis.bases.basis import check_basis
from fastbasis.dataset import Dataset
from fastbasis.estimation import Solver, no_rows, penalty_for
from fastbasis.gram.sparse_sums import SparseSums
from fastbasis.gram.state import State
from fastbasis.kernels.threads import limited_to
from fastbasis.model import Model
from fastbasis.progress import Progress
from fastbasis.solve.coordinates import conversion_matrix
from fastbasis.solve.matrices import dense
from fastbasis.solve.penalties import check_alpha
from fastbasis.sources import Targets, open_source
from fastbasis.storage import archive
from fastbasis.storage.documents import basis_from_document, basis_to_document
from fastbasis.storage.states import state_from_document, state_to_document


class Statistics:
    """ΦᵀWΦ, ΦᵀWy and a few sums, held in a form that keeps the accuracy of QR.

    They take rows in any order and any chunks, add with `+`, and solve for any penalty with no
    further pass. The basis must be complete: give its centres, bounds and levels, or `resolve` it.

    >>> from fastbasis import Linear
    >>> left = Statistics(Linear()).update([0, 1], [1, 3])
    >>> right = Statistics(Linear()).update([2], [5])
    >>> (left + right).solve().coef.round(9)
    array([2.])
    """

    __array_ufunc__ = None  # So that NumPy leaves `factor * statistics` to `__rmul__`.

    def __init__(self, basis: Basis) -> None:
        check_basis(basis).require_complete()
        self._basis = basis
        self._state: State | None = None  # Until the first rows tell what the columns are.
        self._lock = threading.RLock()

    @classmethod
    def _of(cls, basis: Basis, state: State | None) -> Self:
        statistics = cls(basis)
        statistics._state = state
        return statistics

    @property
    def basis(self) -> Basis:
        return self._basis if self._state is None else self._state.training.basis

    @property
    def n_rows(self) -> int:
        """The rows of positive weight."""
        return self._state.training.n_rows if self._state else 0

    @property
    def effective_rows(self) -> float:
        """What the rows count as after forgetting: (Σf)² / Σf², for each one's factor f."""
        return self._state.training.effective_rows if self._state else 0

    @property
    def n_dropped(self) -> int:
        """The rows that `missing="drop"` skipped."""
        return self._state.training.n_dropped if self._state else 0

    def update(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        missing: str = "raise",
        threads: int | None = None,
        progress: Progress = None,
    ) -> Self:
        """Add rows, all or none: after an error or Ctrl-C the statistics are as they were."""
        source = open_source(X, y, sample_weight, keep=self.basis.named_columns)
        with limited_to(threads), self._lock, Dataset.opened(source, missing, progress) as data:
            if source.n_rows != 0:
                state = self._state or State.empty(self.basis.completed_for(source), source.targets)
                self._state = data.add_to(state, is_last=False)
        return self

    def _flushed(self) -> State | None:
        with self._lock:
            self._state = self._state and self._state.flushed()
            return self._state

    def _filled(self) -> State:
        if (state := self._flushed()) is None:
            raise no_rows(n_dropped=0)
        return state

    def __add__(self, other: Statistics) -> Statistics:
        """The statistics of the rows of both. Neither is changed."""
        if not isinstance(other, Statistics):
            return NotImplemented
        own, theirs = self._flushed(), other._flushed()
        if own and theirs:
            return self._of(self._basis, own.merged(theirs))
        filled, blank = (other, self) if theirs else (self, other)
        schema = filled.basis.schema
        if (blank.basis if schema is None else blank.basis.completed_as(schema)) != filled.basis:
            raise ValueError(
                f"These statistics have different bases: {self.basis!r} and {other.basis!r}."
            )
        return self._of(filled._basis, own or theirs)

    def __radd__(self, other: object) -> Statistics:
        """This lets `sum(statistics)` start from 0."""
        return copy.copy(self) if isinstance(other, int) and other == 0 else NotImplemented

    def __imul__(self, factor: float) -> Self:
        """Forget: multiply every weight so far by a factor, such as 0.99."""
        if not isinstance(factor, Real) or isinstance(factor, bool):
            return NotImplemented
        if not 0 <= factor < np.inf:
            raise ValueError(
                f"The factor multiplies the weights, so it must be finite and 0 or more, such as "
                f"0.99; not {factor!r}."
            )
        with self._lock:
            self._state = self._state and self._state.forgetting(float(factor))
        return self

    def __mul__(self, factor: float) -> Statistics:
        """New statistics, with every weight times a factor. These are not changed."""
        return self._of(self._basis, self._state).__imul__(factor)

    __rmul__ = __mul__

    def solve(
        self,
        alpha: Any = "auto",
        *,
        penalty: Any = None,
        intercept: bool = True,
        threads: int | None = None,
    ) -> Model:
        """The model for one penalty, as `fit` gives it. The statistics stay usable."""
        with limited_to(threads):
            state = self._filled()
            terms = penalty_for(self.basis, alpha, penalty)
            return Model(state.training, Solver(state, intercept=intercept).solve(terms))

    def lasso_path(
        self, alphas: Any = None, *, intercept: bool = True, threads: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """(alphas, coef): the lasso's coefficients, with a row for each strength.

        By default there are 100 strengths, which fall from the least that leaves every one 0.
        """
        with limited_to(threads):
            state = self._filled()
            penalty_for(self.basis, "auto", "lasso")  # It refuses shapes.
            lasso = Solver(state, intercept=intercept).lasso
            alphas = lasso.alphas() if alphas is None else np.array(alphas, ndmin=1)
            check_alpha(alphas, "lasso")
            coef = [self._targets.shaped(fit.user[1:]) for fit in lasso.at(alphas[:, None])]
        return alphas, np.array(coef)

    def _products(self, *, with_gram: bool = False) -> tuple[Any, np.ndarray, np.ndarray]:
        """For A = [1, Φ]: AᵀWA, or else only its first row; AᵀWy; and Σwy²."""
        state = self._flushed()
        if state is None or not self.n_rows:
            size, n_targets = 1 + self.basis.n_functions, self._targets.n_columns
            gram = csr_array((size if with_gram else 1, size))
            return gram, np.zeros((size, n_targets)), np.zeros(n_targets)
        form, scaling = state.training.form, state.training.scaling
        to_working = conversion_matrix(list(form.conversions(scaling)))
        sums = state.sums.with_targets_plus(np.eye(form.size, 1) * scaling.target_shift)
        if isinstance(sums, SparseSums):
            half, moments, squares, _ = sums.transformed(csr_array(to_working))
            return half + half.T, moments, squares
        root = linalg.product(sums.root(), to_working)
        gram = linalg.cross(root) if with_gram else root[None, :, 0] @ root
        return gram, linalg.product(root.T, sums.rhs), sums.target_squares

    @property
    def _targets(self) -> Targets:
        return self._state.training.targets if self._state else Targets(1, None, True)

    @property
    def gram(self) -> Any:
        """ΦᵀWΦ, (M, M). Above 20,000 functions it is a SciPy `csr_array`."""
        gram = self._products(with_gram=True)[0][1:, 1:]
        return gram if gram.shape[0] > MAX_FITTED else dense(gram)

    @property
    def rhs(self) -> np.ndarray:
        """ΦᵀWy, (M,) or (M, K)."""
        return self._targets.shaped(self._products()[1][1:])

    @property
    def weight_sum(self) -> float:
        """Σw."""
        return float(self._products()[0][0, 0])

    @property
    def function_sums(self) -> np.ndarray:
        """Φᵀw, (M,)."""
        return dense(self._products()[0][[0]])[0, 1:]

    @property
    def target_sums(self) -> Any:
        """Σwy, a number or (K,)."""
        return self._targets.shaped(self._products()[1][0])

    @property
    def target_squares(self) -> Any:
        """Σwy², a number or (K,)."""
        return self._targets.shaped(self._products()[2])

    def _document(self, *, for_file: bool) -> dict[str, Any]:
        if state := self._flushed():
            return {"kind": "statistics", "tally": state_to_document(state, for_file=for_file)}
        return {
            "kind": "statistics",
            "basis": basis_to_document(self._basis) if for_file else self._basis,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `fastbasis.load`, all or nothing. Its size does not depend on N."""
        archive.write(path, self._document(for_file=True))

    def __getstate__(self) -> dict[str, Any]:
        return self._document(for_file=False)

    def __setstate__(self, document: dict[str, Any]) -> None:
        state = state_from_document(document["tally"]) if "tally" in document else None
        basis = state.training.basis if state else basis_from_document(document["basis"])
        Statistics.__init__(self, basis)
        self._state = state

    def __repr__(self) -> str:
        return f"<Statistics of {self.n_rows:,} rows on {self.basis!r}>"
