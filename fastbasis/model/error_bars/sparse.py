"""Error bars at new rows from a sparse posterior."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import csr_array

from fastbasis.bases.evaluation import SparseRows
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.kernels.runner import Blocks
from fastbasis.model.error_bars.base import ErrorBars, MeansAndVariances
from fastbasis.model.fitted import TermInfo
from fastbasis.model.predicting.shares import Shares
from fastbasis.sources import Source
from fastbasis.sparse.posterior import SparsePosterior

_MOST_VALUES = 1 << 22  # The non-zeros of the rows that are held at once.

_MOST_CONTRAST_ROWS = 1 << 14  # Each of these is compared with hundreds of reference rows.


class SparseErrorBars(ErrorBars):
    def __init__(
        self, training: Training, estimates: Estimates, posterior: SparsePosterior
    ) -> None:
        super().__init__(training, estimates, len(posterior.parts))
        self._posterior = posterior
        self._rows = SparseRows(self._functions, self._form.reader.n_columns)

    def at(self, source: Source) -> MeansAndVariances:
        parts = []
        for blocks, functions in self._pieces(source):
            rows = self._in_variables(functions)
            variances = self._posterior.variances_of(rows, in_gauge=False)
            _mark_undetermined(variances, rows @ self._posterior.null)
            self._add_unheld(variances, blocks, None)
            parts.append((functions @ self._estimates.working, variances))
        return self._joined(parts)

    def of_term(self, source: Source, shares: Shares, term: TermInfo) -> MeansAndVariances:
        estimates, posterior = self._estimates, self._posterior
        coef = shares.part(term, estimates.working, estimates.user)
        to_share, baseline = shares.sparse_part(term, posterior.to_working, posterior.to_user)
        variances_of, parts = self._variances_about(baseline), []
        for blocks, functions in self._pieces(source):
            variances = variances_of(functions @ to_share)
            self._add_unheld(variances, blocks, term)
            parts.append((functions @ coef, variances))
        return self._joined(parts)

    def _linearised(self, source: Source) -> Iterator[tuple[Blocks, np.ndarray, csr_array]]:
        for blocks, functions in self._pieces(source, _MOST_CONTRAST_ROWS):
            yield blocks, functions @ self._estimates.working, self._in_variables(functions)

    def _variances_about(self, baseline: np.ndarray | None) -> Callable[[csr_array], np.ndarray]:
        """The baseline may be dense, so it is never subtracted from the sparse rows."""
        posterior = self._posterior
        if baseline is not None:
            pulled = np.hstack([part.times(baseline[:, None]) for part in posterior.parts])

        def variances_of(rows: csr_array) -> np.ndarray:
            variances, moved = posterior.variances_of(rows, in_gauge=True), rows @ posterior.null
            if baseline is not None:
                variances = np.maximum(variances + baseline @ pulled - 2 * (rows @ pulled), 0.0)
                moved = moved - baseline @ posterior.null
            _mark_undetermined(variances, moved)
            return variances

        return variances_of

    def _pieces(
        self, source: Source, most_rows: int = _MOST_VALUES
    ) -> Iterator[tuple[Blocks, csr_array]]:
        """For some rows at a time, their inputs and their working functions."""
        reader = self._form.reader
        for chunk in reader.chunks(source):
            for piece in chunk.pieces(min(most_rows, 1 + _MOST_VALUES // self._rows.width)):
                blocks = reader.blocks(piece)
                yield blocks, self._rows(blocks)

    def _in_variables(self, functions: csr_array) -> csr_array:
        to_working = self._posterior.to_working
        if not self._is_unchanged:
            return functions @ to_working
        entries = functions.data, functions.indices, functions.indptr
        return csr_array(entries, (functions.shape[0], to_working.shape[1]))

    @functools.cached_property
    def _is_unchanged(self) -> bool:
        matrix = self._posterior.to_working
        return matrix.nnz == matrix.shape[0] and bool((matrix.diagonal() == 1).sum() == matrix.nnz)


def _mark_undetermined(variances: np.ndarray, moved: np.ndarray) -> None:
    """Mark the rows that a null direction moves by more than rounding, which is below 1."""
    variances[(abs(moved) > 1).any(axis=1)] = np.inf
