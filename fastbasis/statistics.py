"""`Statistics`: all that least squares needs of the rows, in memory that does not grow."""

from __future__ import annotations

import copy
import os
import threading
from typing import Any, Self

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.bases.basis import check_basis
from fastbasis.estimation import Solver, penalty_for
from fastbasis.gram.tally import Tally
from fastbasis.kernels.threads import limited_to
from fastbasis.model import Model
from fastbasis.progress import Progress, reporting
from fastbasis.solve.coordinates import conversion_matrix
from fastbasis.sources import Partitioned, Source, Targets, check_missing, open_source
from fastbasis.storage import archive
from fastbasis.storage.documents import basis_from_document, basis_to_document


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

    def __init__(self, basis: Basis) -> None:
        check_basis(basis).require_complete()
        self._basis = basis
        self._tally: Tally | None = None  # Until the first rows tell what the columns are.
        self._lock = threading.RLock()

    @classmethod
    def _of(cls, basis: Basis, tally: Tally | None) -> Self:
        statistics = cls(basis)
        statistics._tally = tally
        return statistics

    @property
    def basis(self) -> Basis:
        return self._basis if self._tally is None else self._tally.basis

    @property
    def n_rows(self) -> int:
        """The rows of positive weight."""
        return self._tally.n_rows if self._tally else 0

    @property
    def n_dropped(self) -> int:
        """The rows that `missing="drop"` skipped."""
        return self._tally.n_dropped if self._tally else 0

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
        with limited_to(threads):
            return self._take(source, missing, progress, final=False)

    def _take(self, source: Source, missing: str, progress: Progress, *, final: bool) -> Self:
        policy = check_missing(missing)
        if source.n_rows == 0:
            return self
        with self._lock, reporting(progress, source.n_rows) as advance:
            tally = self._tally or Tally.empty(self._basis.completed_for(source), source.targets)
            if isinstance(source, Partitioned) and source.is_lazy:
                from fastbasis.distributed.accumulating import with_partitions

                tally = with_partitions(tally, source, policy, advance)
            else:
                tally = tally.with_source(source, policy, advance, final=final)
            self._tally = tally.settled() if final else tally
        return self

    def _settled(self) -> Tally | None:
        with self._lock:
            self._tally = self._tally and self._tally.settled()
            return self._tally

    def __add__(self, other: Statistics) -> Statistics:
        """As if one had seen the rows of both. Neither is changed."""
        if not isinstance(other, Statistics):
            return NotImplemented
        own, theirs = self._settled(), other._settled()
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
        """So that `sum(statistics)` works."""
        return copy.copy(self) if isinstance(other, int) and other == 0 else NotImplemented

    def _filled(self) -> Tally:
        tally = self._settled()
        if tally is None or not tally.n_rows:
            dropped = f"all {self.n_dropped:,} had missing values and were dropped"
            cause = dropped if self.n_dropped else "none were given, or all have weight 0"
            raise ValueError(f"There are no rows to fit: {cause}.")
        return tally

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
            tally = self._filled()
            terms = penalty_for(tally.basis, alpha, penalty)
            return Model(tally, Solver(tally, intercept=intercept).solve(terms))

    def _roots(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Short stand-ins for √w·1, √w·Φ and √w·y, which have the same dot products."""
        if not self.n_rows:
            n_targets = self._tally.targets.n_columns if self._tally else 1
            return np.zeros(1), np.zeros((1, self.basis.n_functions)), np.zeros((1, n_targets))
        state = self._filled().accumulation
        assert state.factor is not None and state.scaling is not None
        working, targets = np.hsplit(state.factor.root(), [state.form.size])
        user = linalg.product(
            working, conversion_matrix(list(state.form.conversions(state.scaling)))
        )
        return (
            user[:, 0],
            user[:, 1:],
            targets + np.outer(working[:, 0], state.scaling.target_shift),
        )

    def _like_y(self, values: np.ndarray) -> Any:
        return (self._tally.targets if self._tally else Targets(1, None, True)).shaped(values)

    @property
    def gram(self) -> np.ndarray:
        """ΦᵀWΦ, (M, M)."""
        return linalg.cross(self._roots()[1])

    @property
    def rhs(self) -> np.ndarray:
        """ΦᵀWy, (M,) or (M, K)."""
        _, functions, targets = self._roots()
        return self._like_y(linalg.product(functions.T, targets))

    @property
    def weight_sum(self) -> float:
        """Σw."""
        ones = self._roots()[0]
        return float(ones @ ones)

    @property
    def function_sums(self) -> np.ndarray:
        """Φᵀw, (M,)."""
        ones, functions, _ = self._roots()
        return ones @ functions

    @property
    def target_sums(self) -> Any:
        """Σwy, a number or (K,)."""
        ones, _, targets = self._roots()
        return self._like_y(ones @ targets)

    @property
    def target_squares(self) -> Any:
        """Σwy², a number or (K,)."""
        return self._like_y(linalg.column_norms(self._roots()[2]) ** 2)

    def _document(self, *, for_file: bool) -> dict[str, Any]:
        tally = self._settled()
        if tally is not None:
            return {"kind": "statistics", "tally": tally.to_document(for_file=for_file)}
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
        tally = Tally.from_document(document["tally"]) if "tally" in document else None
        Statistics.__init__(self, tally.basis if tally else basis_from_document(document["basis"]))
        self._tally = tally

    def __repr__(self) -> str:
        return f"<Statistics of {self.n_rows:,} rows on {self.basis!r}>"
